"""What the training loop asks of a collector."""

from abc import ABC, abstractmethod

import jax
import numpy as np

from polyspan.arrays import Array
from polyspan.errors import SimulationError
from polyspan.policy.network import Actor
from polyspan.policy.normaliser import Normaliser, Sums
from polyspan.training.model import Model
from polyspan.training.rollout import Allowance, Rollout
from polyspan.training.stress import Stress


class Collector(ABC):
    """`head_starts` is how many steps each lane's first episode is cut short by.

    Without it, lanes whose episodes all last equally long would stay in step, and each rollout
    would show one phase of the task.
    """

    saved: tuple[str, ...] = ("rng",)
    runs_ahead = False  # whether a rollout can be started before the update that it needs is done

    def __init__(self, model: Model, rng: np.random.Generator, head_starts: Array) -> None:
        self.model, self.rng, self.head_starts = model, rng, head_starts
        self.num_envs = model.algo.num_envs
        self.whole_episodes = not model.algo.rollout_steps
        self.stressed = np.zeros(self.num_envs, bool)  # the lanes, in the last rollout

    @abstractmethod
    def collect(
        self, actor: Actor, normaliser: Normaliser, progress: float, left: Allowance
    ) -> tuple[Rollout, Sums]:
        """Return a rollout, and the sums of its valid inputs before they were normalised."""

    def metrics(self) -> dict[str, float]:
        """Those of the last rollout."""
        return {}

    def draw_points(self, count: int, progress: float) -> Array:
        return np.asarray(self.model.method.draw(self.rng, count, progress), np.float32)

    def lane_points(self, progress: float) -> Array:
        """A new point for every lane, shared within each group."""
        groups = self.model.groups or self.num_envs
        return self.draw_points(groups, progress).repeat(self.num_envs // groups, axis=1)

    def draw_stress(self, points: Array) -> Stress | None:
        """That of a rollout at `points`, if the method has any."""
        if (levels := self.model.method.stress_levels(points)) is None:
            return None
        self.stressed = levels > 0
        return Stress.draw(self.rng, self.model.distribution, levels)


def check_weights(weights: object, steps: int) -> None:
    if not all(np.isfinite(part).all() for part in jax.tree.leaves(weights)):
        raise SimulationError(
            f"the weights are not finite after {steps:,} steps; lower the learning rate"
        )
