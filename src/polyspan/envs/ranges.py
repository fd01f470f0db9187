"""A range of values: what is unknown about a system. Training varies it; calibrating fits it."""

from dataclasses import dataclass

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.settings import Checked


@dataclass(frozen=True)
class Range(Checked):
    """From `low` to `high`, both included: log-uniform if `low` is above zero, else uniform.

    With `whole`, every whole number in it is equally likely.
    """

    low: float
    high: float
    whole: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            raise InputError(f"a range is a low end and a higher one, not {self}")
        if self.whole and (self.low % 1 or self.high % 1):
            raise InputError(f"a range of whole numbers needs whole ends, not {self}")

    def at(self, shares: Array) -> Array:
        """The values at these `shares` of the way from `low` (0) to `high` (1)."""
        if self.whole:
            return np.minimum(np.floor(self.low + shares * (self.high - self.low + 1)), self.high)
        if self.low > 0:
            return self.low * (self.high / self.low) ** shares
        return self.low + (self.high - self.low) * shares

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"
