"""Search strategies: which points to try, and which to keep."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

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
    """Each point's first trial, with the point's mean value once the luck of each start is out.

    A later start's luck is how much better its points did there than they did before.
    """
    seen: dict[bytes, tuple[Trial, list[float]]] = {}
    by_start = sorted(trials, key=lambda trial: trial.repeat)
    for _, group in itertools.groupby(by_start, lambda trial: trial.repeat):
        told = [(t.value or 0.0, seen.setdefault(t.point.tobytes(), (t, []))[1]) for t in group]
        luck = fmean([value - fmean(before) for value, before in told if before] or [0])
        for value, before in told:
            before.append(value - luck)
    return {first: fmean(values) for first, values in seen.values()}


@dataclass(frozen=True)
class Grid(Strategy):
    """As published: one episode at each of some evenly spread points."""

    def propose(
        self, policy: Policy, trials: Sequence[Trial], episodes: int, rng: np.random.Generator
    ) -> Array:
        return policy.domain.spread_from(policy.point, episodes)[:, len(trials) :]


@dataclass(frozen=True)
class Random(Strategy):
    """Uniformly random points."""

    def propose(
        self, policy: Policy, trials: Sequence[Trial], episodes: int, rng: np.random.Generator
    ) -> Array:
        return policy.domain.draw(rng, episodes - len(trials))


STRATEGIES: Registry[Strategy] = Registry("strategy", Strategy, {"grid": Grid, "random": Random})
