"""Observation and action spaces, and how their values become flat rows of numbers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError

LEAVES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")
CONTAINERS = ("Tuple", "Dict")
MAX_DEPTH = 32
FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Space:
    """A Gymnasium space of fixed size, described without Gymnasium.

    Make one with `Space.box` or `Space.discrete`.

    Attributes:
        kind: The name of Gymnasium's class, such as `Box`.
        low: The lowest value of each number in a flat value.
        high: The highest value of each.
        shape: The shape of a value.
        dtype: The name of its number type.
        keys: The keys of a `Dict` or a `Tuple`.
        parts: The spaces at those keys.
    """

    kind: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...] = ()
    dtype: str = ""
    keys: tuple[str | int, ...] = ()
    parts: tuple["Space", ...] = ()

    @classmethod
    def leaf(cls, kind: str, low: Any, high: Any, dtype: Any) -> Self:
        low, high = np.broadcast_arrays(np.asarray(low, float), np.asarray(high, float))
        bounds = tuple(low.ravel().tolist()), tuple(high.ravel().tolist())
        return cls(kind, *bounds, low.shape, np.dtype(dtype).name)

    @classmethod
    def box(cls, low: Any, high: Any, dtype: Any = np.float32) -> Self:
        """A `Box` between the arrays `low` and `high`."""
        return cls.leaf("Box", np.asarray(low, dtype), np.asarray(high, dtype), dtype)

    @classmethod
    def discrete(cls, count: int) -> Self:
        """A choice among the numbers 0 to `count` - 1."""
        return cls.leaf("Discrete", 0, count - 1, np.int64)

    @classmethod
    def container(cls, kind: str, parts: Mapping[Any, "Space"]) -> Self:
        low = tuple(bound for part in parts.values() for bound in part.low)
        high = tuple(bound for part in parts.values() for bound in part.high)
        return cls(kind, low, high, keys=tuple(parts), parts=tuple(parts.values()))

    @property
    def width(self) -> int:
        """How many numbers a flat value has."""
        return len(self.low)

    @cached_property
    def leaves(self) -> tuple["Space", ...]:
        if self.kind in LEAVES:
            return (self,)
        return tuple(leaf for part in self.parts for leaf in part.leaves)

    @cached_property
    def continuous(self) -> Array:
        """Which numbers of a flat value are continuous; the others are discrete."""
        widths = [leaf.width for leaf in self.leaves]
        return np.repeat([leaf.kind == "Box" for leaf in self.leaves], widths)

    @cached_property
    def bounds(self) -> Array:
        """`low` and `high` as columns."""
        return np.array([self.low, self.high])[:, :, None]

    @cached_property
    def nearest_zero(self) -> Array:
        """A column that is sure to lie in the space."""
        return np.zeros((self.width, 1)).clip(*self.bounds)

    def clip(self, columns: Array) -> Array:
        """Flat values (width, count), moved inside the bounds."""
        return np.minimum(np.maximum(columns, self.bounds[0]), self.bounds[1])

    def flatten(self, value: Any) -> Array:
        """One value as a vector, perhaps a view of it. Stray axes of length one are let through."""
        if self.kind in CONTAINERS:
            parts = [part.flatten(item) for part, item in self._paired(value)]
            return np.concatenate(parts, dtype=np.float64)
        array = self._numbers(value)
        if array.shape != self.shape and array.squeeze().shape != _squeezed(self.shape):
            raise InputError(f"expected the shape {self.shape} of {self}, not {array.shape}")
        return array.ravel()

    def columns(self, value: Any) -> tuple[Array, bool]:
        """One value or a batch as a matrix (width, samples), and whether it was a batch."""
        if self.kind in CONTAINERS:
            found = [part.columns(item) for part, item in self._paired(value)]
            if len({(matrix.shape[1], batched) for matrix, batched in found}) > 1:
                raise InputError(f"the parts of a value of {self} differ in their batch size")
            return np.concatenate([matrix for matrix, _ in found]), found[0][1]
        array = self._numbers(value).astype(np.float64)
        if array.shape == self.shape:
            return array.reshape(-1, 1), False
        if array.ndim and array.shape[1:] == self.shape:
            return array.reshape(len(array), self.width).T, True
        raise InputError(f"expected the shape {self.shape} or a batch of it, not {array.shape}")

    def unflatten(self, columns: Array) -> Any:
        """A matrix (width, samples) as a batch, laid out as a vector environment takes it."""
        if self.kind in LEAVES:
            if self.kind == "Box" and self.dtype.endswith("int64"):
                # As a float, the largest such integer rounds up, and would overflow.
                columns = np.minimum(columns, np.nextafter(float(np.iinfo(self.dtype).max), 0))
            if not self.dtype.startswith("float"):
                columns = np.rint(columns)
            return columns.T.astype(self.dtype, order="C").reshape(columns.shape[1], *self.shape)
        pieces = np.split(columns, np.cumsum([part.width for part in self.parts])[:-1])
        return self._joined([p.unflatten(c) for p, c in zip(self.parts, pieces, strict=True)])

    def items(self, batch: Any) -> list[Any]:
        """The values of a batch, one by one."""
        if self.kind in CONTAINERS:
            parts = (part.items(item) for part, item in self._paired(batch))
            return [self._joined(list(values)) for values in zip(*parts, strict=True)]
        if self.shape or self.kind == "Discrete":
            return list(batch)
        return [np.asarray(value) for value in batch]  # a Box holds arrays, even with no axes

    def matches(self, other: "Space", *, bounds: bool = True, any_order: bool = False) -> bool:
        """Whether both spaces hold the same values, whatever their floating-point precision.

        Without `bounds`, those of a `Box` may differ. With `any_order`, the order of keys may.
        """
        other = other.ordered_like(self) if any_order else other
        if (self.kind, self.shape, self.keys) != (other.kind, other.shape, other.keys):
            return False
        if self.kind in CONTAINERS:
            pairs = zip(self.parts, other.parts, strict=True)
            return all(ours.matches(theirs, bounds=bounds) for ours, theirs in pairs)
        if self.kind != "Box":
            return (self.low, self.high) == (other.low, other.high)
        tolerance = 1e-3 if "float16" in (self.dtype, other.dtype) else 1e-6
        # The largest float32, the largest float64 and infinity all spell "no bound".
        ours, theirs = (each.bounds.clip(-FLOAT32_MAX, FLOAT32_MAX) for each in (self, other))
        return not bounds or np.allclose(ours, theirs, rtol=tolerance, atol=0)

    def ordered_like(self, other: "Space") -> "Space":
        """This space with its keys in the order of `other`'s, wherever both have the same keys."""
        if self.kind in LEAVES or self.kind != other.kind or set(self.keys) != set(other.keys):
            return self
        ours, theirs = (dict(zip(each.keys, each.parts, strict=True)) for each in (self, other))
        return self.container(self.kind, {k: ours[k].ordered_like(v) for k, v in theirs.items()})

    def rows_for(self, reordered: "Space") -> Array:
        """The indices that turn a flat value of this space into one of `reordered`."""
        if self.kind in LEAVES:
            return np.arange(self.width)
        starts = np.cumsum([0, *(part.width for part in self.parts)])
        places = [self.keys.index(key) for key in reordered.keys]
        pairs = zip(places, reordered.parts, strict=True)
        return np.concatenate([starts[i] + self.parts[i].rows_for(part) for i, part in pairs])

    def to_json(self) -> dict[str, Any]:
        if self.kind in CONTAINERS:
            parts = [part.to_json() for part in self.parts]
            return {"kind": self.kind, "keys": self.keys, "parts": parts}
        # JSON has no infinity, so an open bound is stored as the text "inf" or "-inf".
        low, high = ([b if math.isfinite(b) else str(b) for b in s] for s in (self.low, self.high))
        return dict(kind=self.kind, shape=self.shape, dtype=self.dtype, low=low, high=high)

    @classmethod
    def from_json(cls, record: Mapping[str, Any], depth: int = 0) -> Self:
        if depth > MAX_DEPTH:  # each level holds a copy of all the bounds below it
            raise ValueError(f"a space is nested more than {MAX_DEPTH} deep")
        if record["kind"] in CONTAINERS:
            parts = (cls.from_json(part, depth + 1) for part in record["parts"])
            return cls.container(record["kind"], dict(zip(record["keys"], parts, strict=True)))
        if record["kind"] not in LEAVES or np.dtype(record["dtype"]).kind not in "fiub":
            raise ValueError(f"unknown space {record['kind']} of {record['dtype']}")
        low, high = (np.array(record[k], float).reshape(record["shape"]) for k in ("low", "high"))
        countable = record["kind"] == "Box" or (np.abs([low, high]) <= 2.0**64).all()
        if not (countable and (low <= high).all()):
            raise ValueError(f"a {record['kind']} space has impossible bounds")
        return cls.leaf(record["kind"], low, high, record["dtype"])

    def __str__(self) -> str:
        if self.kind in CONTAINERS:
            parts = (f"{key!r}: {part}" for key, part in zip(self.keys, self.parts, strict=True))
            return f"{self.kind}({', '.join(parts)})"
        return f"{self.kind}({_brief(self.low)} to {_brief(self.high)}, {self.shape}, {self.dtype})"

    def _numbers(self, value: Any) -> Array:
        try:
            array = np.asarray(value)
            if array.dtype.kind in "fiub":
                return array
            if array.dtype.kind == "O" and value is not None:
                return array.astype(np.float64)
        except (TypeError, ValueError):
            pass
        raise InputError(f"expected numbers for {self}, not {value!r:.80}")

    def _paired(self, value: Any) -> list[tuple["Space", Any]]:
        try:
            if self.kind == "Dict" or len(value) == len(self.parts):
                return [(part, value[k]) for k, part in zip(self.keys, self.parts, strict=True)]
        except (KeyError, IndexError, TypeError):
            pass
        raise InputError(f"expected a value with the parts {self.keys}, not {value!r:.80}")

    def _joined(self, values: list[Any]) -> Any:
        return dict(zip(self.keys, values, strict=True)) if self.kind == "Dict" else tuple(values)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _brief(bounds: tuple[float, ...]) -> str:
    if len(set(bounds)) == 1:
        return f"{bounds[0]:g}"
    return f"[{' '.join(f'{b:g}' for b in bounds[:12])}{' ...' if len(bounds) > 12 else ''}]"
