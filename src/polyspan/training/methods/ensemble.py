"""Independent policies that share the step budget."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.domains import Domain, Vertices
from polyspan.training.methods.base import Anchors, Method


@dataclass(frozen=True, kw_only=True)
class Ensemble(Method):
    """Independent policies, each with its own actor, critic and episodes.

    Attributes:
        anchors: How many, from 2 to 64. Training is fastest if this divides `num_envs`.
    """

    separate_critics = True
    anchors: Anchors = 4

    @cached_property
    def domain(self) -> Domain:
        return Vertices(self.anchors)

    def groups(self, num_envs: int) -> int | None:
        return self.anchors if num_envs % self.anchors == 0 else None

    def draw(self, rng: np.random.Generator, count: int, progress: float) -> Array:
        # With a group for each member, every member keeps its environments for the whole run.
        return self.domain.corners() if count == self.anchors else self.domain.draw(rng, count)
