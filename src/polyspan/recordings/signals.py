"""Observations or actions, in whatever form they were kept, as a matrix with named columns.

A signal is one number of a flat observation or action. Its name is its position, after the keys
that lead to it in a `Dict` or a `Tuple`: `0`, `1`, or `arm.0`, `arm.1`, `grip`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.spaces import Space

Names = tuple[str, ...]


def signal_names(space: Space) -> Names:
    if not space.parts:
        return positions(space.width)
    return _joined(zip(space.keys, map(signal_names, space.parts), strict=True))


def positions(width: int) -> Names:
    return tuple(map(str, range(width)))


def listed(names: Sequence[str], most: int = 24) -> str:
    return ", ".join([f"{name:.40}" for name in names[:most]] + ["..."] * (len(names) > most))


def check_width(source: object, what: str, names: Sequence[str], space: Space) -> None:
    if len(names) != space.width:
        raise InputError(
            f"{source} has {what} of width {len(names)} ({listed(names)}), "
            f"but the environment's have width {space.width}: {space}"
        )


def as_rows(values: Any, what: str) -> tuple[Array, Names]:
    """A new matrix (steps, width) from one value for each step, and the names of its columns."""
    if isinstance(values, Mapping):  # a whole series under each key
        return _side_by_side(values, what)
    if isinstance(values, list | tuple) and values:
        if all(isinstance(value, Mapping) for value in values):
            if any(value.keys() != values[0].keys() for value in values):
                raise InputError(f"the {what} do not have the same keys at every step")
            return _side_by_side({key: [v[key] for v in values] for key in values[0]}, what)
        if all(isinstance(value, tuple) and len(value) == len(values[0]) for value in values):
            return _side_by_side(dict(enumerate(map(list, zip(*values, strict=True)))), what)
    try:
        array = np.asarray(values)
        if array.ndim == 0 or array.dtype.kind not in "fiubO":
            raise TypeError
        rows = array.astype(np.float64).reshape(len(array), np.prod(array.shape[1:], dtype=int))
    except (TypeError, ValueError):
        raise InputError(
            f"the {what} must be numbers, with a row of the same length for each step, "
            f"not {values!r:.80}"
        ) from None
    return rows, tuple(map(str, getattr(values, "columns", ()))) or positions(rows.shape[1])


def _side_by_side(series: Mapping[Any, Any], what: str) -> tuple[Array, Names]:
    parts = {key: as_rows(values, f"{what} under {key!r}") for key, values in series.items()}
    lengths = {key: len(rows) for key, (rows, _) in parts.items()}
    if len(set(lengths.values())) != 1:
        raise InputError(f"the parts of the {what} must have one length, not {lengths}")
    names = _joined((key, names) for key, (_, names) in parts.items())
    return np.hstack([rows for rows, _ in parts.values()]), names


def _joined(parts: Iterable[tuple[object, Names]]) -> Names:
    return tuple(
        str(key) if names == ("0",) else f"{key}.{name}" for key, names in parts for name in names
    )
