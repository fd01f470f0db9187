"""Our own method: one policy, and anchors that are grown from it. See `subspace/span.py`."""

from dataclasses import dataclass
from typing import Annotated

from polyspan.settings import Bounds, Fraction
from polyspan.training.methods.base import Anchors
from polyspan.training.methods.single import Single


@dataclass(frozen=True, kw_only=True)
class Span(Single):
    """One policy, trained exactly as `single` is, and anchors that are grown from it.

    Attributes:
        anchors: How many the subspace has: 3, if left out.
        share: The part of the budget that the new anchors get: 0.1 for one environment and 0.2
            for many systems, if left out.
        tempo: The share by which the two velocity anchors scale the velocities.
    """

    anchors: Anchors | None = None
    share: Annotated[float, Bounds(0, 0.95)] | None = None
    tempo: Fraction = 0.25
