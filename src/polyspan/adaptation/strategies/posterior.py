"""What some trials say about each member's gain over the unadapted policy: a GP posterior.

    return = level + f(point) + luck(start) + interaction(point, start) + noise

The sizes of these terms are unknown. The unit of the returns is estimated, and the rest is averaged
over a grid of variances, each weighted by its prior and its marginal likelihood.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyspan.adaptation.strategies.kernel import kernel
from polyspan.adaptation.strategies.prior import NO_PRIOR, Prior
from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array

# Variances, as multiples of that of f. Each row of a grid is (luck, interaction, noise).
LEVEL, NOISES = 100.0, (1e-4, 3e-3, 0.03, 0.3, 3.0)
OWN_STARTS = np.array([(0, 0, noise) for noise in NOISES])
SHARED_STARTS = np.array(list(itertools.product((0.01, 3, 100), (0, 1), NOISES)))
# A few returns often agree by chance, so a variance's prior grows as this power of its size.
NOISE_PRIOR, SMALLEST_FAVOURED = 0.5, 0.01
MOST_ENTRIES = 2**22  # of the covariance matrices that are held at once


class Gains(NamedTuple):
    """The posterior of each point's gain, in an arbitrary unit."""

    mean: Array  # (points,)
    std: Array


def gains(points: Array, trials: Sequence[Trial], prior: Prior = NO_PRIOR) -> Gains:
    """The gain of each column of `points` over the first. They include those of the told trials."""
    index = {point.tobytes(): i for i, point in enumerate(points.T)}
    tried = np.array([index[trial.point.tobytes()] for trial in trials])
    starts = np.array([trial.repeat for trial in trials])
    values = values_of(trials)
    scale = np.ptp(values) or np.ptp(prior.means) or 1
    expected = np.broadcast_to(prior.means, (len(prior.means), len(index))) / scale
    residuals = ((values - values[0]) / scale - expected[:, tried]).T  # (trials, hypotheses)
    residuals -= residuals.mean(axis=0)

    similarity = kernel(trials[0].policy, points)
    among_tried, same_start = similarity[np.ix_(tried, tried)], starts[:, None] == starts
    with_gains = similarity[tried] - similarity[tried, :1]  # (trials, points)
    known, freedom = np.hstack([residuals, with_gains]), len(trials) - 1

    def conditioned(grid: Array) -> tuple[Array, Array, Array]:
        """Log weights (grid, hypotheses), and means and variances (grid, hypotheses, points)."""
        luck, interaction, noise = grid.T[:, :, None, None]
        covariance = LEVEL + among_tried + same_start * (luck + interaction * among_tried)
        covariance += noise * np.eye(len(trials))
        weights, influences = np.split(np.linalg.solve(covariance, known[None]), [len(expected)], 2)
        squares = (residuals * weights).sum(axis=1) + np.square(prior.errors / scale)
        unit = np.where(squares > 1e-20, squares / max(1, freedom), 1)  # the variance of f
        log_evidence = -(freedom * np.log(unit) + np.linalg.slogdet(covariance)[1][:, None]) / 2
        log_prior = NOISE_PRIOR * np.log(np.maximum(interaction + noise, SMALLEST_FAVOURED))[:, 0]
        means = expected - expected[:, :1] + weights.transpose(0, 2, 1) @ with_gains
        unexplained = (2 - 2 * similarity[0] - (with_gains * influences).sum(axis=1)).clip(0)
        variances = unit[:, :, None] * unexplained[:, None]
        return log_evidence + log_prior + prior.log_weights, means, variances

    grid = SHARED_STARTS if trials[0].shared_start else OWN_STARTS
    parts = np.array_split(grid, min(len(grid), 1 + len(grid) * len(trials) ** 2 // MOST_ENTRIES))
    log_weights, means, variances = map(np.concatenate, zip(*map(conditioned, parts), strict=True))
    weights = np.exp(log_weights - log_weights.max())[:, :, None]
    weights /= weights.sum()
    mean = (weights * means).sum(axis=(0, 1))
    return Gains(mean, np.sqrt((weights * (variances + np.square(means - mean))).sum(axis=(0, 1))))


def values_of(trials: Sequence[Trial]) -> Array:
    """A failure counts as worse than any return by as much as they range."""
    values = np.array([trial.value for trial in trials], float)
    if (failed := np.isnan(values)).all():
        return np.zeros(len(values))
    low, high = np.nanmin(values), np.nanmax(values)
    return np.where(failed, low - (high - low or abs(low) or 1), values)
