"""Deciding which member a search tries next, and which it keeps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from polyspan.adaptation import evidence
from polyspan.adaptation.strategies import Strategy
from polyspan.adaptation.strategies.base import allowed, sound
from polyspan.adaptation.trial import Trial
from polyspan.errors import InputError
from polyspan.policy.policy import Policy
from polyspan.seeds import stream

if TYPE_CHECKING:  # without a simulator nothing is recorded, and the import would slow the start
    from polyspan.recordings.recording import Recording


class Situation(NamedTuple):
    """A search as a planner sees it."""

    trials: Sequence[Trial]  # those that are told or vetoed; a higher value is better
    left: int  # how many trials are still to run
    strategy: Strategy
    typical: float  # the size of a return, or 0 if that is not known


class Proposal(NamedTuple):
    policy: Policy
    repeat: int | None = None  # None leaves it to the search to count the trials at this point
    predicted: float | None = None
    distance: float | None = None


class Planner(ABC):
    """`ByReturns` needs only the trials' returns. `simulated.guide.Guide` has a simulator."""

    topics: tuple[str, ...]  # how each of its `remarks` begins

    @abstractmethod
    def propose(self, now: Situation) -> list[Proposal]:
        """The next trial, or several that can run at once."""

    @abstractmethod
    def choose(self, now: Situation) -> Policy | None:
        """The policy to keep, or None if every member that was tried has failed or was vetoed."""

    @abstractmethod
    def remarks(self, now: Situation) -> list[str]:
        """What the user should know as things stand. They replace the earlier remarks."""

    @abstractmethod
    def policy_at(self, point: Sequence[float]) -> Policy:
        """The policy of a stored trial, from its point."""

    def read(self, logs: Any, options: Mapping[str, Any]) -> "tuple[Recording, ...]":
        raise InputError("a log is of use only with a simulator; start the search with one")

    def is_behind(self, now: Situation) -> bool:
        """Whether `update` has slow work to do."""
        return False

    def update(self, now: Situation) -> None:  # noqa: B027
        """The slow step. If it fails or is interrupted, it changes nothing, and can be repeated."""


class ByReturns(Planner):
    """Leaves both decisions to the search's strategy."""

    topics = evidence.NO_GAIN, evidence.UNSURE

    def __init__(self, policy: Policy, seed: int, advice: str = evidence.TRY_A_SIMULATOR) -> None:
        self.policy, self.seed, self.advice = policy, seed, advice
        self._chosen: tuple[object, Trial | None] = None, None  # a situation, and its winner

    def propose(self, now: Situation) -> list[Proposal]:
        trials = self._own(now)
        rng = stream(self.seed, "search", len(now.trials))
        points = now.strategy.propose(self.policy, trials, len(trials) + now.left, rng)
        if np.ndim(points) != 2 or not np.size(points):
            raise InputError("a strategy must propose a matrix with a column for each point")
        points = allowed(np.asarray(points, float), trials)
        return [Proposal(self.policy.at(point)) for point in points.T[: now.left]]

    def choose(self, now: Situation) -> Policy | None:
        if not now.trials:
            return self.policy
        winner = self._winner(now)
        return winner.policy if winner else None

    def remarks(self, now: Situation) -> list[str]:
        if now.left or not now.trials or self.policy.domain.anchors == 1:
            return []
        doubt = evidence.doubt(sound(self._own(now)), self._winner(now), now.typical)
        return [doubt + self.advice * (doubt == evidence.NO_GAIN)] if doubt else []

    def policy_at(self, point: Sequence[float]) -> Policy:
        return self.policy.at(point)

    def _own(self, now: Situation) -> list[Trial]:
        """A strategy knows only the policy's own subspace, and none that grew from it."""
        return [trial for trial in now.trials if trial.policy.domain == self.policy.domain]

    def _winner(self, now: Situation) -> Trial | None:
        results = [(trial.number, trial.value, trial.shared_start) for trial in now.trials]
        if (state := (results, id(now.strategy))) != self._chosen[0]:
            trials = sound(self._own(now))
            self._chosen = state, now.strategy.choose(trials) if trials else None
        return self._chosen[1]
