"""Statistics of returns, which come as a row for each training seed and a column for each variant.

One policy gives a whole row, so its entries are not independent: only rows are ever resampled.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from polyspan.arrays import Array

RESAMPLES = 4000
CONFIDENCE = 0.95
NOTICEABLE = 0.05  # of the unadapted return


class Estimate(NamedTuple):
    """One seed gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None


def mean(returns: Array) -> Array:
    return returns.mean(axis=(-2, -1))


def interquartile_mean(returns: Array) -> Array:
    """The mean of the middle half of all entries."""
    entries = np.sort(returns.reshape(*returns.shape[:-2], -1))
    count = entries.shape[-1]
    return entries[..., count // 4 : count - count // 4].mean(axis=-1)


@np.errstate(divide="ignore", invalid="ignore")
def gap(method: Array, specialist: Array, random: Array) -> Array:
    """0 is as good as training on each variant itself, and 1 is no better than chance."""
    return (mean(specialist) - mean(method)) / (mean(specialist) - mean(random))


@np.errstate(divide="ignore", invalid="ignore")
def recovered(paired: Array, specialist: Array) -> Array:
    """The share of the distance from the unadapted policy to the specialist that adapting closes.

    `paired` is (seeds, 2, variants): each policy's returns before adapting, and after.
    """
    before, after = mean(paired[..., 0, :]), mean(paired[..., 1, :])
    return (after - before) / (mean(specialist) - before)


def clearly_below(unadapted: Array, specialist: Array) -> Array:
    """The variants where the distance is noticeable, and over two standard errors of the seeds."""
    variance = sum(x.var(axis=0, ddof=1) / len(x) for x in (unadapted, specialist) if len(x) > 1)
    before = unadapted.mean(axis=0)
    least = np.maximum(NOTICEABLE * np.abs(before), 2 * np.sqrt(variance))
    return specialist.mean(axis=0) - before > least


def probability_of_beating(one: Array, other: Array) -> float:
    """That a seed of `one` returns more than a seed of `other` on a variant. A tie counts half."""
    return float((np.sign(one[:, None] - other[None]).mean() + 1) / 2)


def estimate(
    statistic: Callable[..., Array], *samples: Array, confidence: float = CONFIDENCE
) -> Estimate:
    """A statistic of independent samples, ± Student's t times its bootstrap standard error.

    The percentiles of the resamples would be too close: with five seeds, their 95% interval
    misses one time in six. A further sample with one row is taken as exact.
    """
    value = float(statistic(*samples))
    if len(samples[0]) < 2:
        return Estimate(value)
    rng = np.random.default_rng(0)
    seeds = min(len(rows) for rows in samples if len(rows) > 1)
    block = max(1, min(RESAMPLES, 2**22 // sum(rows.size for rows in samples)))  # bounds the memory
    resampled = [
        statistic(*(rows[rng.integers(len(rows), size=(block, len(rows)))] for rows in samples))
        for _ in range(RESAMPLES // block)
    ]
    if not np.isfinite(resampled).all():
        return Estimate(value)
    error = np.std(resampled) * np.sqrt(seeds / (seeds - 1))  # undoes the bootstrap's bias
    margin = float(error * stdtrit(seeds - 1, (1 + confidence) / 2))
    return Estimate(value, value - margin, value + margin)


def lead(one: Array, other: Array, comparisons: int = 1) -> Estimate:
    """The difference of the means, paired by seed, since methods share a seed's start states.

    The interval is widened so that all of so many `comparisons` hold at once (Bonferroni).
    """
    return estimate(mean, one - other, confidence=1 - (1 - CONFIDENCE) / comparisons)
