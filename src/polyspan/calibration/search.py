"""Which parameters moved, which whole numbers fit, and a way past local minima."""

from collections.abc import Iterable, Iterator

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.least_squares import (
    Estimate,
    Linear,
    cost,
    descend,
    evaluate,
    is_exact,
    linearise,
)
from polyspan.calibration.problem import Problem
from polyspan.calibration.subsets import Quadratic

EVIDENCE = 16.0  # the fall in cost that frees a parameter: four standard errors, squared
GRID = np.array([-2.9, -1.9, -1, -0.45, -0.18, 0, 0.18, 0.45, 1, 1.9, 2.9])  # in coordinates
MOST_WHOLE_NUMBERS = 200


class ParameterSearch:
    """It remembers which whole numbers are still worth another try."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.rivals: dict[int, list[float]] = {}  # for each whole number, by its index
        self.alike: dict[int, list[float]] = {}  # those that fitted as well as the best

    def explore(self, problem: Problem, estimate: Estimate) -> Estimate:
        """Descend from starts all over the ranges, and keep the best."""
        unknowns = problem.unknowns
        if is_exact(problem, estimate.errors):
            return estimate
        if estimate.point.any() and not problem.predictor.workload.is_cheap:
            return descend(problem, estimate, 15)  # an earlier fit has done the exploring
        starts = (self._single_changes if unknowns.sparse else self._draws)(problem, estimate)
        found = []
        for start in starts:
            found.append(descend(problem, start, 6, rescale=False))
            if cost(problem, found[-1], estimate.scale) < 1e-4 * estimate.errors.size:
                break
        return descend(problem, _best(problem, estimate, found), 15)

    def improve(
        self, problem: Problem, estimate: Estimate, rounds: int = 7
    ) -> tuple[Estimate, Linear | None]:
        """Free more parameters and try other whole numbers, for as long as that pays.

        Each round may free twice as many as the last.
        Also returns the linearisation of all parameters at the result, if it came by one.
        """
        for round_ in range(rounds):
            estimate = self.whole_numbers(problem, estimate)
            if is_exact(problem, estimate.errors) or not problem.unknowns.sparse:
                break
            linear = linearise(problem, estimate, candidates(problem))
            model, penalty = Quadratic(problem, estimate, linear), _penalty(problem, linear)
            free = model.pruned(model.grown(estimate.free, 2 ** (round_ + 1), penalty), penalty)
            if not (free & ~estimate.free).any():
                return estimate, linear
            grown = descend(problem, estimate._replace(free=free | estimate.free), 10)
            before = cost(problem, estimate, estimate.scale)
            gain = before - cost(problem, grown, estimate.scale)
            if gain < penalty:
                return estimate, linear
            estimate = grown
            # Small gains come from noise or from what the simulator lacks, and would never end.
            if gain < (0.05 if problem.fits_starts else 0.1) * before:
                break
        return estimate, None

    def whole_numbers(self, problem: Problem, estimate: Estimate) -> Estimate:
        """Try other values for each whole number, with the free parameters fitted to each."""
        unknowns = problem.unknowns
        # A wrong delay is easily taken for a weak or reversed motor, so the gain may change too.
        gains = np.array([name.split("_")[0] == "gain" for name in unknowns.names])
        free = estimate.free | gains & unknowns.sparse
        for index in np.flatnonzero(unknowns.whole).tolist():
            if is_exact(problem, estimate.errors):
                break
            low, high = unknowns.low[index], unknowns.high[index]
            every = np.arange(low, high + 0.5, 1 + (high - low) // MOST_WHOLE_NUMBERS).tolist()
            others = [x for x in self.rivals.get(index, every) if x != estimate.point[index]]
            if not others:
                continue
            points = np.tile(estimate.point, (len(others), 1))
            points[:, index] = others
            tried = [estimate._replace(free=free), *_lowest(problem, estimate, points, free, 5)]
            tried = [descend(problem, each, 3, rescale=False) for each in tried]
            costs = np.array([cost(problem, each, estimate.scale) for each in tried])
            numbers = np.array([each.point[index] for each in tried])
            near = costs < costs.min() * (1.1 if problem.fits_starts else 1.3) + EVIDENCE
            self.rivals[index] = numbers[near].tolist()
            self.alike[index] = numbers[costs < costs.min() + 4].tolist() * problem.fits_starts
            margin = EVIDENCE / 2 * (unknowns.sparse and estimate.point[index] == 0)
            if costs.min() < costs[0] - margin:
                estimate = descend(problem, tried[costs.argmin()], 10)
        return estimate

    def _draws(self, problem: Problem, estimate: Estimate) -> Iterator[Estimate]:
        """The estimate itself, and then the best of many points from all over the ranges."""
        yield estimate
        unknowns = problem.unknowns
        draws = self.rng.uniform(unknowns.low, unknowns.high, (16 * len(unknowns), len(unknowns)))
        draws = np.where(unknowns.whole, estimate.point, draws)
        yield from _lowest(problem, estimate, draws, estimate.free, 2)

    def _single_changes(self, problem: Problem, estimate: Estimate) -> Iterator[Estimate]:
        """Promising parameters, each at its best value on a coarse grid.

        Those with the steepest slopes come first. Then come the task's broad factors, since a
        change of shape moves the contacts in a way that slopes do not show.
        """
        unknowns = problem.unknowns
        model = Quadratic(problem, estimate, linearise(problem, estimate, candidates(problem)))

        def on_grid(index: int) -> Estimate:
            points = np.tile(estimate.point, (len(GRID), 1))
            points[:, index] = GRID.clip(unknowns.low[index], unknowns.high[index])
            free = estimate.free | (np.arange(len(unknowns)) == index)
            return _lowest(problem, estimate, np.unique(points, axis=0), free, 1)[0]

        steepest = model.columns[np.argsort(-model.gains(estimate.free))[:4]].tolist()
        yield from map(on_grid, steepest)
        family = unknowns.source.physics_family
        broad = [i for i, name in enumerate(unknowns.names) if family and name in family.factors]
        others = [on_grid(index) for index in broad if index not in steepest]
        yield from sorted(others, key=lambda each: cost(problem, each, estimate.scale))[:3]


def simplest(problem: Problem, estimate: Estimate, linear: Linear) -> Estimate:
    """An estimate that fits as well with fewer parameters away from stock, if there is one."""
    model, penalty = Quadratic(problem, estimate, linear), _penalty(problem, linear)
    afresh = model.grown(np.zeros_like(estimate.free), estimate.free.sum(), penalty)
    options = [model.pruned(afresh, penalty), model.pruned(estimate.free, penalty)]
    options.append(estimate.free & (np.abs(estimate.point) > 1e-3))
    allowed = cost(problem, estimate, estimate.scale)
    for free in sorted(options, key=np.count_nonzero):
        saved = int(estimate.free.sum() - free.sum())
        if saved < 0 or (free == estimate.free).all():
            continue
        point = np.where(problem.unknowns.whole, estimate.point, model.best_point(free))
        start = evaluate(problem, point, free, estimate.starts)._replace(scale=estimate.scale)
        simpler = descend(problem, start, 6, rescale=False)
        if cost(problem, simpler, estimate.scale) < allowed + penalty * saved + 1:
            return descend(problem, simpler, 3)
    return estimate


def candidates(problem: Problem) -> Array:
    """The parameters that Gauss-Newton steps can move in this problem."""
    unknowns = problem.unknowns
    # A sensor's bias also shifts the start, so it needs the starts to be fitted.
    return np.flatnonzero(~unknowns.whole & (problem.fits_starts | ~unknowns.of_sensors))


def _penalty(problem: Problem, linear: Linear) -> float:
    """Where the simulator is wrong, any parameter helps a little, so it must help by a share."""
    share = 0.008 if problem.fits_starts else 0.02
    return max(EVIDENCE, share * float(np.square(linear.errors).sum()))


def _lowest(
    problem: Problem, estimate: Estimate, points: Array, free: Array, count: int
) -> list[Estimate]:
    """The estimates at those of `points` whose cost is lowest."""
    found = [
        estimate._replace(point=point, free=free, errors=errors)
        for point, errors in zip(points, problem.errors(points, estimate.starts), strict=True)
    ]
    return sorted(found, key=lambda each: cost(problem, each, estimate.scale))[:count]


def _best(problem: Problem, estimate: Estimate, others: Iterable[Estimate]) -> Estimate:
    """The first that is not clearly worse than any other, since the earlier ones are preferred."""
    best, lowest = estimate, cost(problem, estimate, estimate.scale)
    for other in others:
        if (found := cost(problem, other, estimate.scale)) < lowest - 1:
            best, lowest = other, found
    return best
