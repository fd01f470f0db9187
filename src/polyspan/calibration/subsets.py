"""Choosing which parameters to free, on a quadratic model of the cost that needs no simulation."""

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.least_squares import Estimate, Linear
from polyspan.calibration.problem import Problem


class Quadratic:
    """The cost near an estimate, as x'Hx - 2b'x. A parameter that is not free is at 0, its stock.

    Arguments called `free` are masks over all parameters. Results are over `columns`.
    """

    def __init__(
        self, problem: Problem, estimate: Estimate, linear: Linear, ridge: float = 1e-10
    ) -> None:
        unknowns, self.columns = problem.unknowns, linear.columns
        information = linear.information
        self.b = information @ estimate.point[self.columns] - linear.gradient
        # Finite differences cannot show that two parameters act exactly alike; the ridge says so.
        self.h = information + np.diag(unknowns.prior[self.columns] + ridge * np.diag(information))
        self.low, self.high = unknowns.low[self.columns], unknowns.high[self.columns]
        # Of two that fit alike, the one that is listed first wins, and physics before faults.
        order = np.linspace(1, 0.999, len(self.columns))
        self.preference = order * np.where(unknowns.of_physics[self.columns], 1, 0.95)

    def solve(self, free: Array) -> tuple[Array, Array]:
        """Each parameter's best value and variance, if it and those that are `free` may move."""
        chosen = free[self.columns]
        covariance = np.linalg.inv(self.h[np.ix_(chosen, chosen)])
        best, coupling = covariance @ self.b[chosen], self.h[:, chosen]
        own = np.diag(self.h)
        left = np.maximum(own - np.sum(coupling @ covariance * coupling, axis=1), 1e-10 * own)
        values, variances = (self.b - coupling @ best) / left, 1 / left
        values[chosen], variances[chosen] = best, np.diag(covariance)
        return values, variances

    def gains(self, free: Array) -> Array:
        """How much lower the cost is with each parameter free than with it at stock."""
        values, variances = self.solve(free)
        allowed = values.clip(self.low, self.high)
        return allowed * (2 * values - allowed) / variances * self.preference

    def grown(self, free: Array, most: int, penalty: float) -> Array:
        free = free.copy()
        for _ in range(most):
            gains = np.where(free[self.columns], 0, self.gains(free))
            if gains.max(initial=0) < penalty:
                break
            free[self.columns[gains.argmax()]] = True
        return free

    def pruned(self, free: Array, penalty: float) -> Array:
        free = free.copy()
        while (gains := np.where(free[self.columns], self.gains(free), np.inf)).min(
            initial=np.inf
        ) < penalty:
            free[self.columns[gains.argmin()]] = False
        return free

    def best_point(self, free: Array) -> Array:
        point = np.zeros(len(free))
        point[self.columns] = self.solve(free)[0].clip(self.low, self.high)
        return point * free
