"""Action masks: finding an environment's, and reading the forms in which people write them."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.coding import discrete_sizes
from polyspan.policy.spaces import CONTAINERS, Space

KEY, METHOD = "action_mask", "action_masks"  # in `info`, as in Gymnasium; and as in sb3-contrib


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The `action_masks` of the outermost layer that has one."""
    method = env.get_wrapper_attr(METHOD) if env.has_wrapper_attr(METHOD) else None
    return method if callable(method) else None


def has_mask(info: Any) -> bool:
    return isinstance(info, Mapping) and KEY in info


def warn_of_late_mask(info: Any, space: Space) -> None:
    """For the `info` of a step, if that of the first reset had no mask."""
    if has_mask(info) and not space.continuous.all():
        message = f"info[{KEY!r}] is not heeded, since step gives it but reset does not"
        warnings.warn(message, stacklevel=1)  # so it shows once, and not for every instance


def mask_in(info: Any) -> Any:
    """The mask of an environment that gave one at its first reset."""
    try:
        return info[KEY]
    except (KeyError, TypeError):
        raise InputError(
            f"the environment gave info[{KEY!r}] at its first reset, but not at a later reset or "
            "step; give it every time, except at the end of an episode"
        ) from None


class Masks:
    """The latest mask of each environment. At first, everything is allowed."""

    def __init__(self, space: Space, num_envs: int) -> None:
        sizes = discrete_sizes(space).astype(int)
        self.space, self.firsts = space, np.cumsum(sizes) - sizes
        self.rows = np.ones((num_envs, sizes.sum()))
        self.shape = self.rows.shape[1:]

    def put(self, index: int, mask: Any) -> None:
        """A mask of None allows everything."""
        is_flat = type(mask) is np.ndarray and mask.shape == self.shape and mask.dtype.kind in "bi"
        self.rows[index] = mask if is_flat else _flat(self.space, mask)

    def checked(self) -> Array:
        """All masks, as a new boolean array (options, num_envs)."""
        allowed = self.rows == 1
        if np.count_nonzero(allowed) != np.count_nonzero(self.rows):
            raise InputError(
                "an action mask must hold only 1 or True for what is allowed, and 0 or False for "
                f"what is not, but it holds {self.rows[~allowed & (self.rows != 0)][0]:g}"
            )
        has_option = np.logical_or.reduceat(allowed, self.firsts, axis=1)
        if np.count_nonzero(has_option) < has_option.size:
            which = has_option.all(axis=0).argmin()
            part = f" of its discrete number {which}" if len(self.firsts) > 1 else ""
            raise InputError(
                f"the environment's action mask allows no option{part}, but the episode has not "
                "ended; end the episode there, or allow an action that does nothing"
            )
        return allowed.T


def allowed_actions(space: Space, actions: Array, masks: Array | None) -> Array:
    """`actions` (width, envs), with the next allowed option in place of each masked one."""
    if masks is None:
        return actions
    actions, sizes = actions.copy(), discrete_sizes(space).astype(int)
    parts = np.split(masks, np.cumsum(sizes)[:-1])
    for row, allowed in zip(np.flatnonzero(~space.continuous), parts, strict=True):
        low, size = space.low[row], len(allowed)
        distances = (np.arange(size)[:, None] - (actions[row] - low)) % size
        actions[row] = low + np.where(allowed, distances, size).argmin(axis=0)
    return actions


def _flat(space: Space, mask: Any) -> Array:
    """The options of each discrete number, one after another."""
    sizes = discrete_sizes(space).astype(int)
    if mask is None or not len(sizes):
        return np.ones(sizes.sum())
    if space.kind in CONTAINERS and (parts := _parts(space, mask)):
        return np.concatenate([_flat(*pair) for pair in zip(space.parts, parts, strict=True)])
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
        f"but the environment gave {found}"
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
