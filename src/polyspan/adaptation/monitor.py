"""Adapting while in service: watch the episodes, and search again when the system changes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from polyspan.adaptation import records
from polyspan.adaptation.drops import DropDetector
from polyspan.adaptation.folder import Files, Folder, Record
from polyspan.adaptation.search import MAX_TRIALS, Search
from polyspan.adaptation.searches import Searches
from polyspan.adaptation.start import Start, check_no_training
from polyspan.adaptation.strategies import DEFAULT_STRATEGY, STRATEGIES, Strategy
from polyspan.adaptation.trial import check_log_options, result_of, total_reward
from polyspan.errors import InputError
from polyspan.policy.agent import Agent
from polyspan.policy.loading import AnyController, as_agent
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds
from polyspan.settings import Bounds, Seed, Weight, checked
from polyspan.storage import PathLike

if TYPE_CHECKING:  # a monitor without a simulator needs none of these
    from polyspan.adaptation.own_controller import OwnController
    from polyspan.adaptation.simulated.error_watch import ErrorWatch
    from polyspan.calibration.result import Calibration
    from polyspan.envs.tasks import Environment

FORMAT = 2
_RESTORED = object()  # in place of the policy, for a monitor that `load` fills in


class Monitor:
    """Run `monitor.policy` for an episode, `tell` the result, and repeat.

    Args:
        policy: A policy, a policy file, a run folder or any controller. Searches for a controller
            need a simulator, in which it is imitated at once.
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
        residual: With a simulator: learn only a correction to the controller's action, of at most
            this size in the action's own units. It is one number, or one for each action.
        algo: With a simulator: how to train in it, as for `train`. `"sac"` suits slow simulators.
        progress: Show what is being done in the simulator, on standard error.
    """

    def __init__(
        self,
        policy: AnyController,
        *,
        trials: int = 0,
        strategy: str | Strategy = DEFAULT_STRATEGY,
        learning: int = 20,
        quiet: int = 1000,
        margin: float = 0.0,
        minimise: bool = False,
        seed: int = 0,
        simulator: "Environment | None" = None,
        residual: float | Sequence[float] | None = None,
        algo: Any = None,
        progress: bool = True,
    ) -> None:
        self.trials: int = checked("trials", trials, Annotated[int, Bounds(0, MAX_TRIALS)])
        self.strategy, self.minimise = STRATEGIES.make(strategy), bool(minimise)
        self.seed: int = checked("seed", seed, Seed)
        self.episodes = 0  # told so far
        self.alarms: list[int] = []  # how many episodes had been told at each
        self._watch = {
            "learning": checked("learning", learning, Annotated[int, Bounds(5, 100_000)]),
            "quiet": checked("quiet", quiet, Annotated[int, Bounds(10)]),
            "margin": checked("margin", margin, Weight),
        }
        self._detector = DropDetector(**self._watch)
        self._stored: set[bytes] = set()  # hashes of the records that this monitor has grown from
        self._errors: ErrorWatch | None = None
        self._own: OwnController | None = None
        self._searches: Searches | None = None  # None if it only watches a controller
        self._algo = algo
        if policy is not _RESTORED:
            self._begin(as_agent(policy), simulator, residual, bool(progress))

    @property
    def state(self) -> Literal["learning", "watching", "searching"]:
        """Whether it is learning a baseline, watching for a change, or searching after one."""
        if self._searches and self._searches.under_way:
            return "searching"
        ready = self._detector.ready or (self._errors and self._errors.detector.ready)
        return "watching" if ready else "learning"

    @property
    def policy(self) -> AnyController:
        """What to run in the next episode. In a search with a simulator, this may take long."""
        search = self._running()
        return search.ask().policy if search else self.settled

    @property
    def unadapted(self) -> AnyController:
        """The policy or the controller that the monitor was given."""
        return self._own.agent.given if self._own else self._searches and self._searches.unadapted

    @property
    def settled(self) -> AnyController:
        """What runs outside a search: `unadapted`, or the choice of the last one."""
        searches = self._searches
        return searches.start.in_place_of(searches.settled) if searches else self.unadapted

    @property
    def search(self) -> Search | None:
        """The latest search."""
        return self._searches.latest if self._searches else None

    @property
    def calibration(self) -> "Calibration | None":
        """The simulator's fit to the episodes since the last alarm, once there is one."""
        if self.search and self.state == "searching":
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
        if self.trials and self._searches:
            seed = reset_seeds(self.seed, "service", len(self.alarms))[-1]
            options = dict[str, Any](strategy=self.strategy, seed=seed, minimise=self.minimise)
            if self._errors:
                options |= dict(simulator=self._errors.source.task, algo=self._algo)
                options |= dict(progress=self._errors.progress)
            self._searches.begin(self.trials, **options)
        return True

    def save(self, path: PathLike) -> None:
        """Keep the monitor in a folder: a new one, or one that holds an earlier state of it."""
        names, folder = ("trials", "minimise", "seed"), Folder(path, "monitor", FORMAT)
        searches, files = self._searches, folder.files
        record = {
            "format": FORMAT if self._own else 1,  # the oldest that can hold it
            "settings": {name: getattr(self, name) for name in names} | self._watch,
            "strategy": records.strategy_table(self.strategy),
            "episodes": self.episodes,
            "alarms": self.alarms,
            "point": searches and searches.settled.point.tolist(),
            "detector": self._detector.to_record(),
            "search": self.search and self.search.to_record(files),
            **records.controller_record(self._own),
        }
        if self._errors:
            record["simulation"] = {
                **self._errors.to_record(files),
                **records.algo_record(self._algo),
                **(searches.grown_record(files) if searches else {}),
            }
        policy = searches.unadapted if searches else None
        with folder.writing(new=True):
            self._stored.add(folder.write(policy, record, self._stored))
            files.remove_superseded()

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        strategy: str | Strategy | None = None,
        simulator: "Environment | None" = None,
        controller: AnyController = None,
    ) -> Self:
        """Open a saved monitor. Pass your own strategy, simulator or controller again.

        A folder holds none of them, and nothing that it names is imported.
        """
        given = STRATEGIES.make(strategy) if strategy else None

        def parse(policy: Policy | None, record: Record, files: Files) -> Any:
            used = given or records.stored_strategy(record["strategy"])
            monitor = cls(_RESTORED, strategy=used, **record["settings"])
            monitor._restore(policy, record, files)
            return monitor

        monitor: Self
        records.give_controller(folder := Folder(path, "monitor", FORMAT), controller)
        monitor, stored = folder.read(parse)
        # What is missing is refused now, and not at the next alarm.
        policy = monitor._searches.unadapted if monitor._searches else None
        records.check_controller(folder, monitor._own, policy)
        if monitor._own:
            monitor._own.require()
        elif policy and policy.residual and controller is None:
            raise InputError("the policy corrects your controller; give that again, as controller=")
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

    def _begin(self, agent: Policy | Agent, simulator: Any, residual: Any, progress: bool) -> None:
        task, algo = None, self._algo
        if simulator is not None:
            from polyspan.adaptation.simulated.error_watch import ErrorWatch
            from polyspan.adaptation.simulated.source import Source

            source = Source.checked(simulator, agent, algo)
            self._errors = ErrorWatch.start(source, self._watch["quiet"], self.seed, progress)
            task = source.task
        if task and not self.trials and (residual is not None or algo is not None):
            raise InputError("residual and algo are for searches, so they need trials above 0")
        if not (self.trials or isinstance(agent, Policy)):  # alarms alone need no copy
            from polyspan.adaptation.own_controller import OwnController

            check_no_training(residual, algo)
            self._own = OwnController.of(agent, None)
            return
        if task:
            start = Start.in_simulator(agent, task, residual, progress, algo=algo, seed=self.seed)
        else:
            start = Start.by_returns(agent, residual, algo)
        self._searches, self._own = Searches(start), start.own

    def _restore(self, policy: Policy | None, record: Record, files: Files) -> None:
        self.episodes = checked("episodes", record["episodes"], records.Count)
        self.alarms = list(checked("alarms", record["alarms"], tuple[records.Count, ...]))
        self._detector.restore(record["detector"])
        self._own = records.stored_controller(record, files)
        if policy:
            start = Start(policy, self._own)
            self._searches = Searches.from_record(start, record, files, self.strategy)
        if simulation := record.get("simulation"):
            from polyspan.adaptation.simulated.error_watch import ErrorWatch

            self._algo = records.stored_algo(simulation)
            self._errors = ErrorWatch.from_record(
                simulation, files, self._watch["quiet"], self.seed
            )

    def _has_changed(self, value: Any, failed: bool, log: Any, options: Record) -> bool:
        sign, errors = -1 if self.minimise else 1, self._errors
        policy = self._searches.unadapted if self._searches else None
        logs = errors.source.read(log, policy, options) if errors and log is not None else ()
        if logs and value is None and not failed:
            value = sign * total_reward(logs)
        result = result_of(value, failed)
        rose = bool(errors and logs and errors.changed(logs))  # first, since it may fail
        self.episodes += 1
        return self._detector.dropped(-math.inf if result is None else sign * result) or rose

    def _running(self) -> Search | None:
        """The search, while it has trials left. When it has none, its choice takes effect."""
        searches, search = self._searches, self.search
        if not (searches and search and searches.under_way):
            return None
        if not search.done:
            return search
        searches.settle(search)
        if self._errors:
            self._errors.restart(search.calibration)
        return None
