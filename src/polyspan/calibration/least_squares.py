"""Robust Gauss-Newton steps on the parameters and the start of every segment at once.

Noise in a recorded start state would bias a fit that trusted it, so each segment's start is an
unknown too. A start affects only its own segment, so it is eliminated from the normal equations
segment by segment (the Schur complement), and the work grows linearly with the data.
"""

from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.problem import WORST_ERROR, Problem

LONGEST_STEP = 1.5  # in coordinates, where 1 is a factor of e
DIFFERENCE = 2e-6  # in coordinates; across a wider one, a contact that jumps looks like a slope
SHARES_OF_A_START_STEP = np.array([1.0, 0.4, 0.0])


class Estimate(NamedTuple):
    point: Array  # (parameters,), in the coordinates of `Unknowns`
    free: Array  # (parameters,), true for those that the steps may move
    starts: Array  # (N, size)
    errors: Array  # (N, T + 1, sensors)
    scale: Array  # (sensors,), the size of an ordinary error, by which errors are weighed


class Linear(NamedTuple):
    """The weighted errors near an estimate, with the M readings of a segment in one axis."""

    columns: Array  # (P,), the parameters that were varied
    errors: Array  # (N, M)
    slopes: Array  # (N, M, P), of the errors, when each start moves to its new best
    start_slopes: Array  # (N, M, size)
    start_solver: Array  # (N, size, M), from errors to the change of start that causes them
    start_shifts: Array  # (N, size, P), the change of start that a parameter's change is like
    start_steps: Array  # (N, size), the Gauss-Newton step of each start by itself

    @property
    def information(self) -> Array:
        flat = self.slopes.reshape(self.errors.size, -1)
        return flat.T @ flat

    @property
    def gradient(self) -> Array:
        return np.einsum("nmp,nm->p", self.slopes, self.errors)

    def take(self, chosen: Array) -> "Linear":
        return Linear(self.columns, *(field[chosen] for field in self[1:]))

    def freedom(self, seen: Array) -> Array:
        """Each sensor's degrees of freedom: its readings, less what the starts absorb of them."""
        leverage = np.einsum("nmk,nkm->nm", self.start_slopes, self.start_solver)
        return (seen - leverage.reshape(seen.shape)).sum(axis=(0, 1)).clip(0)


def evaluate(problem: Problem, point: Array, free: Array, starts: Array) -> Estimate:
    errors = problem.errors(point[None], starts)[0]
    return Estimate(point, free, starts, errors, error_scale(problem, errors))


def error_scale(problem: Problem, errors: Array, freedom: Array | None = None) -> Array:
    """Each sensor's root-mean-square error, with only the largest twentieth cut down to size.

    A median would be zero once half of the steps were right, such as those with no contact, and
    the steps that tell most about the parameters would then be dropped as outliers.
    """
    squares = np.sort(errors.reshape(-1, errors.shape[-1]) ** 2, axis=0)
    counts = problem.seen.sum(axis=(0, 1))
    cut = counts // (2 if problem.relies_on_observer else 10 if problem.has_stuck_starts else 20)
    largest = squares[len(squares) - 1 - cut, np.arange(len(counts))]
    freedom = counts if freedom is None else np.maximum(freedom, 0.05 * counts)
    shares = np.sqrt(np.minimum(squares, largest).sum(axis=0) / np.maximum(freedom, 1e-9))
    shares /= problem.logs.spread
    # No sensor may outweigh the others without limit just because the starts can absorb its errors.
    least = 0.02 * np.median(shares[counts > 0]) * problem.fits_starts if counts.any() else 0
    return np.maximum(np.maximum(shares, least) * problem.logs.spread, problem.logs.resolution)


def losses(problem: Problem, errors: Array, scale: Array) -> Array:
    """A Cauchy loss for each segment: the sum of squares, except that outlying rows count less."""
    knee = _knee(problem)
    return knee * np.log1p(np.square(errors / scale).sum(axis=-1) / knee).sum(axis=-1)


def cost(problem: Problem, estimate: Estimate, scale: Array) -> float:
    prior = problem.unknowns.prior @ estimate.point**2
    each = losses(problem, estimate.errors, scale)
    return float((each * _trust(problem, each) * (2 - _trust(problem, each))).sum() + prior)


def is_exact(problem: Problem, errors: Array) -> bool:
    """Whether every row but the odd glitch is predicted to within the logs' resolution."""
    wrong = (np.abs(errors) > 10 * problem.logs.resolution).any(axis=-1)
    allowed = 0.5 if problem.relies_on_observer else 0.002
    return bool(wrong.sum() <= allowed * problem.seen.any(axis=-1).sum())


def start_slopes(problem: Problem, estimate: Estimate) -> Array:
    """How the errors (N, T + 1, sensors, size) change with the starts, in `start_units`."""
    units = problem.predictor.start_units
    if not (problem.fits_starts and len(units)):
        return np.zeros((*estimate.errors.shape, 0))
    step = _start_difference(problem, estimate)
    moved = estimate.starts + step * np.diag(units)[:, None]
    points = np.tile(estimate.point, (len(units), 1))
    return _slopes(problem, estimate, problem.errors(points, moved), np.full(len(units), step))


def linearise(
    problem: Problem, estimate: Estimate, columns: Array, by_start: Array | None = None
) -> Linear:
    """`by_start` is an earlier result of `start_slopes`, if that is still good enough."""
    point, scale, count = estimate.point, estimate.scale, len(estimate.errors)
    by_start = start_slopes(problem, estimate) if by_start is None else by_start
    by_parameter = np.zeros((*estimate.errors.shape, 0))
    if len(columns):
        beyond = point[columns] + DIFFERENCE > problem.unknowns.high[columns]
        steps = np.where(beyond, -DIFFERENCE, DIFFERENCE)
        points = point + steps[:, None] * np.eye(len(point))[columns]
        by_parameter = _slopes(problem, estimate, problem.errors(points, estimate.starts), steps)

    squares = np.square(estimate.errors / scale).sum(axis=-1, keepdims=True)
    weights = (1 + squares / _knee(problem)) ** -0.5 / scale
    errors = (weights * estimate.errors).reshape(count, -1)
    a = (weights[..., None] * by_parameter).reshape(*errors.shape, -1)
    b = (weights[..., None] * by_start).reshape(*errors.shape, -1)
    # The ridge holds still whatever part of a start no sensor can see.
    normal = b.mT @ b
    ridge = 1 + 1e-12 * np.trace(normal, axis1=1, axis2=2)[:, None, None]
    solver = np.linalg.solve(normal + ridge * np.eye(b.shape[2]), b.mT)
    shifts = solver @ a
    slopes, own = a - b @ shifts, -np.einsum("nkm,nm->nk", solver, errors)
    if problem.has_stuck_starts:
        trust = _trust(problem, losses(problem, estimate.errors, scale))[:, None]
        errors, slopes = errors * trust, _without_spikes(slopes) * trust[:, :, None]
    return Linear(columns, errors, slopes, b, solver, shifts, own)


def descend(problem: Problem, estimate: Estimate, steps: int, rescale: bool = True) -> Estimate:
    """Lower the cost by moving the free parameters and, if the problem fits them, the starts."""
    columns = np.flatnonzero(estimate.free)
    if not (len(columns) or problem.fits_starts):
        return estimate
    for _ in range(steps):
        if np.square(estimate.errors / problem.logs.resolution).mean() < 1e-3:
            break
        linear = linearise(problem, estimate, columns)
        start, before = estimate.point, cost(problem, estimate, estimate.scale)
        for damping in (0.0, 0.03, 1.0, 30.0):
            moved = _step(problem, estimate, linear, damping)
            gain = before - cost(problem, moved, estimate.scale)
            if gain > 0 or not len(columns):
                break
        if gain <= 0:
            break
        scale = error_scale(problem, moved.errors, linear.freedom(problem.seen))
        settled = not rescale or np.abs(np.log(scale / estimate.scale)).mean() < 0.05
        estimate = moved._replace(scale=scale) if rescale else moved
        # Stuck starts make the cost jump, so a small gain does not show that the parameters rest.
        shift = (estimate.point - start)[columns]
        settled &= not problem.has_stuck_starts or shift @ linear.information @ shift < 2 + len(
            shift
        )
        if settled and gain < problem.predictor.workload.tolerance * before:
            break
    return estimate


def _step(problem: Problem, estimate: Estimate, linear: Linear, damping: float) -> Estimate:
    unknowns, columns = problem.unknowns, linear.columns
    here, prior = estimate.point[columns], unknowns.prior[columns]
    gradient, information = linear.gradient + prior * here, linear.information
    information += np.diag(prior + (damping + 1e-12) * np.diag(information))
    low, high = unknowns.low[columns], unknowns.high[columns]
    inside = ~((here <= low) & (gradient > 0) | (here >= high) & (gradient < 0))
    change = np.zeros(len(columns))
    change[inside] = -np.linalg.solve(information[np.ix_(inside, inside)], gradient[inside])
    change *= LONGEST_STEP / np.abs(change).max(initial=LONGEST_STEP)
    point = estimate.point.copy()
    point[columns] = (here + change).clip(low, high)
    if not linear.start_solver.size:
        errors = problem.errors(point[None], estimate.starts)[0]
        return estimate._replace(point=point, errors=errors)

    # Contacts make some segments far from linear, so each takes the share of its step that is best.
    units = problem.predictor.start_units
    following = estimate.starts - units * (linear.start_shifts @ (point[columns] - here))
    own = units * linear.start_steps
    starts = following + SHARES_OF_A_START_STEP[:, None, None] * own
    errors = problem.errors(np.tile(point, (len(starts), 1)), starts)
    best = losses(problem, errors, estimate.scale).argmin(axis=0), np.arange(len(own))
    return estimate._replace(point=point, starts=starts[best], errors=errors[best])


def _trust(problem: Problem, each: Array) -> Array:
    """1 for a segment whose loss noise could explain, and falling for one whose start is stuck."""
    if not problem.has_stuck_starts:
        return np.ones(len(each))
    return np.minimum(problem.seen.sum(axis=(1, 2)) / each.clip(1e-300), 1)


def _without_spikes(slopes: Array) -> Array:
    """A segment at the edge of an impact can have a slope that outweighs all others, and holds
    for only a tiny change. So each parameter's steepest tenth is cut down to size."""
    sizes = np.sqrt(np.square(slopes).sum(axis=1))
    counts = (sizes > 1e-4 * sizes.max(axis=0)).sum(axis=0)
    largest = np.sort(sizes, axis=0)[len(sizes) - 1 - counts // 10, np.arange(len(counts))]
    return slopes * np.minimum(largest / sizes.clip(1e-300), 1)[:, None]


def _knee(problem: Problem) -> float:
    """The sum of squares at which a row has half its weight: about four times an ordinary one."""
    return 4.0 * problem.predictor.predicts.sum() + 8


def _start_difference(problem: Problem, estimate: Estimate) -> float:
    """The finite difference for starts. As wide as the errors, it smooths over contacts."""
    shares = (estimate.scale / problem.logs.spread)[problem.seen.any(axis=(0, 1))]
    return float(np.clip(0.5 * np.median(shares), 1e-5, problem.predictor.workload.smoothing))


def _slopes(problem: Problem, estimate: Estimate, moved: Array, steps: Array) -> Array:
    worst = WORST_ERROR * problem.logs.spread
    sound = (np.abs(moved) < worst) & (np.abs(estimate.errors) < worst)
    return np.moveaxis((moved - estimate.errors) * sound, 0, -1) / steps
