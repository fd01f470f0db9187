"""Adapting while in service: watch the returns, and search again when they drop."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np

from polyspan.adaptation import records
from polyspan.adaptation.drops import DropDetector
from polyspan.adaptation.folder import Files, Folder, Record
from polyspan.adaptation.search import MAX_TRIALS, Search
from polyspan.adaptation.strategies import DEFAULT_STRATEGY, STRATEGIES, Strategy
from polyspan.adaptation.strategies.base import distinct, points_of
from polyspan.adaptation.trial import result_of
from polyspan.errors import InputError, SimulationError
from polyspan.policy.policy import Policy, as_policy
from polyspan.seeds import reset_seeds
from polyspan.settings import Bounds, Seed, Weight, checked
from polyspan.storage import PathLike

FORMAT = 1


class Monitor:
    """Run `monitor.policy` for an episode, `tell` the result, and repeat.

    Args:
        policy: A policy, a policy file or a run folder.
        trials: The episodes that a search may spend after an alarm. With 0 the monitor only
            raises alarms, and never changes the policy.
        strategy: For those searches: a name or a `Strategy`.
        learning: The episodes that make a baseline, at first and after each alarm.
        quiet: Aim for at least this many episodes between false alarms, on average.
        margin: A drop of up to this much, in the returns' own unit, is not worth an alarm.
        minimise: Whether the values told are costs.
        seed: For a strategy that draws points.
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
    ) -> None:
        self.unadapted = as_policy(policy)
        self.settled = self.unadapted  # what runs outside a search
        self.trials: int = checked("trials", trials, Annotated[int, Bounds(0, MAX_TRIALS)])
        self.strategy, self.minimise = STRATEGIES.make(strategy), bool(minimise)
        self.seed: int = checked("seed", seed, Seed)
        self.episodes = 0  # told so far
        self.alarms: list[int] = []  # how many episodes had been told at each
        self.search: Search | None = None  # the latest
        self._watch = {
            "learning": checked("learning", learning, Annotated[int, Bounds(5, 100_000)]),
            "quiet": checked("quiet", quiet, Annotated[int, Bounds(10)]),
            "margin": checked("margin", margin, Weight),
        }
        self._detector = DropDetector(**self._watch)
        self._stored: set[bytes] = set()  # hashes of the records that this monitor has grown from

    @property
    def state(self) -> Literal["learning", "watching", "searching"]:
        if self._running():
            return "searching"
        return "watching" if self._detector.ready else "learning"

    @property
    def policy(self) -> Policy:
        """The policy for the next episode."""
        search = self._running()
        return search.ask().policy if search else self.settled

    def tell(self, value: Any = None, *, failed: bool = False) -> bool:
        """Record an episode's return (or cost), or that it failed. True means an alarm."""
        result = result_of(value, failed)
        if search := self._running():
            self._tell_trial(search, result)
            return False
        self.episodes += 1
        sign = -1 if self.minimise else 1
        if not self._detector.dropped(-math.inf if result is None else sign * result):
            return False
        self.alarms.append(self.episodes)
        self._detector = DropDetector(**self._watch)
        if self.trials:
            self.search = self._new_search()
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
        with folder.writing(new=True):
            self._stored.add(folder.write(self.unadapted, record, self._stored))

    @classmethod
    def load(cls, path: PathLike, *, strategy: str | Strategy | None = None) -> Self:
        """Open a saved monitor. Nothing is imported, so pass a `strategy` of your own again."""
        given = STRATEGIES.make(strategy) if strategy else None

        def parse(policy: Policy, record: Record, files: Files) -> Any:
            used = given or records.stored_strategy(record["strategy"])
            monitor = cls(policy, strategy=used, **record["settings"])
            monitor.episodes = checked("episodes", record["episodes"], records.Count)
            monitor.alarms = list(checked("alarms", record["alarms"], tuple[records.Count, ...]))
            monitor.settled = policy.at(record["point"])
            monitor._detector.restore(record["detector"])
            if record["search"] is not None:
                monitor.search = Search.from_record(policy, record["search"], files, used)
            return monitor

        monitor: Self
        monitor, stored = Folder(path, "monitor", FORMAT).read(parse)
        if monitor.trials and isinstance(monitor.strategy, records.Absent):
            monitor.strategy.propose()  # refuses now, and not at the next alarm
        monitor._stored.add(stored)
        return monitor

    def _new_search(self) -> Search:
        """The last choice runs second, and must beat the unadapted policy again to stay."""
        seed = reset_seeds(self.seed, "service", len(self.alarms))[-1]
        search = Search(
            self.unadapted, self.trials, strategy=self.strategy, seed=seed, minimise=self.minimise
        )
        if not np.array_equal(self.settled.point, self.unadapted.point):
            search.queue(self.settled.point[:, None])
        if self.search and (vetoed := [trial for trial in self.search.history if trial.vetoed]):
            search.queue(distinct(points_of(vetoed)), vetoed=True)
        return search

    def _running(self) -> Search | None:
        return self.search if self.search and not self.search.done else None

    def _tell_trial(self, search: Search, result: float | None) -> None:
        if not search.pending:
            raise InputError("a search is running, so read `policy` anew before each episode")
        search.tell(search.pending[0], result, failed=result is None)
        self.episodes += 1
        if search.done:
            try:
                self.settled = search.best
            except SimulationError:
                search.note("Every trial failed, so the policy stays as it was.")
