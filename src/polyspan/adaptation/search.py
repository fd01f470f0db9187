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
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np

from polyspan.adaptation import evidence, records
from polyspan.adaptation.folder import Files, Folder, Record
from polyspan.adaptation.strategies import DEFAULT_STRATEGY, STRATEGIES, Cautious, Strategy
from polyspan.adaptation.strategies.base import allowed, sound
from polyspan.adaptation.strategies.prior import returns_table
from polyspan.adaptation.trial import Trial, result_of, total_reward
from polyspan.arrays import Array
from polyspan.errors import InputError, SimulationError
from polyspan.policy.policy import Policy, as_policy
from polyspan.seeds import stream
from polyspan.settings import Bounds, Seed, checked
from polyspan.storage import PathLike

if TYPE_CHECKING:  # a search without a simulator needs none of these
    from polyspan.adaptation.simulated.guide import Guide
    from polyspan.calibration.result import Calibration
    from polyspan.envs.tasks import Environment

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
        simulator: An environment, perhaps with ranges, to fit to the trials' logs. A new anchor is
            then trained in it, and the other trials check that against the unadapted policy.
        recordings: Earlier logs of the same system. With them, `episodes` may be 0.
        progress: Show what is being done in the simulator, on standard error.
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
        simulator: "Environment | None" = None,
        recordings: Any = None,
        progress: bool = True,
    ) -> None:
        self.policy, self.strategy = as_policy(policy), STRATEGIES.make(strategy)
        allowed_episodes = Annotated[int, Bounds(int(recordings is None), MAX_TRIALS)]
        self.episodes: int = checked("episodes", episodes, allowed_episodes)
        self.seed: int = checked("seed", seed, Seed)
        self.minimise, self.shared_starts = bool(minimise), bool(shared_starts)
        self.notes: list[str] = []
        self.typical = 0.0  # the size of a return, if the caller knows it
        self._trials, self._told = [Trial(0, self.policy, 0)][: self.episodes], 0
        self._handed_out = 0  # trials go out in order, and a strategy may propose ahead
        self._chosen: tuple[object, Trial | None] = None, None  # a state, and its winner
        self._stored: set[bytes] = set()  # hashes of the records that this search has grown from
        returns_table(self.policy)  # refuses a malformed one before any trial is spent
        self._guide: Guide | None = None
        if simulator is not None:
            from polyspan.adaptation.simulated import guide

            self._guide = guide.Guide.start(
                simulator, self.policy, recordings, self.seed, progress, self.note
            )
        elif recordings is not None:
            raise InputError("recordings need a simulator to fit to them; pass simulator=...")
        elif self.policy.domain.anchors == 1:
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

    @property
    def calibration(self) -> "Calibration | None":
        """The latest fit of the simulator."""
        return self._guide.simulation.calibration if self._guide else None

    @property
    def simulator_steps(self) -> int:
        """Those that training and scoring in the simulator have taken."""
        return self._guide.simulation.steps if self._guide else 0

    def ask(self) -> Trial:
        """The next trial. Until it is told, asking again gives the same one.

        With a simulator, this is the slow step, in which it is fitted and an anchor is trained.
        """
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

    def tell(
        self,
        trial: Trial,
        value: Any = None,
        *,
        failed: bool = False,
        recording: Any = None,
        **options: Any,
    ) -> None:
        """Record a trial's return (or cost), or that it failed, as a NaN or an infinity did.

        `recording` is its log: a `Recording` or a file, which `options` say how to read. If the log
        has rewards, their sum is the default `value`.
        """
        if self._current(trial).told:
            raise InputError(f"trial {trial.number} is already told; `correct` changes a result")
        self._record(trial, value, failed, recording, options)

    def correct(
        self,
        trial: Trial,
        value: Any = None,
        *,
        failed: bool = False,
        recording: Any = None,
        **options: Any,
    ) -> None:
        """Replace a result that was told wrongly. Trials proposed since then stay as they are."""
        if not self._current(trial).told:
            raise InputError(f"trial {trial.number} has no result to correct")
        self._record(trial, value, failed, recording, options)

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
        basis = evidence.basis(self.trials, self.winner, self.shared_starts)
        return f"{basis}; {self._guide.basis}" if self._guide and self._guide.trusted else basis

    @property
    def winner(self) -> Trial | None:
        """The first trial of the best member so far. None if that member has not been tried."""
        if self._guide and self._guide.trusted:
            return self._guide.winner(self._shown(), self.history, self._untried_may_win)
        return self._known_winner()

    @property
    def best(self) -> Policy:
        """The policy at the best point so far. One that ever failed or was vetoed never wins."""
        if self._guide and self.done:
            self._guide.update(self._shown(), left=0)
        return self.best_so_far

    @property
    def best_so_far(self) -> Policy:
        """`best`, but with no slow step for a last log that the simulator has not seen."""
        guide = self._guide if self._guide and self._guide.trusted else None
        if best := guide and guide.best(self._shown(), self._untried_may_win, self.done):
            return best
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
            self._stored.add(folder.write(self.policy, self.to_record(folder.files), self._stored))

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        strategy: str | Strategy | None = None,
        simulator: "Environment | None" = None,
    ) -> Self:
        """Open a saved search. Pass your own strategy or simulator again: none is imported."""
        given = STRATEGIES.make(strategy) if strategy else None
        parse = partial(cls.from_record, strategy=given, simulator=simulator)
        search, stored = _folder(path).read(parse)
        search._stored.add(stored)
        return search

    @classmethod
    @contextmanager
    def open(
        cls,
        path: PathLike,
        *,
        strategy: str | Strategy | None = None,
        simulator: "Environment | None" = None,
    ) -> Iterator[Self]:
        """Load, and save if the block ends well. Meanwhile others who would write must wait."""
        with (folder := _folder(path)).writing():
            search = cls.load(path, strategy=strategy, simulator=simulator)
            yield search
            record = search.to_record(folder.files)
            search._stored.add(folder.write(search.policy, record, search._stored))

    def to_record(self, files: Files) -> Record:
        """All that the search knows besides its policy, as JSON that names some `files`."""
        record = {
            "format": records.SEARCH_FORMAT,
            **{name: getattr(self, name) for name in ("episodes", "seed", *STORED, "notes")},
            "handed_out": self._handed_out,
            "strategy": records.strategy_table(self.strategy),
            "trials": [records.trial_row(trial, files) for trial in self._trials],
        }
        if self._guide:
            from polyspan.adaptation.simulated.storing import guide_record

            record["simulation"] = guide_record(self._guide, files)
        return record

    @classmethod
    def from_record(
        cls,
        policy: Policy,
        record: Record,
        files: Files,
        strategy: Strategy | None = None,
        simulator: "Environment | None" = None,
    ) -> Self:
        strategy = strategy or records.stored_strategy(record["strategy"], record["format"])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SearchWarning)  # given when the search began
            search = cls(policy, record["episodes"] or 1, strategy=strategy, seed=record["seed"])
        if "simulation" in record:
            from polyspan.adaptation.simulated.storing import stored_guide

            stored = record["simulation"], files, policy, search.seed, simulator, search.note
            search._guide, search.episodes = stored_guide(*stored), record["episodes"]
        elif simulator is not None:
            raise InputError("this search was started without a simulator")
        vars(search).update({name: checked(name, record[name], STORED[name]) for name in STORED})
        search.notes = list(checked("notes", record["notes"], tuple[str, ...]))
        search._trials = records.stored_trials(
            record["trials"], search._stored_policy, search.episodes, files
        )
        within = Annotated[int, Bounds(0, len(search._trials))]
        search._handed_out = checked("handed_out", record["handed_out"], within)
        search._told = len(search.trials)
        return search

    def _stored_policy(self, row: Record) -> Policy:
        if self._guide and "predicted" in row:
            return self._guide.policy_at(row["point"])
        return self.policy.at(row["point"])

    @property
    def _untried_may_win(self) -> bool:
        return self.done and not isinstance(self.strategy, Cautious)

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
        if self._guide:
            self._guide.update(self._shown(), left)
            step = self.strategy.step if isinstance(self.strategy, Cautious) else None
            if proposal := self._guide.propose(self._shown(), step):
                sign = -1 if self.minimise else 1
                forecast = {"predicted": sign * proposal.predicted, "distance": proposal.distance}
                self._trials.append(Trial(seen, proposal.policy, proposal.repeat, **forecast))  # type: ignore[arg-type]
                return
        shown = [trial for trial in self._shown() if trial.policy.domain == self.policy.domain]
        rng = stream(self.seed, "search", seen)
        points = self.strategy.propose(self.policy, shown, len(shown) + left, rng)
        if np.ndim(points) != 2 or not np.size(points):
            raise InputError("a strategy must propose a matrix with a column for each point")
        # With a simulator, the next log may make a fit possible, so no trial is planned ahead.
        points = np.asarray(points, float)
        self.queue(allowed(points, self._trials)[:, :1] if self._guide else points)

    def _current(self, trial: Trial) -> Trial:
        """The caller's trial as it stands now."""
        known = isinstance(trial, Trial) and trial.number < len(self._trials)
        if not known or self._trials[trial.number].policy is not trial.policy:
            raise InputError("this trial did not come from this search's `ask`")
        if self._trials[trial.number].vetoed:
            raise InputError(f"trial {trial.number} was vetoed")
        return self._trials[trial.number]

    def _record(self, trial: Trial, value: Any, failed: bool, log: Any, options: Record) -> None:
        current, logs = self._trials[trial.number], self._trials[trial.number].recordings
        if log is not None:
            if not self._guide:
                raise InputError("a log is of use only with a simulator; start the search with one")
            logs = self._guide.read(log, options)
            if value is None and not failed:
                value = (-1 if self.minimise else 1) * total_reward(logs)
        elif options:
            raise InputError(f"{min(options)} says how to read a log, but no recording is given")
        value = result_of(value, failed)
        self._told += not current.told
        self._trials[trial.number] = replace(
            current, value=value, failed=value is None, recordings=logs
        )
        if self._guide and log is not None and current.told:
            self._guide.forget()
        if self.done and self.policy.domain.anchors > 1 and not self._guide:
            verdicts = evidence.NO_GAIN, evidence.UNSURE
            self.notes = [note for note in self.notes if not note.startswith(verdicts)]
            if doubt := evidence.doubt(sound(self._shown()), self._known_winner(), self.typical):
                self.note(doubt + evidence.TRY_A_SIMULATOR * (doubt == evidence.NO_GAIN))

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
        """Warn, and keep the text in `notes`, unless it is there already."""
        if text in self.notes:
            return
        self.notes.append(text)
        inside = itertools.takewhile(_is_ours, traceback.walk_stack(sys._getframe()))
        warnings.warn(text, SearchWarning, stacklevel=1 + len(list(inside)))


def _folder(path: PathLike) -> Folder:
    return Folder(path, "search", records.SEARCH_FORMAT)


def _is_ours(call: tuple[FrameType, int]) -> bool:
    return call[0].f_globals.get("__name__", "").startswith("polyspan.")
