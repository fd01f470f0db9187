"""Adapting while in service: watch the returns, and search again when they drop."""

import math
from typing import Annotated, Any, Literal

from polyspan.adaptation.drops import DropDetector
from polyspan.adaptation.search import MAX_TRIALS, Search
from polyspan.adaptation.strategies import DEFAULT_STRATEGY, STRATEGIES, Strategy
from polyspan.adaptation.trial import result_of
from polyspan.errors import InputError, SimulationError
from polyspan.policy.policy import Policy, as_policy
from polyspan.seeds import reset_seeds
from polyspan.settings import Bounds, Seed, Weight, checked
from polyspan.storage import PathLike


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
        self.settled = as_policy(policy)  # what runs outside a search
        self.trials: int = checked("trials", trials, Annotated[int, Bounds(0, MAX_TRIALS)])
        unused = not self.trials and strategy == DEFAULT_STRATEGY  # so it needs no SciPy
        self.strategy, self.minimise = strategy if unused else STRATEGIES.make(strategy), minimise
        self.seed: int = checked("seed", seed, Seed)
        self.episodes = 0  # told so far
        self.alarms: list[int] = []  # how many episodes had been told at each
        self.search: Search | None = None  # the latest
        self._watch = (
            checked("learning", learning, Annotated[int, Bounds(5, 100_000)]),
            checked("quiet", quiet, Annotated[int, Bounds(10)]),
            checked("margin", margin, Weight),
        )
        self._detector = DropDetector(*self._watch)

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
        self._detector = DropDetector(*self._watch)
        if self.trials:
            seed = reset_seeds(self.seed, "service", len(self.alarms))[-1]
            self.search = Search(
                self.settled, self.trials, strategy=self.strategy, seed=seed, minimise=self.minimise
            )
        return True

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
