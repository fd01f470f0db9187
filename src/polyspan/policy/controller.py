"""A policy together with what it remembers of the episode under way."""

from collections.abc import Callable
from typing import Any

import numpy as np

from polyspan.arrays import Array

# (carry, observation, sample, rng) → (carry, action), where a carry of None starts an episode.
Advance = Callable[[Array | None, Any, bool, np.random.Generator | None], tuple[Array, Any]]


class Controller:
    """Acts through one episode, or through a batch of episodes in step. See `Policy.start`."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self._carry: Array | None = None

    def act(
        self, observation: Any, *, sample: bool = False, rng: np.random.Generator | None = None
    ) -> Any:
        """The next action, as `Policy.act` gives it. A refused observation is not remembered."""
        self._carry, action = self._advance(self._carry, observation, sample, rng)
        return action

    __call__ = act

    def reset(self) -> None:
        """Forget the episode so far. Call this before each new one."""
        self._carry = None
