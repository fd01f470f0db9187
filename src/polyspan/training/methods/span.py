"""Our own method: one policy, and anchors that are grown from it. See `subspace/span.py`."""

from dataclasses import dataclass
from typing import Annotated

from polyspan.settings import Bounds, Fraction
from polyspan.training.methods.base import Anchors
from polyspan.training.methods.single import Single


@dataclass(frozen=True, kw_only=True)
class Span(Single):
    """The training loop sees `single`, once for the first policy and once for each new anchor."""

    anchors: Anchors | None = None  # by default 3 for one environment, and 5 for many systems
    # The share of the budget for the new anchors: by default 0.1, and 0.5 for many systems.
    share: Annotated[float, Bounds(0, 0.95)] | None = None
    tempo: Fraction = 0.25  # by how much the two velocity anchors scale the velocities
