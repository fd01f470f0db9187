"""Checks of a user's algorithm or method, whose mistakes would otherwise fail deep inside JAX.

The checks of results look only at shapes, so they add nothing to a compiled program.
"""

import dataclasses
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError


def check_defaults(plugin: Any) -> None:
    """Refuse a new default for an inherited setting that the dataclass would silently ignore."""
    kind = type(plugin)
    for field in dataclasses.fields(plugin):
        written = getattr(kind, field.name, None)
        has_default = field.default is not dataclasses.MISSING
        if has_default and isinstance(written, int | float | str) and written != field.default:
            raise InputError(
                f"{kind.__name__} sets {field.name} = {written!r}, which would be ignored; "
                f"annotate it, as in `{field.name}: {type(written).__name__} = {written!r}`, and "
                "decorate the class with @dataclass(frozen=True, kw_only=True)"
            )


def checked_loss(result: Any, plugin: object, function: str) -> tuple[Array, dict[str, Array]]:
    """What an algorithm's `loss` or a method's `penalty` returned."""
    name = f"{type(plugin).__name__}.{function}"
    if not (isinstance(result, tuple | list) and len(result) == 2 and hasattr(result[1], "keys")):
        raise InputError(
            f"{name} must return a number and a dictionary of metrics, as in `return value, {{}}`"
        )
    loss, metrics = result
    if shape := np.shape(loss):
        raise InputError(
            f"{name} must return one number for the minibatch, not an array of shape {shape}; "
            "average over the samples with the batch's `mean`"
        )
    return loss, metrics


def checked_bonus(bonus: Array, method: object, samples: int) -> Array:
    if np.size(bonus) != samples:
        raise InputError(
            f"{type(method).__name__}.bonus must return a number for each sample, in the shape "
            f"({samples},) of `rollout.rewards`, not {np.shape(bonus)}"
        )
    return bonus


def checked_points(points: Any, method: object, shape: tuple[int, int]) -> Array:
    if np.shape(points) != shape:
        raise InputError(
            f"{type(method).__name__}.draw must return a column for each of the {shape[1]} points, "
            f"in the shape {shape}, not {np.shape(points)}"
        )
    return np.asarray(points, np.float32)
