"""A policy together with what it remembers of the episode under way."""

from collections.abc import Callable
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.formats import reading

# (carry, observation, sample, rng, mask, controller action) → (carry, action). A carry of None
# starts an episode.
Advance = Callable[
    [Array | None, Any, bool, np.random.Generator | None, Any, Any], tuple[Array, Any]
]


class Controller:
    """Acts through one episode, or through a batch of episodes in step. See `Policy.start`."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self._carry: Array | None = None

    def act(
        self,
        observation: Any,
        *,
        sample: bool = False,
        rng: np.random.Generator | None = None,
        mask: Any = None,
        controller_action: Any = None,
    ) -> Any:
        """The next action, as `Policy.act` gives it. A refused observation is not remembered."""
        self._carry, action = self._advance(
            self._carry, observation, sample, rng, mask, controller_action
        )
        return action

    __call__ = act

    def reset(self) -> None:
        """Forget the episode so far. Call this before each new one."""
        self._carry = None


def carry_of(state: Any, episode_start: Any, size: int) -> Array:
    """The state (envs, size) of `Policy.predict` as a carry, with zeros where an episode starts."""
    with reading(f"the state must be None, or the array (envs, {size}) that `predict` gave"):
        rows = np.asarray(state, np.float32)
        if rows.ndim != 2 or rows.shape[1] != size:
            raise ValueError(f"it has the shape {rows.shape}")
        if not np.isfinite(rows).all():
            raise ValueError("it is not finite")
    starts = np.asarray(False if episode_start is None else episode_start, bool).ravel()
    if len(starts) not in (1, len(rows)):
        raise InputError(f"episode_start has {len(starts)} flags for {len(rows)} environments")
    return np.where(starts, np.float32(0), rows.T)
