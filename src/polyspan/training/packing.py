"""A record of arrays as one table, so that storing or gathering it is a single operation."""

from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array

Record = TypeVar("Record", bound=tuple[Any, ...])


def pack(record: tuple[Array, ...]) -> Array:
    """Stack arrays of the shape (rows, columns) or (columns,) into one matrix."""
    return jnp.concatenate([jnp.atleast_2d(part).astype(jnp.float32) for part in record])


def unpack(table: Array, like: Record) -> Record:
    """Undo `pack`, for any number of columns and any axes before the rows."""
    edges = np.cumsum([part.shape[0] if part.ndim == 2 else 1 for part in like])
    parts = []
    for rows, original in zip(jnp.split(table, edges[:-1], axis=-2), like, strict=True):
        part = rows if original.ndim == 2 else rows[..., 0, :]
        parts.append(part != 0 if original.dtype == bool else part)
    return type(like)(*parts)
