"""Noticing a lasting drop in a stream of returns: a CUSUM on their ranks."""

import bisect
import math

from polyspan.adaptation.cusum import Cusum

LOWEST_RANK = 0.01  # caps what one episode can add, however bad it is
SKEW = 0.4  # after a drop, ranks are taken to have the density SKEW · rank^(SKEW − 1)


class DropDetector(Cusum):
    """Ranks each return within the baseline, and sums the evidence that the ranks have sunk.

    While nothing changes, a rank is uniform on (0, 1) whatever the returns' scale and tails.
    """

    def __init__(self, learning: int, quiet: int, margin: float) -> None:
        super().__init__(learning, quiet)
        self.margin = margin

    def dropped(self, value: float) -> bool:
        """Take in one return, which is −∞ for a failure."""
        return self.add(value, self._log_ratio)

    def _log_ratio(self, value: float) -> float:
        return math.log(SKEW * max(self._rank(value + self.margin), LOWEST_RANK) ** (SKEW - 1))

    def _rank(self, value: float) -> float:
        """Ties count half, so a constant return ranks in the middle."""
        below = bisect.bisect_left(self.baseline, value)
        up_to = bisect.bisect_right(self.baseline, value)
        return (below + up_to + 1) / (2 * len(self.baseline) + 2)
