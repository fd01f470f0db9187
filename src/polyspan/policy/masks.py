"""Reading action masks, in the forms in which environments and users write them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.coding import discrete_sizes
from polyspan.policy.spaces import CONTAINERS, Space


def flat_masks(mask: Any, space: Space, num_envs: int) -> Array:
    """The flags (options, envs) for the discrete actions of `space`.

    One mask holds for a whole batch. Or else each of its arrays has a row for each environment.
    """
    sizes = discrete_sizes(space).astype(int)
    if not len(sizes):
        raise InputError("a mask needs discrete actions, and this policy has none")
    shape = num_envs, int(sizes.sum())
    is_list_of_vectors = _is_nested(mask) and not any(map(_is_nested, mask))
    if is_list_of_vectors and [np.shape(row) for row in mask] == [shape[1:]] * num_envs:
        mask = np.array(mask)  # a flat mask for each environment
    is_array = isinstance(mask, np.ndarray) and mask.dtype.kind in "biuf"
    if is_array and mask.shape in (shape, shape[1:]):
        flags = np.broadcast_to(mask, shape)
    elif num_envs == 1:
        flags = flags_of(space, mask)[None]
    else:
        each = [flags_of(space, _of_env(mask, index, num_envs)) for index in range(num_envs)]
        flags = np.reshape(each, shape)
    allowed = as_booleans(flags).T
    if not np.logical_or.reduceat(allowed, np.cumsum(sizes) - sizes).all():
        raise InputError("the mask allows no option of an action")
    return allowed


def as_booleans(flags: Array) -> Array:
    allowed = flags == 1
    if np.count_nonzero(allowed) != np.count_nonzero(flags):
        raise InputError(
            "an action mask must hold only 1 or True for what is allowed, and 0 or False for "
            f"what is not, but it holds {flags[~allowed & (flags != 0)][0]:g}"
        )
    return allowed


def flags_of(space: Space, mask: Any) -> Array:
    """One environment's mask, as the options of each discrete number one after another."""
    sizes = discrete_sizes(space).astype(int)
    if mask is None or not len(sizes):
        return np.ones(sizes.sum())
    if space.kind in CONTAINERS and (parts := _parts(space, mask)):
        return np.concatenate([flags_of(*pair) for pair in zip(space.parts, parts, strict=True)])
    pieces = _pieces(mask)
    flat = np.concatenate(pieces, dtype=float)
    lengths = [len(piece) for piece in pieces]
    if len(flat) == sizes.sum() and (len(pieces) == 1 or lengths == sizes.tolist()):
        return flat
    if space.kind == "MultiBinary" and len(flat) == space.width and np.isin(flat, (0, 1, 2)).all():
        if any(piece.dtype == bool for piece in pieces):
            raise InputError(
                f"an action mask for {space} with one boolean for each switch could mean several "
                "things; give two for each switch, which say whether it may be 0 and whether it "
                "may be 1"
            )
        # As in Gymnasium's `sample`: 0 and 1 fix the switch at that value, and 2 leaves it free.
        return np.stack([flat != 1, flat != 0], axis=1).ravel()
    wanted = " + ".join(map(str, sizes[:12])) + " + ..." * (len(sizes) > 12)
    found = " + ".join(map(str, lengths[:12])) + " + ..." * (len(lengths) > 12)
    raise InputError(
        f"an action mask for {space} needs a number for each option, which makes {wanted}, "
        f"but it has {found}"
    )


def _parts(space: Space, mask: Any) -> list[Any] | None:
    """A mask for each part of a `Dict` or a `Tuple`, unless `mask` is flat."""
    if isinstance(mask, Mapping):
        if unknown := mask.keys() - set(space.keys):
            raise InputError(f"the action mask has the key {unknown.pop()!r}, which {space} lacks")
        return [mask.get(key) for key in space.keys]
    is_nested = _is_nested(mask) and len(mask) == len(space.parts)
    return list(mask) if is_nested and space.kind == "Tuple" else None


def _pieces(mask: Any) -> list[Array]:
    """The innermost vectors of nested lists, tuples and arrays."""
    if _is_nested(mask):
        return [piece for part in mask for piece in _pieces(part)]
    piece = np.asarray(mask.tolist() if isinstance(mask, np.ndarray) else mask)
    if piece.dtype.kind not in "biuf":
        raise InputError(f"an action mask must be made of numbers or booleans, not {mask!r:.80}")
    return [piece.ravel()]


def _is_nested(mask: Any) -> bool:
    if isinstance(mask, np.ndarray) and (mask.dtype != object or not mask.ndim):
        return False
    containers = (list, tuple, np.ndarray, Mapping, type(None))
    is_sequence = isinstance(mask, list | tuple | np.ndarray)
    return is_sequence and any(isinstance(part, containers) for part in mask)


def _of_env(mask: Any, index: int, num_envs: int) -> Any:
    """One environment's row of each array that has a row for each."""
    if isinstance(mask, Mapping):
        return {key: _of_env(part, index, num_envs) for key, part in mask.items()}
    if _is_nested(mask):
        return [_of_env(part, index, num_envs) for part in mask]
    has_rows = isinstance(mask, np.ndarray) and mask.ndim > 1 and len(mask) == num_envs
    return mask[index] if has_rows else mask
