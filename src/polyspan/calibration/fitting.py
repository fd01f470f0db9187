"""The stages of a fit: rough with the recorded states, then with the states fitted too."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.carrying import Solved, first_guess, rescued
from polyspan.calibration.least_squares import (
    Estimate,
    Linear,
    cost,
    descend,
    evaluate,
    is_exact,
    linearise,
    losses,
)
from polyspan.calibration.logs import Logs, spaced
from polyspan.calibration.problem import Predictor, Problem
from polyspan.calibration.search import EVIDENCE, ParameterSearch, candidates, simplest
from polyspan.errors import TooFewSteps

HELD_OUT = 4  # one segment in this many
FEWEST_SEGMENTS = 4
FEW = 12  # physical parameters, which can then all be fitted at once for each delay

Report = Callable[[float, str], None]  # the share of the work that is done, and what comes next


class Split(NamedTuple):
    """The logs as segments that share no row, so that their noise is independent."""

    horizon: int
    fitted: Array  # the first rows of the segments that are fitted
    held_out: Array  # and of those on which the fit is then tested


class Solution(NamedTuple):
    searched: Solved
    linear: Linear  # of every parameter, in `searched`
    alike: dict[int, list[float]]  # for each whole number, the values that fit about as well
    segments: Solved  # the same parameters on segments, if `searched` has single steps


def split(predictor: Predictor, logs: Logs) -> Split:
    """Segments are long enough for the signals to move by most of their spread."""
    horizon, longest = predictor.workload.horizons
    width = predictor.sensors.width
    moving = np.flatnonzero(logs.moves[:width] & predictor.predicts)
    longest = min(longest, len(logs) // 16, np.median(logs.ends - logs.firsts))
    while len(moving) and horizon < longest:
        if np.median((logs.movement(horizon) / logs.spread)[moving]) > 0.8:
            break
        horizon = int(min(horizon * 1.5 + 0.5, longest))
    while len(rows := logs.tiles(horizon, horizon + 1)) < FEWEST_SEGMENTS and horizon > 1:
        horizon -= 1
    if len(rows) < FEWEST_SEGMENTS:
        steps = sum(each.transitions for each in logs.recordings)
        raise TooFewSteps(
            f"the logs hold {steps} whole steps, too few to fit and test; record more"
        )
    held = np.arange(len(rows)) % HELD_OUT == HELD_OUT - 2
    return Split(horizon, rows[~held], rows[held])


def fit(
    predictor: Predictor,
    logs: Logs,
    parts: Split,
    origin: Array,
    rng: np.random.Generator,
    report: Report,
) -> Solution:
    """Search on the fitted part of the logs, from `origin`."""
    unknowns, search = predictor.unknowns, ParameterSearch(rng)
    free = ~unknowns.whole & ((origin != 0) | (not unknowns.sparse))
    report(0.0, "fitting single steps")
    rows = (parts.fitted[:, None] + np.arange(parts.horizon)).ravel()
    steps, rough = fit_single_steps(predictor, logs, rows, origin, free, search)

    report(0.3, "fitting segments")
    rows = spaced(parts.fitted, max(predictor.workload.search // parts.horizon, 12), rng)
    problem, estimate = first_guess(Solved(steps, rough), logs, logs.segments(rows, parts.horizon))
    if not problem.fits_starts and is_exact(steps, rough.errors):
        found = _searched(steps, rough, search)
        return found._replace(segments=first_guess(found.searched, logs, problem.segments))
    starts = [estimate]
    if problem.fits_starts and (rough.point != origin).any():
        # Noise, a bias or hidden state may have led the rough fit astray.
        other = evaluate(problem, origin, free, problem.guess_starts(origin))
        if cost(problem, other, estimate.scale) < cost(problem, estimate, estimate.scale):
            starts = [other]
        elif predictor.workload.is_cheap:
            starts.append(other)
    if problem.fits_starts and predictor.workload.is_cheap and unknowns.of_physics.sum() <= FEW:
        starts.append(_with_all_free(problem))
    report(0.5, "choosing parameters")
    fits = [_searched(problem, start, deepcopy(search)) for start in starts]
    scale = np.min([each.searched.estimate.scale for each in fits], axis=0)
    estimates = [each.searched.estimate for each in fits]
    costs = [cost(problem, each, scale) + EVIDENCE * each.free.sum() for each in estimates]
    return fits[int(np.argmin(costs))]


def _with_all_free(problem: Problem) -> Estimate:
    """The best of the fits of all physical parameters at each delay.

    A longer delay can stand in for a longer lag, and freeing one parameter at a time misses that.
    """
    unknowns, found = problem.unknowns, []
    free = ~unknowns.whole & (unknowns.of_physics | (not unknowns.sparse))
    points = np.zeros((1, len(unknowns)))
    for index in np.flatnonzero(unknowns.whole)[:1]:
        numbers = np.unique(np.linspace(unknowns.low[index], unknowns.high[index], 6).round())
        points = np.outer(numbers, np.arange(len(unknowns)) == index)
    for point in points:
        found.append(
            descend(problem, evaluate(problem, point, free, problem.guess_starts(point)), 12)
        )
    scale = np.min([each.scale for each in found], axis=0)
    return min(found, key=lambda each: cost(problem, each, scale))


def may_be_delayed(solved: Solved, rng: np.random.Generator) -> bool:
    """False if a second fit would be slow, and earlier actions predict the steps much worse."""
    predictor, logs = solved.problem.predictor, solved.problem.logs
    if not predictor.workload.failures:
        return True
    problem = single_steps(predictor, logs, logs.tiles(1, 1), predictor.workload.rough, rng)
    stock = np.zeros(len(predictor.unknowns))
    starts, sizes = problem.guess_starts(stock), []
    for steps in range(6):
        earlier = problem.segments._replace(
            actions=np.roll(problem.segments.actions, steps, axis=1)
        )
        scale = evaluate(replace(problem, segments=earlier), stock, stock > 0, starts).scale
        sizes.append(np.log(scale).mean())
    return bool(min(sizes[1:]) < sizes[0] + 0.1)


def _searched(problem: Problem, estimate: Estimate, search: ParameterSearch) -> Solution:
    rounds = 7 if problem.predictor.workload.is_cheap else 3
    estimate = rescued(problem, descend(problem, estimate, 10))
    estimate, linear = search.improve(problem, estimate, rounds)
    varied = np.flatnonzero(~problem.unknowns.whole)
    linear = linear or linearise(problem, estimate, varied)
    if problem.unknowns.sparse and (simpler := simplest(problem, estimate, linear)) is not estimate:
        estimate, linear = simpler, linearise(problem, simpler, varied)
    return Solution(Solved(problem, estimate), linear, search.alike, Solved(problem, estimate))


def fit_single_steps(
    predictor: Predictor,
    logs: Logs,
    rows: Array,
    point: Array,
    free: Array,
    search: ParameterSearch,
    rounds: int = 7,
) -> Solved:
    """Fit the step from each of `rows`. That is quick, has few local minima, and is exact on
    clean logs. Noise biases it."""
    problem = single_steps(predictor, logs, rows, 8 * predictor.workload.rough, search.rng)
    whole = evaluate(problem, point, free, problem.guess_starts(point))
    chosen = spaced(np.arange(len(whole.starts)), predictor.workload.rough, search.rng)
    part = problem.take(chosen)
    moves = np.isin(np.arange(len(free)), candidates(problem))
    estimate = evaluate(part, point, free & moves, whole.starts[chosen])
    estimate = _settled(part, search.explore(part, _settled(part, estimate, 0)), 4)
    for _ in range(3):
        improved = search.improve(part, estimate, rounds)[0]
        estimate = _settled(part, improved, 4) if improved is not estimate else estimate
        has_more = len(chosen) < len(whole.starts) and not logs.dead.any()
        if not (has_more and is_exact(part, estimate.errors)):
            break
        whole = evaluate(problem, estimate.point, estimate.free, whole.starts)
        if is_exact(problem, whole.errors):
            break
        # A parameter may show only in rare steps, such as those at a joint's limit.
        worst = np.argsort(-losses(problem, whole.errors, whole.scale))[: len(chosen) // 8]
        chosen = np.union1d(chosen, worst)
        part = problem.take(chosen)
        estimate = evaluate(part, estimate.point, estimate.free, whole.starts[chosen])
    return Solved(part, estimate._replace(free=estimate.free | free))


def _settled(problem: Problem, estimate: Estimate, steps: int) -> Estimate:
    """What a dead sensor would read depends on the parameters, so the two are found in turn."""
    for _ in range(12 if problem.relies_on_observer else 0):
        starts = problem.guess_starts(estimate.point)
        fresh = descend(problem, evaluate(problem, estimate.point, estimate.free, starts), steps)
        gain = np.log(estimate.scale / fresh.scale)[problem.seen.any(axis=(0, 1))].mean()
        estimate = fresh
        if gain < 0.05:
            break
    return estimate


def single_steps(
    predictor: Predictor, logs: Logs, rows: Array, most: int, rng: np.random.Generator
) -> Problem:
    """The steps from some of `rows`, if possible from those in which every reading is sound."""
    rows = spaced(np.intersect1d(rows, logs.tiles(1, 1)), 10 * most, rng)
    width = predictor.sensors.width
    unsound = (logs.lost[rows] | logs.saturated[rows])[:, :width] & predictor.from_start
    early = rows - logs.firsts[logs.recording_of(rows)] < predictor.memory
    sound = rows[~(unsound.any(axis=1) | early)]
    rows = sound if len(sound) >= min(32, len(rows) / 2) else spaced(rows, most // 8, rng)
    return Problem(predictor, logs, logs.segments(spaced(rows, most, rng), 1), fits_starts=False)
