"""Search strategies: which points to try, and which to keep."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.policy import Policy
from polyspan.settings import Checked, Registry

DEFAULT_STRATEGY = "grid"
CANDIDATES = 4096  # enough random points to meet every member of the largest ensemble


@dataclass(frozen=True)
class Strategy(Checked, ABC):
    """A strategy keeps no state. In the trials that it is shown, a higher value is better."""

    @abstractmethod
    def propose(
        self, policy: Policy, trials: Sequence[Trial], episodes: int, rng: np.random.Generator
    ) -> Array:
        """The next point or points (as columns). `episodes - len(trials)` are still to come.

        `trials` starts with the unadapted policy, and each is told or vetoed. A veto costs
        nothing, so `episodes` grows by one with each.
        """

    def choose(self, trials: Sequence[Trial]) -> Trial | None:
        """A trial at the winning point. `trials` holds no point that failed or was vetoed."""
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


def allowed(points: Array, trials: Sequence[Trial]) -> Array:
    """The columns of `points` that were not vetoed."""
    vetoed = {trial.point.tobytes() for trial in trials if trial.vetoed}
    kept = [point.tobytes() not in vetoed for point in points.T]
    if not any(kept):
        raise InputError("no member is left to try: every point that the strategy has is vetoed")
    return points[:, kept]


@dataclass(frozen=True)
class Grid(Strategy):
    """As published: one episode at each of some evenly spread points."""

    def propose(
        self, policy: Policy, trials: Sequence[Trial], episodes: int, rng: np.random.Generator
    ) -> Array:
        if not any(trial.vetoed for trial in trials):
            return policy.domain.spread_from(policy.point, episodes)[:, len(trials) :]
        # The grid is used up, so fill its widest gap, or else repeat the least tried member.
        finer = allowed(policy.domain.spread(2 * len(trials) + policy.domain.anchors), trials)
        distances = np.array([np.abs(finer - t.point[:, None]).sum(axis=0) for t in trials])
        return finer[:, np.lexsort((-distances.min(axis=0), (distances == 0).sum(axis=0)))[:1]]


@dataclass(frozen=True)
class Random(Strategy):
    """Uniformly random points."""

    def propose(
        self, policy: Policy, trials: Sequence[Trial], episodes: int, rng: np.random.Generator
    ) -> Array:
        count = episodes - len(trials)
        if not any(trial.vetoed for trial in trials):
            return policy.domain.draw(rng, count)
        return allowed(policy.domain.draw(rng, CANDIDATES), trials)[:, :count]


STRATEGIES: Registry[Strategy] = Registry("strategy", Strategy, {"grid": Grid, "random": Random})
