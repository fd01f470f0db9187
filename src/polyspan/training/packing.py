"""A record of arrays as one matrix, so that storing or gathering it is a single operation."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array
from polyspan.training.pixels import expanded
from polyspan.training.transitions import Samples

# Each field's name, its number of rows if it is a matrix, and its type.
Layout = tuple[tuple[str, tuple[int, ...], np.dtype], ...]


def layout_of(fields: Mapping[str, Array]) -> Layout:
    return tuple((name, array.shape[:-1], array.dtype) for name, array in fields.items())


def pack(fields: Mapping[str, Array]) -> Array:
    """Stack arrays of the shape (rows, columns) or (columns,) into one matrix."""
    return jnp.concatenate([jnp.atleast_2d(x).astype(jnp.float32) for x in fields.values()])


def unpack(matrix: Array, layout: Layout) -> dict[str, Array]:
    """Undo `pack`, for any number of columns and any axes before the rows."""
    edges = np.cumsum([rows[0] if rows else 1 for _, rows, _ in layout])
    pieces = zip(jnp.split(matrix, edges[:-1], axis=-2), layout, strict=True)
    return {name: (x if rows else x[..., 0, :]).astype(kind) for x, (name, rows, kind) in pieces}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dataset:
    """`Samples` with a row for each, so that a minibatch is gathered in whole pieces of memory.

    The inputs are kept apart. They can be wide, and the first layer then reads them as they lie.
    """

    inputs: Array  # (samples, inputs)
    rest: Array  # (samples, the rows of all other fields)
    layout: Layout = field(metadata={"static": True})

    @classmethod
    def of(cls, samples: Samples) -> "Dataset":
        rest = {name: x for name, x in samples._asdict().items() if x is not None}
        return cls(jax.tree.map(jnp.transpose, rest.pop("inputs")), pack(rest).T, layout_of(rest))

    def minibatch(self, indices: Array | None = None) -> Samples:
        """The samples at `indices`, or all of them."""

        def columns(rows: Array) -> Array:
            return (rows if indices is None else rows.at[indices].get(mode="promise_in_bounds")).T

        inputs, rest = jax.tree.map(columns, (self.inputs, self.rest))
        return Samples(expanded(jnp, inputs), **unpack(rest, self.layout))
