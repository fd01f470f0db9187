"""Noticing a rise in a simulator's prediction errors: a CUSUM on each episode's error."""

import math
from functools import partial
from statistics import fmean, variance

import numpy as np

from polyspan.adaptation.cusum import Cusum
from polyspan.arrays import Array

LEARNING = 5  # episodes in the baseline
GLITCHES = 0.02  # the share of an episode's steps whose errors are capped at the next largest
NEGLIGIBLE = 1e-3  # of the signals' spread; errors far below it count as equal
RISE = 4.0  # the typical size of a rise, in standard deviations of the baseline


class RiseDetector(Cusum):
    """Each episode gives one number: the logarithm of its root-mean-square error.

    While nothing changes, that number follows Student's t around the baseline. After a change it
    is taken to follow a half-Cauchy above it. Unlike ranks, these let one episode be decisive.
    """

    def __init__(self, quiet: int) -> None:
        super().__init__(LEARNING, quiet)

    def rose(self, errors: Array) -> bool:
        """Take in one episode's errors (steps,), with NaN for steps that have none."""
        if not (known := errors[np.isfinite(errors)]).size:
            return False
        capped = np.minimum(known, np.quantile(known, 1 - GLITCHES, method="higher"))
        value = math.log(np.square(capped).mean() + NEGLIGIBLE**2) / 2
        return self.add(value, partial(self._log_ratio, steps=len(known)))

    def _log_ratio(self, value: float, steps: int) -> float:
        """The log-likelihood ratio of `value`, for a rise in the errors against no change."""
        n = len(self.baseline)
        # White noise alone would give the second term, however steady the baseline has been.
        z = (value - fmean(self.baseline)) / math.sqrt(
            variance(self.baseline) * (1 + 1 / n) + 0.5 / steps
        )
        if z <= 0:
            return -math.inf
        risen = math.log(2 / (math.pi * RISE)) - math.log1p((z / RISE) ** 2)
        freedom = min(n - 1, 10)  # real errors have heavier tails than a normal distribution
        scale = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)
        scale -= math.log(freedom * math.pi) / 2
        return risen - (scale - (freedom + 1) / 2 * math.log1p(z**2 / freedom))
