"""A record of arrays as one table, so that storing or gathering it is a single operation."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array
from polyspan.training.rollout import Samples

Layout = tuple[tuple[tuple[int, ...], np.dtype], ...]  # each part's rows, if it has any, and type


def layout_of(record: tuple[Array, ...]) -> Layout:
    return tuple((part.shape[:-1], part.dtype) for part in record)


def pack(record: tuple[Array, ...]) -> Array:
    """Stack arrays of the shape (rows, columns) or (columns,) into one matrix."""
    return jnp.concatenate([jnp.atleast_2d(part).astype(jnp.float32) for part in record])


def unpack(table: Array, layout: Layout) -> list[Array]:
    """Undo `pack`, for any number of columns and any axes before the rows."""
    edges = np.cumsum([rows[0] if rows else 1 for rows, _ in layout])
    pieces = zip(jnp.split(table, edges[:-1], axis=-2), layout, strict=True)
    return [(piece if rows else piece[..., 0, :]).astype(kind) for piece, (rows, kind) in pieces]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """`Samples` with a row for each, so that a minibatch is gathered in whole pieces of memory.

    The inputs stand apart. They can be wide, and the first layer then reads them as they lie.
    """

    inputs: Array
    rest: Array
    layout: Layout = field(metadata={"static": True})

    @classmethod
    def of(cls, samples: Samples) -> "Rows":
        rest = samples[1:]
        return cls(samples.inputs.T, pack(rest).T, layout_of(rest))

    def samples(self, chosen: Array | None = None) -> Samples:
        inputs, rest = (
            (table if chosen is None else table.at[chosen].get(mode="promise_in_bounds")).T
            for table in (self.inputs, self.rest)
        )
        return Samples(inputs, *unpack(rest, self.layout))
