"""Noticing a lasting drop in a stream of returns: Page's CUSUM, on ranks."""

import bisect
import math
from collections.abc import Mapping
from typing import Any

from polyspan.settings import Weight, checked

MOST_KEPT = 200  # the baseline then stands still, so that slow wear cannot drag it along
LOWEST_RANK = 0.01  # caps what one episode can add, however bad it is
SKEW = 0.4  # after a drop, ranks are taken to have the density SKEW · rank^(SKEW − 1)


class DropDetector:
    """Ranks each return within a baseline, and sums the evidence that the ranks have sunk.

    While nothing changes, a rank is uniform on (0, 1) whatever the returns' scale and tails, and
    a sum of log-likelihood ratios takes at least `quiet` episodes on average to reach log(quiet).
    """

    def __init__(self, learning: int, quiet: int, margin: float) -> None:
        self.learning, self.threshold, self.margin = learning, math.log(quiet), margin
        self.baseline: list[float] = []  # sorted
        self.evidence = 0.0
        # The returns since the evidence left zero. They join the baseline if it returns there.
        self._suspects: list[float] = []

    @property
    def ready(self) -> bool:
        return len(self.baseline) >= self.learning

    def dropped(self, value: float) -> bool:
        """Take in one return, which is −∞ for a failure."""
        if self.ready:
            rank = max(self._rank(value + self.margin), LOWEST_RANK)
            self.evidence = max(0.0, self.evidence + math.log(SKEW * rank ** (SKEW - 1)))
        if len(self.baseline) < max(MOST_KEPT, self.learning):
            self._suspects.append(value)
            if not self.evidence:
                self.baseline, self._suspects = sorted(self.baseline + self._suspects), []
        return self.evidence >= self.threshold

    def to_record(self) -> dict[str, Any]:
        """The state as JSON, in which a failure is null."""
        lists = {"baseline": self.baseline, "suspects": self._suspects}
        stored = {name: [None if x == -math.inf else x for x in lists[name]] for name in lists}
        return {"evidence": self.evidence, **stored}

    def restore(self, record: Mapping[str, Any]) -> None:
        def returns(name: str) -> list[float]:
            stored = checked(name, record[name], tuple[float | None, ...])
            return [-math.inf if value is None else value for value in stored]

        self.baseline, self._suspects = sorted(returns("baseline")), returns("suspects")
        self.evidence = checked("evidence", record["evidence"], Weight)

    def _rank(self, value: float) -> float:
        """Ties count half, so a constant return ranks in the middle."""
        below = bisect.bisect_left(self.baseline, value)
        up_to = bisect.bisect_right(self.baseline, value)
        return (below + up_to + 1) / (2 * len(self.baseline) + 2)
