"""What a strategy must say, and what strategies share."""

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
from polyspan.settings import Checked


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
    """Each point's first trial, with the point's mean value.

    Where starts are shared, each later start's luck is taken out first: how much better its points
    did there than they did before.
    """
    seen: dict[bytes, tuple[Trial, list[float]]] = {}
    by_start = sorted(trials, key=lambda trial: trial.repeat)
    for _, group in itertools.groupby(by_start, lambda trial: trial.repeat):
        told = [(t.value or 0.0, seen.setdefault(t.point.tobytes(), (t, []))[1]) for t in group]
        changes = [value - fmean(before) for value, before in told if before]
        luck = fmean(changes) if changes and trials[0].shared_start else 0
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


def barred_points(trials: Sequence[Trial]) -> set[bytes]:
    """The points at which a trial failed or was vetoed."""
    return {trial.point.tobytes() for trial in trials if trial.failed or trial.vetoed}


def sound(trials: Sequence[Trial]) -> list[Trial]:
    """The told trials at points that never failed and were never vetoed."""
    barred = barred_points(trials)
    return [trial for trial in trials if trial.point.tobytes() not in barred]


def points_of(trials: Sequence[Trial]) -> Array:
    """A column for each trial."""
    return np.transpose([trial.point for trial in trials])
