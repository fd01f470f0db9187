"""A tree of arrays as a table of named arrays, and back."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from polyspan.arrays import Array

T = TypeVar("T")


def named_arrays(tree: Any) -> dict[str, Array]:
    """The leaves under their dotted paths, such as `learner.actor.adam.mu`."""
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def filled(template: T, arrays: Mapping[str, Array]) -> T:
    """`template` with the leaves that `arrays` names replaced. Raises a ValueError on a misfit.

    A leaf that has no rows in the template, such as a replay buffer, may have any number.
    """
    expected = named_arrays(template)
    for name, array in arrays.items():
        if name not in expected:
            raise ValueError(f"this run has no {name}")
        shape = expected[name].shape
        if array.shape != (array.shape[:1] + shape[1:] if shape[:1] == (0,) else shape):
            raise ValueError(f"{name} has the shape {array.shape}, not {shape}")
    return rebuilt(template, {**expected, **arrays})


def rebuilt(template: T, arrays: Mapping[str, Array]) -> T:
    """A tree of the form of `template`, whose leaves all come from `arrays`."""
    return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], template)


def within(prefix: str, table: Mapping[str, T]) -> dict[str, T]:
    """The entries whose names begin with `prefix`, without it."""
    return {name.removeprefix(prefix): x for name, x in table.items() if name.startswith(prefix)}


def prefixed(prefix: str, table: Mapping[str, T]) -> dict[str, T]:
    return {prefix + name: value for name, value in table.items()}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
