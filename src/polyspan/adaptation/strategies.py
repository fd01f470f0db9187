"""Search strategies: which points to try, and which to keep."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array
from polyspan.policy.policy import Policy
from polyspan.settings import Checked, Registry


@dataclass(frozen=True)
class Strategy(Checked, ABC):
    """A strategy keeps no state. In the trials that it is shown, a higher value is better."""

    @abstractmethod
    def propose(
        self, policy: Policy, trials: Sequence[Trial], episodes: int, rng: np.random.Generator
    ) -> Array:
        """The next point or points (as columns), of `episodes` in all.

        `trials` starts with the unadapted policy, and all of them are told.
        """

    def choose(self, trials: Sequence[Trial]) -> Trial | None:
        """A trial at the winning point. `trials` holds no point that ever failed."""
        scores = point_scores(trials)
        return max(scores, key=scores.__getitem__, default=None)  # the earliest wins a tie


def point_scores(trials: Sequence[Trial]) -> dict[Trial, float]:
    """Each point's first trial, with the point's mean lead over trials of the same start."""
    rounds: dict[int, list[float]] = {}
    for trial in trials:
        rounds.setdefault(trial.repeat, []).append(trial.value or 0.0)
    par = {repeat: np.mean(values) for repeat, values in rounds.items()}
    leads: dict[bytes, tuple[Trial, list[float]]] = {}
    for trial in trials:
        lead = (trial.value or 0.0) - par[trial.repeat]
        leads.setdefault(trial.point.tobytes(), (trial, []))[1].append(lead)
    return {first: float(np.mean(values)) for first, values in leads.values()}


def even_grid(policy: Policy, count: int) -> Array:
    """Evenly spread points. The policy's own comes first, in place of the one nearest to it."""
    grid, own = policy.domain.spread(count), policy.point[:, None]
    return np.hstack([own, np.delete(grid, np.abs(grid - own).sum(axis=0).argmin(), axis=1)])


@dataclass(frozen=True)
class Grid(Strategy):
    """As published: one episode at each of some evenly spread points."""

    def propose(
        self, policy: Policy, trials: Sequence[Trial], episodes: int, rng: np.random.Generator
    ) -> Array:
        return even_grid(policy, episodes)[:, len(trials) :]


@dataclass(frozen=True)
class Random(Strategy):
    """Uniformly random points."""

    def propose(
        self, policy: Policy, trials: Sequence[Trial], episodes: int, rng: np.random.Generator
    ) -> Array:
        return policy.domain.draw(rng, episodes - len(trials))


STRATEGIES: Registry[Strategy] = Registry("strategy", Strategy, {"grid": Grid, "random": Random})
