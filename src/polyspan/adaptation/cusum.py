"""Page's CUSUM, against a baseline that it learns while nothing changes."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from polyspan.settings import Weight, checked

MOST_KEPT = 200  # the baseline then stands still, so that slow wear cannot drag it along


class Cusum:
    """Sums log-likelihood ratios, for a change against none, and never lets the sum fall below 0.

    While nothing changes, it takes at least `quiet` values on average to reach log(quiet).
    """

    def __init__(self, learning: int, quiet: int) -> None:
        self.learning, self.quiet = learning, quiet
        self.baseline: list[float] = []
        self.evidence = 0.0
        # The values since the evidence left zero. They join the baseline if it returns there.
        self.suspects: list[float] = []

    @property
    def ready(self) -> bool:
        return len(self.baseline) >= self.learning

    def add(self, value: float, log_ratio: Callable[[float], float]) -> bool:
        """Take in one value, and say whether the evidence calls for an alarm."""
        if self.ready:
            self.evidence = max(0.0, self.evidence + log_ratio(value))
        if len(self.baseline) < max(MOST_KEPT, self.learning):
            self.suspects.append(value)
            if not self.evidence:
                self.baseline, self.suspects = sorted(self.baseline + self.suspects), []
        return self.evidence >= math.log(self.quiet)

    def to_record(self) -> dict[str, Any]:
        """The state as JSON, in which −∞ is null."""
        lists = {"baseline": self.baseline, "suspects": self.suspects}
        stored = {name: [None if x == -math.inf else x for x in lists[name]] for name in lists}
        return {"evidence": self.evidence, **stored}

    def restore(self, record: Mapping[str, Any]) -> None:
        def values(name: str) -> list[float]:
            stored = checked(name, record[name], tuple[float | None, ...])
            return [-math.inf if value is None else value for value in stored]

        self.baseline, self.suspects = sorted(values("baseline")), values("suspects")
        self.evidence = checked("evidence", record["evidence"], Weight)
