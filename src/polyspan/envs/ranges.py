"""A range of values: what is unknown about a system. Training varies it; calibrating fits it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.errors import InputError
from polyspan.redaction import is_range_table
from polyspan.settings import Checked, checked


@dataclass(frozen=True)
class Range(Checked):
    """An unknown number: `train` varies it, and `calibrate` fits it.

    It is drawn log-uniformly if `low` is above zero, and uniformly otherwise.

    Attributes:
        low: The lowest value.
        high: The highest value, which is included.
        whole: Take only whole numbers, each equally often.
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

    def at(self, shares: Array, xp: Namespace = np) -> Array:
        """The values at these `shares` of the way from `low` (0) to `high` (1)."""
        if self.whole:
            values = xp.floor(self.low + shares * (self.high - self.low + 1))
        elif self.low > 0:
            values = self.low * (self.high / self.low) ** shares
        else:
            values = self.low + (self.high - self.low) * shares
        return xp.minimum(values, self.high)

    @property
    def middle(self) -> float:
        """The median of the values that are drawn."""
        return self.number(self.at(0.5))

    def number(self, value: float) -> float:
        """`value` as a Python number: the nearest `int` if the range is `whole`."""
        return round(float(value)) if self.whole else float(value)

    def to_json(self) -> dict[str, Any]:
        ends = {"low": self.number(self.low), "high": self.number(self.high)}
        return ends | {"whole": True} if self.whole else ends

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


def middles(ranges: Mapping[str, Range]) -> dict[str, float]:
    return {name: each.middle for name, each in ranges.items()}


def checked_range(name: str, given: Range, hint: Any) -> Range:
    """A range whose ends fit the annotation `hint`. It is `whole` if that allows only integers."""
    low, high = (checked(f"each end of {name}", end, hint) for end in (given.low, given.high))
    return Range(low, high, given.whole or isinstance(low, int))


def read_ranges(value: Any) -> Any:
    """A value from a file, with a `Range` for each table `{low = , high = }` at any depth."""
    if is_range_table(value):
        return Range(**value)
    if isinstance(value, dict):
        return {key: read_ranges(item) for key, item in value.items()}
    return [read_ranges(item) for item in value] if isinstance(value, list) else value


def leaves(arguments: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values inside nested dicts, lists and tuples, under dotted names such as `motor.r`."""
    for key, value in arguments.items():
        if type(value) in (dict, list, tuple):
            items = value if isinstance(value, dict) else dict(enumerate(value))
            yield from leaves(items, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def with_leaves(arguments: Any, values: Mapping[str, Any], prefix: str = "") -> Any:
    """`arguments` with `values` in place of those `leaves`. Other parts stay the same objects."""

    def changed(key: object, value: Any) -> Any:
        name = f"{prefix}{key}"
        if name in values:
            return values[name]
        holds_one = any(each.startswith(f"{name}.") for each in values)
        nested = holds_one and type(value) in (dict, list, tuple)
        return with_leaves(value, values, f"{name}.") if nested else value

    if isinstance(arguments, Mapping):
        return {key: changed(key, value) for key, value in arguments.items()}
    return type(arguments)(changed(index, value) for index, value in enumerate(arguments))
