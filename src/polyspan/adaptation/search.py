"""A search whose episodes the caller runs: ask for a trial, tell its result."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Self

from polyspan.adaptation import evidence, records
from polyspan.adaptation.folder import Files, Record
from polyspan.adaptation.members import member_of
from polyspan.adaptation.notes import SearchWarning, warn
from polyspan.adaptation.planner import Proposal, Situation
from polyspan.adaptation.search_state import MAX_TRIALS, SearchState
from polyspan.adaptation.start import Start
from polyspan.adaptation.strategies import DEFAULT_STRATEGY, STRATEGIES, Strategy
from polyspan.adaptation.strategies.base import allowed
from polyspan.adaptation.trial import Trial, check_log_options, result_of, total_reward
from polyspan.adaptation.trial_list import TrialList
from polyspan.arrays import Array
from polyspan.errors import InputError, SimulationError
from polyspan.policy.loading import AnyController
from polyspan.policy.policy import Policy
from polyspan.settings import Bounds, Seed, checked
from polyspan.storage import PathLike

if TYPE_CHECKING:  # a search without a simulator needs none of these
    from polyspan.calibration.result import Calibration
    from polyspan.envs.tasks import Environment
    from polyspan.policy.fidelity import Fidelity

__all__ = ["MAX_TRIALS", "Search", "SearchWarning"]


class Search(SearchState):
    """Find the best member of `policy`'s subspace in exactly `episodes` trials.

    Args:
        policy: A policy, a policy file or a run folder. With a simulator, also any controller: it
            is imitated there first, runs in the first trial, and stays unless it is beaten.
        episodes: The number of trials. The first is the unadapted policy.
        strategy: A name or a `Strategy`.
        seed: For a strategy that draws points, and for the work in the simulator.
        minimise: Whether the values told are costs.
        shared_starts: Whether trials with the same `repeat` start in the same state, so that
            their differences are not luck.
        simulator: An environment, perhaps with ranges, to fit to the trials' logs. A new anchor is
            then trained in it, and the other trials check that against the unadapted policy.
        recordings: Earlier logs of the same system. With them, `episodes` may be 0.
        log_options: How to read those, as for `calibrate`.
        residual: With a simulator: learn only a correction to the controller's action, of at most
            this size in the action's own units. It is one number, or one for each action.
        algo: With a simulator: how to train in it, as for `train`. `"sac"` suits slow simulators.
        progress: Show what is being done in the simulator, on standard error.
    """

    def __init__(
        self,
        policy: AnyController,
        episodes: int = 10,
        *,
        strategy: str | Strategy = DEFAULT_STRATEGY,
        seed: int = 0,
        minimise: bool = False,
        shared_starts: bool = False,
        simulator: "Environment | None" = None,
        recordings: Any = None,
        log_options: Mapping[str, Any] | None = None,
        residual: float | Sequence[float] | None = None,
        algo: Any = None,
        progress: bool = True,
    ) -> None:
        allowed_episodes = Annotated[int, Bounds(int(recordings is None), MAX_TRIALS)]
        episodes = checked("episodes", episodes, allowed_episodes)
        seed, strategy, guide = checked("seed", seed, Seed), STRATEGIES.make(strategy), None
        check_log_options(recordings, log_options)
        if simulator is not None:
            from polyspan.adaptation.simulated.guide import Guide

            training = dict(residual=residual, algo=algo, seed=seed, progress=bool(progress))
            guide = Guide.begin(simulator, policy, recordings, log_options or {}, **training)
        elif recordings is not None:
            raise InputError("recordings need a simulator to fit to them; pass simulator=...")
        start = guide.simulation.start if guide else Start.by_returns(policy, residual, algo)
        super().__init__(
            start, strategy, episodes, seed, bool(minimise), bool(shared_starts), guide
        )
        self._trials = TrialList([Trial(0, start.policy, 0)][:episodes])
        if not guide and (futile := evidence.futility(start.policy)):
            self.note(futile)

    @property
    def policy(self) -> AnyController:
        """The unadapted policy, or your controller."""
        return self.start.in_place_of(self.start.policy)

    @property
    def fidelity(self) -> "Fidelity | None":
        """How closely the copy follows your controller, if the search has made one."""
        return self.start.policy.fidelity if self.start.own else None

    @property
    def done(self) -> bool:
        return self._trials.told == self.episodes

    @property
    def trials(self) -> tuple[Trial, ...]:
        """The trials that have been told."""
        return self._for_user([trial for trial in self._trials if trial.told])

    @property
    def history(self) -> tuple[Trial, ...]:
        """The trials that have been told or vetoed."""
        return self._for_user([trial for trial in self._trials if trial.settled])

    @property
    def pending(self) -> tuple[Trial, ...]:
        """The trials that were handed out, and wait for their results."""
        return self._for_user(self._trials.pending)

    @property
    def calibration(self) -> "Calibration | None":
        """The latest fit of the simulator."""
        return self.guide.simulation.calibration if self.guide else None

    def ask(self) -> Trial:
        """The next trial, after an `update`. Until it is told, asking again gives the same one."""
        return self._hand_out(1)[0]

    def ask_all(self) -> list[Trial]:
        """Every trial that can run now, for callers who run several at once."""
        return self._hand_out(self.episodes)

    def update(self) -> bool:
        """The slow step, which `ask` and `best` take by themselves. True if there was one.

        It fits the simulator to the new logs, and trains an anchor in it if they call for one.
        """
        if not (self._trials.all_settled and self._planner.is_behind(self._situation())):
            return False
        if self._open_in:
            self._write(self._open_in)
        self._planner.update(self._situation())
        self._renew_remarks()
        return True

    def queue(self, points: Array, *, vetoed: bool = False) -> None:
        """Try these columns before the strategy proposes more, while trials last; or veto them."""
        room = self.episodes - sum(not trial.vetoed for trial in self._trials)
        columns = points.T if vetoed else allowed(points, self._trials.items).T[:room]
        self._trials.add((Proposal(self.start.policy.at(point)) for point in columns), vetoed)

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
        if (trial := self._trials.current(trial)).told:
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
        if not (trial := self._trials.current(trial)).told:
            raise InputError(f"trial {trial.number} has no result to correct")
        self._record(trial, value, failed, recording, options)

    def veto(self, trial: Trial) -> None:
        """Refuse to run a trial. It costs nothing, and its point never comes again or wins."""
        if self._trials.current(trial).told:
            raise InputError(f"trial {trial.number} is already told; correct it to failed instead")
        self._trials.veto(trial)

    @property
    def basis(self) -> str:
        """What the choice rests on, such as "two trials, from one start"."""
        basis = evidence.basis(self.trials, self.winner, self.shared_starts)
        return self.guide.basis(basis) if self.guide else basis

    @property
    def winner(self) -> Trial | None:
        """The first trial of the best member so far. None if that member has not been tried."""
        best = self._planner.choose(self._situation(stand_in=True))
        member = best and member_of(best)
        return next((trial for trial in self.trials if member_of(trial.member) == member), None)

    @property
    def predicted(self) -> tuple[float, float] | None:
        """The unadapted and the best policy's mean returns (or costs) in the fitted simulator."""
        returns = self.guide.predicted(self._situation(stand_in=True)) if self.guide else None
        return (self._sign * returns[0], self._sign * returns[1]) if returns else None

    @property
    def best(self) -> AnyController:
        """The best policy so far, or your controller if nothing has beaten it.

        One that ever failed or was vetoed never wins.
        """
        if self.done:
            self.update()
        return self.best_so_far

    @property
    def best_so_far(self) -> AnyController:
        """`best`, but with no slow step for a last log that the simulator has not seen."""
        return self.start.in_place_of(self.best_member)

    @property
    def best_member(self) -> Policy:
        """`best_so_far`, with the policy that stands for your controller in its place."""
        if best := self._planner.choose(self._situation()):
            return best
        told = len(self.trials)
        vetoed = " or was vetoed" if len(self.history) > told else ""
        raise SimulationError(f"every point failed{vetoed} in the {told} trials told")

    def note(self, text: str) -> None:
        """Warn, and keep the text in `notes`, unless it is there already."""
        if text not in self.notes:
            self.notes.append(text)
            warn(text)

    def save(self, path: PathLike) -> None:
        """Keep the search in a folder: a new one, or one that holds an earlier state of it."""
        with (folder := records.search_folder(path)).writing(new=True):
            self._write(folder)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        strategy: str | Strategy | None = None,
        simulator: "Environment | None" = None,
        controller: AnyController = None,
    ) -> Self:
        """Open a saved search. Pass your own strategy, simulator or controller again.

        A folder holds none of them, and nothing that it names is imported. Without them, results
        can still be told. A controller that acts unlike the first one is refused.
        """
        given, folder = STRATEGIES.make(strategy) if strategy else None, records.search_folder(path)

        def parse(policy: Policy, record: Record, files: Files) -> Any:
            start = Start(policy, records.stored_controller(record, files))
            return cls.from_record(start, record, files, given)

        search: Self
        records.give_controller(folder, controller)
        search, stored = folder.read(parse)
        search._stored.add(stored)
        records.check_controller(folder, search.start.own, search.start.policy)
        if simulator is not None:
            if not search.guide:
                raise InputError("this search was started without a simulator")
            search.guide.simulation.source.supply(simulator)
        return search

    @classmethod
    @contextmanager
    def open(cls, path: PathLike, **given: Any) -> Iterator[Self]:
        """`load`, and save before a slow step and if the block ends well. Other writers wait."""
        with (folder := records.search_folder(path)).writing():
            search = cls.load(path, **given)
            search._open_in = folder
            try:
                yield search
            finally:
                search._open_in = None
            search._write(folder)

    @property
    def _sign(self) -> int:
        return -1 if self.minimise else 1

    def _situation(self, stand_in: bool = False) -> Situation:
        """With a `stand_in` for a strategy that is not at hand, results can still be told."""
        trials = [
            replace(t, value=t.value and self._sign * t.value, shared_start=self.shared_starts)
            for t in self._trials
            if t.settled
        ]
        strategy = records.or_stand_in(self.strategy) if stand_in else self.strategy
        return Situation(trials, self.episodes - self._trials.told, strategy, self.typical)

    def _hand_out(self, most: int) -> list[Trial]:
        if self.done:
            raise InputError(f"all {self.episodes} trials are told; the result is in `best`")
        if self._trials.all_settled:
            if self.guide:
                self.update()
            self._trials.add(
                each._replace(predicted=each.predicted and self._sign * each.predicted)
                for each in self._planner.propose(self._situation())
            )
        return list(self._for_user(self._trials.hand_out(most)))

    def _record(self, trial: Trial, value: Any, failed: bool, log: Any, options: Record) -> None:
        check_log_options(log, options)
        logs = trial.recordings if log is None else self._planner.read(log, options)
        if log is not None and value is None and not failed:
            value = self._sign * total_reward(logs)
        value = result_of(value, failed)
        self._trials.put(replace(trial, value=value, failed=value is None, recordings=logs))
        if self.guide and trial.told and log is not None:
            self.guide.forget_fit()
        if self.done:
            self._renew_remarks()

    def _renew_remarks(self) -> None:
        remarks, topics = (
            self._planner.remarks(self._situation(stand_in=True)),
            self._planner.topics,
        )
        self.notes = [note for note in self.notes if note in remarks or not note.startswith(topics)]
        for remark in remarks:
            self.note(remark)

    def _for_user(self, trials: Sequence[Trial]) -> tuple[Trial, ...]:
        return tuple(map(self.start.own.in_trial, trials) if self.start.own else trials)
