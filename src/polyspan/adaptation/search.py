"""A search whose episodes the caller runs: ask for a trial, tell its result."""

import itertools
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Annotated, Any, Self

import numpy as np

from polyspan.adaptation import evidence, records
from polyspan.adaptation.folder import Folder, Record
from polyspan.adaptation.strategies import DEFAULT_STRATEGY, STRATEGIES, Strategy
from polyspan.adaptation.strategies.base import allowed, sound
from polyspan.adaptation.strategies.prior import returns_table
from polyspan.adaptation.trial import Trial, result_of
from polyspan.arrays import Array
from polyspan.errors import InputError, SimulationError
from polyspan.policy.policy import Policy, as_policy
from polyspan.seeds import stream
from polyspan.settings import Bounds, Seed, checked
from polyspan.storage import PathLike

MAX_TRIALS = 4096
BARELY_DIFFERENT = 0.01  # in `Policy.behaviour_distance`
STORED = {"minimise": bool, "shared_starts": bool, "typical": float}  # attributes, with their types


class SearchWarning(UserWarning):
    """The search is unlikely to help, or did not."""


class Search:
    """Find the best member of `policy`'s subspace in exactly `episodes` trials.

    Args:
        policy: A policy, a policy file or a run folder.
        episodes: The number of trials. The first is the unadapted policy.
        strategy: A name or a `Strategy`.
        seed: For a strategy that draws points.
        minimise: Whether the values told are costs.
        shared_starts: Whether trials with the same `repeat` start in the same state, so that
            their differences are not luck.
    """

    def __init__(
        self,
        policy: Policy | PathLike,
        episodes: int = 10,
        *,
        strategy: str | Strategy = DEFAULT_STRATEGY,
        seed: int = 0,
        minimise: bool = False,
        shared_starts: bool = False,
    ) -> None:
        self.policy, self.strategy = as_policy(policy), STRATEGIES.make(strategy)
        self.episodes: int = checked("episodes", episodes, Annotated[int, Bounds(1, MAX_TRIALS)])
        self.seed: int = checked("seed", seed, Seed)
        self.minimise, self.shared_starts = bool(minimise), bool(shared_starts)
        self.notes: list[str] = []
        self.typical = 0.0  # the size of a return, if the caller knows it
        self._trials, self._told = [Trial(0, self.policy, 0)], 0
        self._handed_out = 0  # trials go out in order, and a strategy may propose ahead
        self._chosen: tuple[object, Trial | None] = None, None  # a state, and its winner
        self._stored: set[bytes] = set()  # hashes of the records that this search has grown from
        returns_table(self.policy)  # refuses a malformed one before any trial is spent
        if self.policy.domain.anchors == 1:
            self.note("This policy has one member, so a search cannot change it.")
        elif (distance := self.policy.behaviour_distance()) < BARELY_DIFFERENT:
            self.note(
                f"The members barely differ (behaviour distance {distance:.4f}), "
                "so a search is unlikely to help."
            )

    @property
    def done(self) -> bool:
        return self._told == self.episodes

    @property
    def trials(self) -> tuple[Trial, ...]:
        """The trials that have been told."""
        return tuple(trial for trial in self._trials if trial.told)

    @property
    def history(self) -> tuple[Trial, ...]:
        """The trials that have been told or vetoed."""
        return tuple(trial for trial in self._trials if trial.settled)

    @property
    def pending(self) -> tuple[Trial, ...]:
        """The trials that were handed out, and wait for their results."""
        return tuple(trial for trial in self._trials[: self._handed_out] if not trial.settled)

    def ask(self) -> Trial:
        """The next trial. Until it is told, asking again gives the same one."""
        return self._hand_out(1)[0]

    def ask_all(self) -> list[Trial]:
        """Every trial that can run now, for callers who run several at once."""
        return self._hand_out(self.episodes)

    def queue(self, points: Array, *, vetoed: bool = False) -> None:
        """Try these columns before the strategy proposes more, while trials last; or veto them."""
        room = self.episodes - sum(not trial.vetoed for trial in self._trials)
        repeats = Counter(trial.point.tobytes() for trial in self._trials)
        for point in points.T if vetoed else allowed(points, self._trials).T[:room]:
            member, key = self.policy.at(point), point.tobytes()
            self._trials.append(Trial(len(self._trials), member, repeats[key]))
            repeats[key] += 1
            if vetoed:
                self.veto(self._trials[-1])

    def tell(self, trial: Trial, value: Any = None, *, failed: bool = False) -> None:
        """Record a trial's return (or cost), or that it failed, as a NaN or an infinity did."""
        if self._current(trial).told:
            raise InputError(f"trial {trial.number} is already told; `correct` changes a result")
        self._record(trial, result_of(value, failed))

    def correct(self, trial: Trial, value: Any = None, *, failed: bool = False) -> None:
        """Replace a result that was told wrongly. Trials proposed since then stay as they are."""
        if not self._current(trial).told:
            raise InputError(f"trial {trial.number} has no result to correct")
        self._record(trial, result_of(value, failed))

    def veto(self, trial: Trial) -> None:
        """Refuse to run a trial. It costs nothing, and its point never comes again or wins."""
        if self._current(trial).told:
            raise InputError(f"trial {trial.number} is already told; correct it to failed instead")
        for other in self._trials:
            if not other.told and np.array_equal(other.point, trial.point):
                self._trials[other.number] = replace(other, vetoed=True)

    @property
    def basis(self) -> str:
        """What the choice rests on, such as "two trials, from one start"."""
        return evidence.basis(self.trials, self._known_winner(), self.shared_starts)

    @property
    def best(self) -> Policy:
        """The policy at the best point so far. One that ever failed or was vetoed never wins."""
        if not self.history:
            return self.policy
        winner = self._winner()
        if winner is None:
            vetoed = " or was vetoed" if len(self.history) > self._told else ""
            raise SimulationError(f"every point failed{vetoed} in the {self._told} trials told")
        return winner.policy

    def save(self, path: PathLike) -> None:
        """Keep the search in a folder: a new one, or one that holds an earlier state of it."""
        with (folder := _folder(path)).writing(new=True):
            self._stored.add(folder.write(self.policy, self.to_record(), self._stored))

    @classmethod
    def load(cls, path: PathLike, *, strategy: str | Strategy | None = None) -> Self:
        """Open a saved search. Nothing is imported, so pass a `strategy` of your own again."""
        given = STRATEGIES.make(strategy) if strategy else None
        search, stored = _folder(path).read(partial(cls.from_record, strategy=given))
        search._stored.add(stored)
        return search

    @classmethod
    @contextmanager
    def open(cls, path: PathLike, *, strategy: str | Strategy | None = None) -> Iterator[Self]:
        """Load, and save if the block ends well. Meanwhile others who would write must wait."""
        with (folder := _folder(path)).writing():
            search = cls.load(path, strategy=strategy)
            yield search
            search._stored.add(folder.write(search.policy, search.to_record(), search._stored))

    def to_record(self) -> Record:
        """All that the search knows besides its policy, as JSON."""
        return {
            "format": records.SEARCH_FORMAT,
            **{name: getattr(self, name) for name in ("episodes", "seed", *STORED, "notes")},
            "handed_out": self._handed_out,
            "strategy": records.strategy_table(self.strategy),
            "trials": [records.trial_row(trial) for trial in self._trials],
        }

    @classmethod
    def from_record(cls, policy: Policy, record: Record, strategy: Strategy | None = None) -> Self:
        strategy = strategy or records.stored_strategy(record["strategy"], record["format"])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SearchWarning)  # given when the search began
            search = cls(policy, record["episodes"], strategy=strategy, seed=record["seed"])
        vars(search).update({name: checked(name, record[name], STORED[name]) for name in STORED})
        search.notes = list(checked("notes", record["notes"], tuple[str, ...]))
        search._trials = records.stored_trials(record["trials"], policy, search.episodes)
        within = Annotated[int, Bounds(0, len(search._trials))]
        search._handed_out = checked("handed_out", record["handed_out"], within)
        search._told = len(search.trials)
        return search

    def _hand_out(self, most: int) -> list[Trial]:
        if self.done:
            raise InputError(f"all {self.episodes} trials are told; the result is in `best`")
        if all(trial.settled for trial in self._trials):
            self._propose()
        trials = [trial for trial in self._trials if not trial.settled][:most]
        self._handed_out = max(self._handed_out, trials[-1].number + 1)
        return trials

    def _propose(self) -> None:
        seen, left = len(self._trials), self.episodes - self._told
        rng = stream(self.seed, "search", seen)
        points = self.strategy.propose(self.policy, self._shown(), seen + left, rng)
        if np.ndim(points) != 2 or not np.size(points):
            raise InputError("a strategy must propose a matrix with a column for each point")
        self.queue(np.asarray(points, float))

    def _current(self, trial: Trial) -> Trial:
        """The caller's trial as it stands now."""
        known = isinstance(trial, Trial) and trial.number < len(self._trials)
        if not known or self._trials[trial.number].policy is not trial.policy:
            raise InputError("this trial did not come from this search's `ask`")
        if self._trials[trial.number].vetoed:
            raise InputError(f"trial {trial.number} was vetoed")
        return self._trials[trial.number]

    def _record(self, trial: Trial, value: float | None) -> None:
        self._told += not self._trials[trial.number].told
        self._trials[trial.number] = replace(trial, value=value, failed=value is None)
        if self.done and self.policy.domain.anchors > 1:
            self.notes = [n for n in self.notes if n not in (evidence.NO_GAIN, evidence.UNSURE)]
            if doubt := evidence.doubt(sound(self._shown()), self._known_winner(), self.typical):
                self.note(doubt)

    def _shown(self) -> list[Trial]:
        """The history as a strategy sees it."""
        sign = -1 if self.minimise else 1
        return [
            replace(t, value=t.value and sign * t.value, shared_start=self.shared_starts)
            for t in self.history
        ]

    def _winner(self) -> Trial | None:
        if (state := (self.history, self.shared_starts, id(self.strategy))) != self._chosen[0]:
            trials = sound(self._shown())
            self._chosen = state, self.strategy.choose(trials) if trials else None
        return self._chosen[1]

    def _known_winner(self) -> Trial | None:
        """The highest mean stands in for a strategy that is not at hand, so that `tell` works."""
        if isinstance(self.strategy, records.Absent):
            return Strategy.choose(self.strategy, sound(self._shown()))
        return self._winner()

    def note(self, text: str) -> None:
        """Warn, and keep the text in `notes`."""
        self.notes.append(text)
        inside = itertools.takewhile(_is_ours, traceback.walk_stack(sys._getframe()))
        warnings.warn(text, SearchWarning, stacklevel=1 + len(list(inside)))


def _folder(path: PathLike) -> Folder:
    return Folder(path, "search", records.SEARCH_FORMAT)


def _is_ours(call: tuple[FrameType, int]) -> bool:
    return call[0].f_globals.get("__name__", "").startswith("polyspan.")
