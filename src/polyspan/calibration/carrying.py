"""Taking a fit to other segments of the logs: held-out ones, more of them, or longer ones."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.least_squares import (
    Estimate,
    descend,
    error_scale,
    evaluate,
    is_exact,
    losses,
    start_slopes,
)
from polyspan.calibration.logs import Logs, LogSegments
from polyspan.calibration.problem import Problem

LONGEST = 400  # steps in a segment
MOST_GROWTH = 20


class Solved(NamedTuple):
    problem: Problem
    estimate: Estimate

    def take(self, chosen: Array) -> "Solved":
        starts, errors = self.estimate.starts[chosen], self.estimate.errors[chosen]
        return Solved(
            self.problem.take(chosen), self.estimate._replace(starts=starts, errors=errors)
        )


def first_guess(like: Solved, logs: Logs, segments: LogSegments) -> Solved:
    """The parameters of `like` on these segments. Starts are left to fit unless they are exact."""
    problem, (point, free, *_) = (
        Problem(like.problem.predictor, logs, segments, True),
        like.estimate,
    )
    estimate = evaluate(problem, point, free, problem.guess_starts(point))
    observed = like.problem.relies_on_observer
    exact = is_exact(problem, estimate.errors) or (
        observed and is_exact(like.problem, like.estimate.errors)
    )
    if exact and not (free & problem.unknowns.of_sensors).any():
        problem = replace(problem, fits_starts=False)
        estimate = estimate._replace(errors=estimate.errors * problem.seen)
        estimate = estimate._replace(scale=error_scale(problem, estimate.errors))
    return Solved(problem, estimate)


def carried_over(solved: Solved, logs: Logs, rows: Array) -> Solved:
    """The same parameters on the segments of `logs` at `rows`, with their starts fitted."""
    old, like = solved
    problem, new = first_guess(solved, logs, logs.segments(rows, old.segments.horizon))
    # Weights from an exact fit would make outliers of all that is not exact yet.
    rescale = logs is not old.logs or np.median(new.scale / like.scale) > 30
    new = new._replace(free=np.zeros_like(like.free), scale=new.scale if rescale else like.scale)
    new = rescued(problem, descend(problem, new, 8, rescale))
    return Solved(problem, new._replace(free=like.free))


def rescued(problem: Problem, estimate: Estimate) -> Estimate:
    """Fit the starts of the worst segments again, from whichever other segment's suits them."""
    each = losses(problem, estimate.errors, estimate.scale)
    stuck = np.flatnonzero(each > 4 * np.median(each) + 1)
    if not (len(stuck) and problem.fits_starts and problem.predictor.workload.is_cheap):
        return estimate
    part, others = problem.take(stuck), np.delete(estimate.starts, stuck, axis=0)
    others = others[:: 1 + len(others) // 64]
    starts = np.repeat(others[:, None], len(stuck), axis=1)
    errors = part.errors(np.tile(estimate.point, (len(others), 1)), starts)
    nearest = others[losses(part, errors, problem.logs.spread).argmin(axis=0)]
    again = descend(part, evaluate(part, estimate.point, np.zeros_like(estimate.free), nearest), 12)
    better = losses(part, again.errors, estimate.scale) < each[stuck]
    starts, errors = estimate.starts.copy(), estimate.errors.copy()
    starts[stuck[better]], errors[stuck[better]] = again.starts[better], again.errors[better]
    return estimate._replace(starts=starts, errors=errors)


def lengthened(solved: Solved) -> Solved:
    """The fit on ever longer segments, for as long as the simulator follows them as closely.

    Fewer starts then have to be fitted, which makes slow effects much more precise.
    """
    while solved.problem.fits_starts and solved.estimate.free.any():
        problem, estimate = solved
        logs, horizon = problem.logs, 3 * problem.segments.horizon + 2
        if horizon > min(LONGEST, 1.5 * np.median(logs.ends - logs.firsts)):
            break
        rows, known, _ = np.intersect1d(
            problem.segments.rows, logs.tiles(horizon, horizon + 1), return_indices=True
        )
        rows, known = (
            each[:: 1 + len(rows) * horizon // problem.seen[..., 0].size] for each in (rows, known)
        )
        if len(rows) * horizon < 0.6 * problem.seen[..., 0].size:
            break
        longer = replace(problem, segments=logs.segments(rows, horizon))
        start = evaluate(longer, estimate.point, estimate.free, estimate.starts[known])
        start, allowed = start._replace(scale=estimate.scale), 1.2 * _mean_square(solved)
        # A few segments show at little cost whether it is worth trying.
        some, first = Solved(longer, start).take(np.arange(0, len(rows), 1 + len(rows) // 16))
        first = descend(some, first._replace(free=np.zeros_like(first.free)), 3, rescale=False)
        if _mean_square(Solved(some, first)) > 1.5 * allowed or _is_chaotic(some, first):
            break
        result = Solved(longer, descend(longer, start, 8, rescale=False))
        if _mean_square(result) > allowed:
            break
        solved = result
    return solved


def _is_chaotic(problem: Problem, estimate: Estimate) -> bool:
    """Whether a change of start grows so much that the cost is too rugged to trust its minimum."""
    slopes = start_slopes(problem, estimate) / problem.logs.spread[:, None]
    sizes = np.sqrt(np.square(slopes).sum(axis=(2, 3)))
    return bool((sizes.max(axis=1) > MOST_GROWTH * sizes[:, :2].max(axis=1)).mean() > 0.25)


def _mean_square(solved: Solved) -> float:
    """Of the weighted errors, for each reading that the starts do not absorb."""
    problem, estimate = solved
    absorbed = min(estimate.starts.size, problem.seen.sum() // 2)
    return float(
        np.square(estimate.errors / estimate.scale).sum() / (problem.seen.sum() - absorbed)
    )


def joined(*parts: Solved) -> Solved:
    """One problem with the segments of several, all at the first one's parameters."""
    problem, estimate = parts[0]
    fields = zip(*(part.problem.segments for part in parts), strict=True)
    segments = LogSegments(*map(np.concatenate, fields))
    starts = np.concatenate([part.estimate.starts for part in parts])
    errors = np.concatenate([part.estimate.errors for part in parts])
    problem = Problem(
        problem.predictor, problem.logs, segments, any(p.problem.fits_starts for p in parts)
    )
    return Solved(problem, estimate._replace(starts=starts, errors=errors))
