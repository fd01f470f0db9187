"""Finding the action masks of an environment, and keeping the latest ones."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.coding import discrete_sizes
from polyspan.policy.masks import as_booleans, flags_of
from polyspan.policy.spaces import Space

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
        self.rows[index] = mask if is_flat else flags_of(self.space, mask)

    def checked(self) -> Array:
        """All masks, as a new boolean array (options, num_envs)."""
        allowed = as_booleans(self.rows)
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
