"""Adapting while in service: watch the episodes, and search again when the system changes."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np

from polyspan.adaptation import records
from polyspan.adaptation.drops import DropDetector
from polyspan.adaptation.folder import Files, Folder, Record
from polyspan.adaptation.members import member_of, weights_of, within
from polyspan.adaptation.search import MAX_TRIALS, Search
from polyspan.adaptation.strategies import DEFAULT_STRATEGY, STRATEGIES, Strategy
from polyspan.adaptation.trial import check_log_options, result_of, total_reward
from polyspan.arrays import Array
from polyspan.errors import InputError, SimulationError
from polyspan.policy.domains import distinct
from polyspan.policy.policy import Policy, as_policy, load
from polyspan.seeds import reset_seeds
from polyspan.settings import Bounds, Seed, Weight, checked
from polyspan.storage import PathLike

if TYPE_CHECKING:  # a monitor without a simulator needs none of these
    from polyspan.adaptation.simulated.error_watch import ErrorWatch
    from polyspan.calibration.result import Calibration
    from polyspan.envs.tasks import Environment

FORMAT = 1


class Monitor:
    """Run `monitor.policy` for an episode, `tell` the result, and repeat.

    Args:
        policy: A policy, a policy file or a run folder.
        trials: The episodes that a search may spend after an alarm. With 0 the monitor only
            raises alarms, and never changes the policy.
        strategy: For those searches: a name or a `Strategy`.
        learning: The episodes that make a baseline of returns, at first and after each alarm.
        quiet: Aim for at least this many episodes between false alarms, on average.
        margin: A drop of up to this much, in the returns' own unit, is not worth an alarm.
        minimise: Whether the values told are costs.
        seed: For a strategy that draws points, and for the work in the simulator.
        simulator: An environment, perhaps with ranges, to fit to the episodes' logs. A rise in its
            prediction errors then raises an alarm too, and searches train in it.
        progress: Show what is being done in the simulator, on standard error.
    """

    def __init__(
        self,
        policy: Policy | PathLike,
        *,
        trials: int = 0,
        strategy: str | Strategy = DEFAULT_STRATEGY,
        learning: int = 20,
        quiet: int = 1000,
        margin: float = 0.0,
        minimise: bool = False,
        seed: int = 0,
        simulator: "Environment | None" = None,
        progress: bool = True,
    ) -> None:
        self.unadapted = as_policy(policy)
        self.settled = self.unadapted  # what runs outside a search
        self.trials: int = checked("trials", trials, Annotated[int, Bounds(0, MAX_TRIALS)])
        self.strategy, self.minimise = STRATEGIES.make(strategy), bool(minimise)
        self.seed: int = checked("seed", seed, Seed)
        self.episodes = 0  # told so far
        self.alarms: list[int] = []  # how many episodes had been told at each
        self.search: Search | None = None  # the latest
        self._searching = False  # until that search's choice has become the settled policy
        self._watch = {
            "learning": checked("learning", learning, Annotated[int, Bounds(5, 100_000)]),
            "quiet": checked("quiet", quiet, Annotated[int, Bounds(10)]),
            "margin": checked("margin", margin, Weight),
        }
        self._detector = DropDetector(**self._watch)
        self._stored: set[bytes] = set()  # hashes of the records that this monitor has grown from
        self._errors: ErrorWatch | None = None
        if simulator is not None:
            from polyspan.adaptation.simulated import error_watch

            given = simulator, self.unadapted, self._watch["quiet"], self.seed, bool(progress)
            self._errors = error_watch.ErrorWatch.start(*given)

    @property
    def state(self) -> Literal["learning", "watching", "searching"]:
        if self._searching:
            return "searching"
        ready = self._detector.ready or (self._errors and self._errors.detector.ready)
        return "watching" if ready else "learning"

    @property
    def policy(self) -> Policy:
        """The policy for the next episode. In a search with a simulator, this may take long."""
        search = self._running()
        return search.ask().policy if search else self.settled

    @property
    def calibration(self) -> "Calibration | None":
        """The simulator's fit to the episodes since the last alarm, once there is one."""
        if self.search and self._searching:
            return self.search.calibration
        return self._errors.calibration if self._errors else None

    def tell(
        self, value: Any = None, *, failed: bool = False, recording: Any = None, **options: Any
    ) -> bool:
        """Record an episode's return (or cost), or that it failed. True means an alarm.

        `recording` is its log, as for `Search.tell`.
        """
        check_log_options(recording, options)
        if recording is not None and not self._errors:
            raise InputError("a log is of use only with a simulator; give the monitor one")
        if search := self._running():
            if not search.pending:
                raise InputError("a search is running, so read `policy` anew before each episode")
            search.tell(search.pending[0], value, failed=failed, recording=recording, **options)
            self.episodes += 1
            self._running()  # which ends the search after its last trial
            return False
        if not self._has_changed(value, failed, recording, options):
            return False
        self.alarms.append(self.episodes)
        self._detector = DropDetector(**self._watch)
        if self._errors:
            self._errors.restart()
        if self.trials:
            self.search, self._searching = self._new_search(), True
        return True

    def save(self, path: PathLike) -> None:
        """Keep the monitor in a folder: a new one, or one that holds an earlier state of it."""
        names, folder = ("trials", "minimise", "seed"), Folder(path, "monitor", FORMAT)
        record = {
            "settings": {name: getattr(self, name) for name in names} | self._watch,
            "strategy": records.strategy_table(self.strategy),
            "episodes": self.episodes,
            "alarms": self.alarms,
            "point": self.settled.point.tolist(),
            "detector": self._detector.to_record(),
            "search": self.search and self.search.to_record(folder.files),
        }
        if self._errors:
            policies = {"settled": self.settled, "searched": self.search and self.search.policy}
            record["simulation"] = {
                **self._errors.to_record(folder.files),
                "searching": self._searching,
                **{
                    name: records.store_policy(policy, folder.files)
                    for name, policy in policies.items()
                    if policy and policy.domain != self.unadapted.domain
                },
            }
        with folder.writing(new=True):
            self._stored.add(folder.write(self.unadapted, record, self._stored))

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        strategy: str | Strategy | None = None,
        simulator: "Environment | None" = None,
    ) -> Self:
        """Open a saved monitor. Pass your own strategy or simulator again: none is imported."""
        given = STRATEGIES.make(strategy) if strategy else None

        def parse(policy: Policy, record: Record, files: Files) -> Any:
            used = given or records.stored_strategy(record["strategy"])
            monitor = cls(policy, strategy=used, **record["settings"])
            monitor._restore(record, files)
            return monitor

        monitor: Self
        monitor, stored = Folder(path, "monitor", FORMAT).read(parse)
        # What is missing is refused now, and not at the next alarm.
        if monitor.trials and isinstance(monitor.strategy, records.Absent):
            monitor.strategy.propose()
        if monitor._errors:
            monitor._errors.resume(simulator)
            if monitor.search and monitor.search.guide:
                monitor.search.guide.simulation.source = monitor._errors.source
        elif simulator is not None:
            raise InputError("this monitor was started without a simulator")
        monitor._stored.add(stored)
        return monitor

    def _restore(self, record: Record, files: Files) -> None:
        simulation = record.get("simulation", {})
        settled, searched = (
            load(files.path(simulation[name])) if name in simulation else self.unadapted
            for name in ("settled", "searched")
        )
        self.episodes = checked("episodes", record["episodes"], records.Count)
        self.alarms = list(checked("alarms", record["alarms"], tuple[records.Count, ...]))
        self.settled = settled.at(record["point"])
        self._detector.restore(record["detector"])
        if record["search"] is not None:
            self.search = Search.from_record(searched, record["search"], files, self.strategy)
            self._searching = not self.search.done or bool(simulation.get("searching"))
        if simulation:
            from polyspan.adaptation.simulated import error_watch

            given = simulation, files, self._watch["quiet"], self.seed
            self._errors = error_watch.ErrorWatch.from_record(*given)

    def _has_changed(self, value: Any, failed: bool, log: Any, options: Record) -> bool:
        sign, errors = -1 if self.minimise else 1, self._errors
        logs = (
            errors.source.read(log, self.unadapted, options) if errors and log is not None else ()
        )
        if logs and value is None and not failed:
            value = sign * total_reward(logs)
        result = result_of(value, failed)
        rose = bool(errors and logs and errors.changed(logs))  # first, since it may fail
        self.episodes += 1
        return self._detector.dropped(-math.inf if result is None else sign * result) or rose

    def _new_search(self) -> Search:
        """The last choice runs second, and must beat the unadapted policy again to stay."""
        seed = reset_seeds(self.seed, "service", len(self.alarms))[-1]
        options: dict[str, Any] = dict(strategy=self.strategy, seed=seed, minimise=self.minimise)
        if self._errors:
            options |= dict(simulator=self._errors.source.task, progress=self._errors.progress)
        subspace, last = self._with_last_choice()
        search = Search(subspace, self.trials, **options)
        if not np.array_equal(last, subspace.point):
            search.queue(last[:, None])
        # A veto is remembered only for a member of the policy's own subspace, which stays.
        anchors, history = self.unadapted.domain.anchors, self.search.history if self.search else ()
        old = (t.policy for t in history if t.vetoed and len(member_of(t.policy)) <= anchors)
        vetoed = (within(subspace, policy) for policy in old)
        if points := [policy.point for policy in vetoed if policy.domain == subspace.domain]:
            search.queue(distinct(np.transpose(points)), vetoed=True)
        return search

    def _with_last_choice(self) -> tuple[Policy, Array]:
        """The unadapted policy in a subspace that holds the settled one, and that one's point."""
        if self.settled.domain == self.unadapted.domain:
            return self.unadapted, self.settled.point
        from polyspan.training.subspace.anchors import add_anchor

        # Earlier choices are left behind, or the subspace would grow with every alarm.
        both = add_anchor(self.unadapted, self.settled, "the system before the last alarm")
        return both.at(weights_of(member_of(self.unadapted), both.domain.anchors)), both.point

    def _running(self) -> Search | None:
        """The search, while it has trials left. When it has none, its choice takes effect."""
        if not (self.search and self._searching):
            return None
        if not self.search.done:
            return self.search
        self.search.update()
        try:
            best = self.search.best_so_far
        except SimulationError:
            best = self.settled
            self.search.note("Every trial failed, so the policy stays as it was.")
        is_old = len(member_of(best)) <= self.unadapted.domain.anchors
        self.settled = within(self.unadapted, best) if is_old else best
        if self._errors:
            self._errors.restart(self.search.calibration)
        self._searching = False
        return None
