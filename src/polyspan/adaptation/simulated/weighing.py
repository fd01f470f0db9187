"""Weighing what the fitted simulator predicts against what the trials returned.

    trial's return = member's mean in the simulator + offset + member's error + luck of the start

The offset is common to all members, so it cancels in a gain. A member's error is how wrong the
simulator is about that member in particular. The luck has the covariance that the members' returns
have over the simulator's starts. All is Gaussian, so the posterior has a closed form.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array

# The standard deviation of a member's error, as a share of its predicted gain, by the verdict.
DOUBT = {"good": 0.25, "partial": 0.6, "unexplained": 1.5}
# A smaller gain is doubted as much as this one, which is a share of the scale of the returns.
LEAST_GAIN = {"good": 0.02, "partial": 0.05, "unexplained": 0.05}
LEAST_LUCK = 0.005  # of that scale: no real system repeats itself exactly
FAR_OFF, LEAST_MISS = (
    3.0,
    0.1,
)  # a miss by so many deviations, each at least this share of the scale


class Result(NamedTuple):
    member: int
    start: int  # results with the same number began in the same state
    value: float


class Gains(NamedTuple):
    """Of each member over the first one, on the real system. Each array is (members,)."""

    mean: Array
    std: Array


def is_mispredicted(simulated: Array, results: Sequence[Result], scale: float) -> bool:
    """Whether most of the trials, and at least two, are far from their member's prediction."""
    spreads = np.maximum(simulated.std(axis=1), LEAST_MISS * scale)
    misses = sum(
        abs(value - simulated[member].mean()) > FAR_OFF * spreads[member]
        for member, _, value in results
    )
    return bool(misses > max(len(results) / 2, 1))


def gains(simulated: Array, results: Sequence[Result], verdict: str, scale: float) -> Gains:
    """`simulated` is the return of each member from each start, (members, starts)."""
    predicted, count = simulated.mean(axis=1), len(simulated)
    lead = predicted - predicted[0]
    doubt = DOUBT[verdict] * np.maximum(np.abs(lead), LEAST_GAIN[verdict] * scale)
    # The simulator's own means are of a few starts only.
    doubt = np.hypot(doubt, (simulated - simulated[0]).std(axis=1) / np.sqrt(simulated.shape[1]))
    differences = np.eye(count) - np.eye(count)[0]
    if not results:
        return Gains(lead, np.sqrt(differences**2 @ doubt**2))

    members, starts, values = map(np.array, zip(*results, strict=True))
    luck = np.atleast_2d(np.cov(simulated))[np.ix_(members, members)] * (starts[:, None] == starts)
    luck += (LEAST_LUCK * scale) ** 2 * np.eye(len(values))
    surprises = values - predicted[members]
    # Where the simulator misses the returns by more than luck explains, it is trusted less.
    unexplained = np.maximum(surprises**2 - 9 * np.diag(luck), 0).mean()
    errors = np.diag(doubt**2 + unexplained)
    covariance = errors[np.ix_(members, members)] + luck + doubt.max() ** 2 + unexplained
    weights = np.linalg.solve(covariance, errors[members]).T
    posterior = differences @ (errors - weights @ errors[members]) @ differences.T
    return Gains(lead + differences @ weights @ surprises, np.sqrt(np.diag(posterior).clip(0)))
