"""What an iteration asks of a collector, and what the two collectors share."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.training.collect.scaling import Scaling
from polyspan.training.model import Model
from polyspan.training.plugins import checked_points
from polyspan.training.transitions import Transitions


class Remaining(NamedTuple):
    """The budget that is left for a rollout. Compiled programs count in 32 bits."""

    steps: Any = 2**31 - 1
    episodes: Any = 2**31 - 1


class Collector(ABC):
    """The episodes under way are an immutable tree of arrays, which each rollout replaces."""

    def __init__(self, model: Model) -> None:
        self.model, self.num_envs = model, model.algo.num_envs
        self.whole_episodes = not model.algo.rollout_steps

    @abstractmethod
    def start(self, rng: np.random.Generator, offsets: Array) -> Any:
        """The episodes before the first rollout, each to be `offsets` (envs,) steps out of phase.

        Without these staggered resets, episodes that all last equally long would stay in step, and
        each rollout would show only one phase of the task.
        """

    @abstractmethod
    def draw(self, rng: np.random.Generator, progress: float) -> Any:
        """The randomness of one rollout."""

    @abstractmethod
    def collect(
        self, parameters: Any, scaling: Scaling, episodes: Any, draws: Any, remaining: Remaining
    ) -> tuple[Scaling, Any, Transitions]:
        """Return the scaling with the new observations in it, the episodes, and the rollout."""

    def cut_short(self, offsets: Array) -> Array:
        """Which environments' first episodes the `offsets` cut short."""
        return offsets > 0

    def metrics(self) -> dict[str, float]:
        """Those of the last rollout."""
        return {}

    def draw_points(self, rng: np.random.Generator, count: int, progress: float) -> Array:
        method = self.model.method
        return checked_points(
            method.draw(rng, count, progress), method, (method.domain.size, count)
        )

    def env_points(self, rng: np.random.Generator, progress: float) -> Array:
        """A new point for every environment, shared within each group: (point size, envs)."""
        groups = self.model.groups or self.num_envs
        return self.draw_points(rng, groups, progress).repeat(self.num_envs // groups, axis=1)
