"""Action masks as users give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.formats import reading


def flat_masks(mask: Any, sizes: tuple[int, ...], num_envs: int) -> Array:
    """The flags (options, envs) for discrete actions with `sizes` options.

    `mask` is an array with the options of each action one after another, or a sequence with an
    array for each action. For a batch, each array has a row for each environment.
    """
    if not sizes:
        raise InputError("a mask needs discrete actions, and this policy has none")
    options = sum(sizes)
    with reading(f"the mask must have {options} flags, one for each option of the actions"):
        parts = list(mask.values()) if isinstance(mask, Mapping) else mask
        if isinstance(parts, list | tuple) and [np.shape(p)[-1:] for p in parts] == [
            (size,) for size in sizes
        ]:
            parts = np.concatenate(parts, axis=-1)
        flags = np.asarray(parts, float)
        if flags.shape not in ((options,), (num_envs, options)):
            raise ValueError(f"it has the shape {flags.shape}")
        if not ((flags == 0) | (flags == 1)).all():
            raise ValueError("a flag is 1 or True where the option is allowed, and else 0 or False")
    allowed = np.broadcast_to(flags == 1, (num_envs, options)).T
    if not np.logical_or.reduceat(allowed, np.cumsum(sizes) - sizes).all():
        raise InputError("the mask allows no option of an action")
    return allowed
