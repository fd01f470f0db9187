"""Intervals, and which parameters the logs leave open."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from polyspan.arrays import Array
from polyspan.calibration.carrying import Solved
from polyspan.calibration.fitting import Solution
from polyspan.calibration.least_squares import Linear, cost, linearise
from polyspan.calibration.logs import RESOLUTION
from polyspan.calibration.subsets import Quadratic
from polyspan.envs.excitation import with_white_noise

UNDETERMINED = 0.5  # the half-width of an interval, in coordinates: a factor of 1.65
IMPRECISE = 0.15
CLUSTER_ROWS = 20  # errors this far apart are taken to be independent


class Uncertainty(NamedTuple):
    """Each is (parameters,), in coordinates or as a mask."""

    low: Array  # the ends of the 95% intervals
    high: Array
    alone: Array  # the half-width that an interval would have if all the others were known
    undetermined: Array
    needs_excitation: Array
    twins: dict[int, int]  # a parameter at stock, and one that moved which it could stand in for


def uncertainty(
    fit: Solution, final: Solved, linear: Linear, bias: Array, rng: np.random.Generator
) -> Uncertainty:
    """`linear` has the free parameters of `final`. Each other one is judged as if it alone were
    freed beside those. `bias` is the size of any error that the predictor itself causes."""
    unknowns, point, free = final.problem.unknowns, final.estimate.point, final.estimate.free
    centre, half, alone = point.copy(), np.zeros(len(point)), np.zeros(len(point))
    model = Quadratic(*fit.searched, fit.linear)
    values, variances = model.solve(free)
    columns = model.columns
    centre[columns], half[columns] = values, 1.96 * np.sqrt(variances)
    alone[columns] = 1.96 / np.sqrt(np.diag(model.h))
    # An interval that only the ridge keeps finite belongs to a mix of parameters with no effect.
    twin = np.zeros(len(point), bool)
    twin[columns] = variances > 2 * Quadratic(*fit.searched, fit.linear, 1e-9).solve(free)[1]
    centre[free], half[free] = point[free], np.hypot(_half_widths(final, linear), 2 * bias[free])
    half[free] = np.hypot(half[free], RESOLUTION)  # the fit stops when it is about this close
    half[twin] = np.inf
    low = np.minimum(centre - half, point).clip(unknowns.low, unknowns.high)
    high = np.maximum(centre + half, point).clip(unknowns.low, unknowns.high)
    for index in np.flatnonzero(unknowns.whole).tolist():
        alike = [*_fit_alike(fit.searched, index), *fit.alike.get(index, ())]
        low[index], high[index] = min(alike), max(alike)

    span = np.minimum((unknowns.high - unknowns.low) / 2, 1)
    undetermined = np.where(unknowns.whole, high > low, half > UNDETERMINED * span)
    imprecise = (half > IMPRECISE * span) & ~unknowns.whole
    twins = _twins(model, free)
    needs = _helped_by_excitation(fit, imprecise & ~unknowns.of_sensors, variances, rng)
    return Uncertainty(low, high, alone, undetermined, needs, twins)


def _twins(model: Quadratic, free: Array) -> dict[int, int]:
    twins: dict[int, int] = {}
    for index in np.flatnonzero(free) if not free[model.columns].all() else ():
        others = free & (np.arange(len(free)) != index)
        gains = model.gains(others) / model.preference
        own = gains[model.columns == index][0]
        alike = (gains > (1 - 1e-6) * own - 6) & ~free[model.columns] & (own > 16)
        twins |= dict.fromkeys(model.columns[alike][:3].tolist(), int(index))
    return twins


def _half_widths(final: Solved, linear: Linear) -> Array:
    """From the larger of the textbook variance and the sandwich one, which does not assume that
    the errors are independent or of one size."""
    problem, count = final.problem, len(linear.columns)
    information = linear.information
    ridge = problem.unknowns.prior[linear.columns] + 1e-10 * np.diag(information)
    inverse = np.linalg.inv(information + np.diag(ridge))
    scores = (linear.slopes * linear.errors[:, :, None]).reshape(*problem.seen.shape, count)
    blocks = np.arange(0, max(problem.seen.shape[1] - CLUSTER_ROWS // 2, 1), CLUSTER_ROWS)
    scores = np.add.reduceat(scores.sum(axis=2), blocks, axis=1)
    scores = scores.reshape(len(scores) * len(blocks), count)
    freedom = max(len(scores) - count, 2)
    sandwich = np.square(scores @ inverse).sum(axis=0) * len(scores) / freedom
    textbook = 1.96 * np.sqrt(np.diag(inverse))
    return np.maximum(textbook, stdtrit(freedom, 0.975) * np.sqrt(sandwich))


def _fit_alike(solved: Solved, index: int) -> Array:
    """The whole numbers near the fitted one that fit as well with nothing else changed."""
    problem, estimate = solved
    numbers = estimate.point[index] + np.arange(-5, 6)
    unknowns = problem.unknowns
    numbers = numbers[(unknowns.low[index] <= numbers) & (numbers <= unknowns.high[index])]
    points = np.tile(estimate.point, (len(numbers), 1))
    points[:, index] = numbers
    every = problem.errors(points, estimate.starts)
    costs = np.array([cost(problem, estimate._replace(errors=e), estimate.scale) for e in every])
    return numbers[costs <= costs[numbers == estimate.point[index]] + 4]


def _helped_by_excitation(
    fit: Solution, imprecise: Array, variances: Array, rng: np.random.Generator
) -> Array:
    """Which intervals would be much narrower had the same segments had noisy actions."""
    if not imprecise.any():
        return imprecise
    problem, estimate = fit.searched
    actions = with_white_noise(problem.segments.actions, problem.predictor.actuators, 0.3, rng)
    segments = problem.segments._replace(actions=actions)
    predicted = replace(problem, segments=segments).predict(estimate.point[None], estimate.starts)
    readings = np.where(problem.seen, predicted.observations[0], np.nan)
    problem = replace(problem, segments=segments._replace(observations=readings))
    estimate = estimate._replace(errors=np.zeros_like(estimate.errors))
    linear = linearise(problem, estimate, np.flatnonzero(imprecise | estimate.free))
    before, after = np.ones(len(imprecise)), np.ones(len(imprecise))
    before[fit.linear.columns] = variances
    after[linear.columns] = Quadratic(problem, estimate, linear).solve(estimate.free)[1]
    return imprecise & (after < 0.4 * before)
