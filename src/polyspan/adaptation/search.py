"""A search whose episodes the caller runs: ask for a trial, tell its result."""

import itertools
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Annotated, Any, Self

import numpy as np

from polyspan.adaptation.folder import Absent, Snapshot, TrialFolder
from polyspan.adaptation.gains import is_clear
from polyspan.adaptation.strategies import DEFAULT_STRATEGY, STRATEGIES, Strategy
from polyspan.adaptation.strategies.base import allowed, sound
from polyspan.adaptation.trial import Trial, result_of
from polyspan.errors import InputError, SimulationError
from polyspan.policy.policy import Policy, as_policy
from polyspan.seeds import stream
from polyspan.settings import Bounds, Seed, checked
from polyspan.storage import PathLike

MAX_TRIALS = 4096
BARELY_DIFFERENT = 0.01  # in `Policy.behaviour_distance`
NO_GAIN = "No member did clearly better than the unadapted policy."
UNSURE = "The chosen member's lead over the unadapted policy is small, or may be luck."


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
        self._stored: set[bytes] = set()  # the stored states that this search has grown from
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
        folder = TrialFolder(path)
        with folder.writing(new=True):
            self._write(folder)

    @classmethod
    def load(cls, path: PathLike, *, strategy: str | Strategy | None = None) -> Self:
        """Open a saved search. Nothing is imported, so pass a `strategy` of your own again."""
        stored, stamp = TrialFolder(path).read()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SearchWarning)  # given when the search began
            search = cls(
                stored.policy,
                stored.episodes,
                strategy=strategy or stored.strategy,
                seed=stored.seed,
                minimise=stored.minimise,
                shared_starts=stored.shared_starts,
            )
        search.notes, search.typical = list(stored.notes), stored.typical
        search._trials, search._handed_out = list(stored.trials), stored.handed_out
        search._told, search._stored = len(search.trials), {stamp}
        return search

    @classmethod
    @contextmanager
    def open(cls, path: PathLike, *, strategy: str | Strategy | None = None) -> Iterator[Self]:
        """Load, and save if the block ends well. Meanwhile others who would write must wait."""
        folder = TrialFolder(path)
        with folder.writing():
            search = cls.load(path, strategy=strategy)
            yield search
            search._write(folder)

    def _write(self, folder: TrialFolder) -> None:
        settings = {name: getattr(self, name) for name in Snapshot.SETTINGS}
        state = Snapshot(self.policy, self.strategy, self._trials, self._handed_out, **settings)
        self._stored.add(folder.write(state, over=self._stored))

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
        repeats = Counter(trial.point.tobytes() for trial in self._trials)
        for point in allowed(np.asarray(points, float), self._trials).T[:left]:
            member, key = self.policy.at(point), point.tobytes()
            self._trials.append(Trial(len(self._trials), member, repeats[key]))
            repeats[key] += 1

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
            self.notes = [note for note in self.notes if note not in (NO_GAIN, UNSURE)]
            if doubt := self._doubt():
                self.note(doubt)

    def _shown(self) -> list[Trial]:
        """The history as a strategy sees it."""
        sign = -1 if self.minimise else 1
        return [
            replace(t, value=t.value and sign * t.value, shared_start=self.shared_starts)
            for t in self.history
        ]

    def _winner(self) -> Trial | None:
        trials = sound(self._shown())
        return self.strategy.choose(trials) if trials else None

    def _doubt(self) -> str | None:
        if not (trials := sound(self._shown())):
            return NO_GAIN
        # A result must be told even where the strategy is not at hand to choose.
        choose = (
            Strategy.choose if isinstance(self.strategy, Absent) else type(self.strategy).choose
        )
        winner = choose(self.strategy, trials)
        if winner is None or np.array_equal(winner.point, self.policy.point):
            return NO_GAIN
        return None if is_clear(trials, self.typical) else UNSURE

    def note(self, text: str) -> None:
        """Warn, and keep the text in `notes`."""
        self.notes.append(text)
        inside = itertools.takewhile(_is_ours, traceback.walk_stack(sys._getframe()))
        warnings.warn(text, SearchWarning, stacklevel=1 + len(list(inside)))


def _is_ours(call: tuple[FrameType, int]) -> bool:
    return call[0].f_globals.get("__name__", "").startswith("polyspan.")
