"""What a method must say."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.distribution import Distribution
from polyspan.policy.domains import MOST_ANCHORS, Domain
from polyspan.policy.network import Actor
from polyspan.settings import Bounds, Checked
from polyspan.training.algorithms.base import Loss
from polyspan.training.networks import Builder, Networks
from polyspan.training.transitions import Samples, Transitions

Anchors = Annotated[int, Bounds(2, MOST_ANCHORS)]


@dataclass(frozen=True, kw_only=True)
class Method(Checked, ABC):
    """The base class of the methods, which say what subspace is trained, and at which points.

    A subclass must define `domain`. Unless it overrides more, it trains independent anchors, at a
    uniformly random point in each episode.
    """

    separate_critics: ClassVar[bool] = False  # whether the critic has anchors too

    @property
    @abstractmethod
    def domain(self) -> Domain:
        """The points, and how they mix the anchors."""

    def refusal(self, distribution: Distribution) -> str | None:
        """Why the method cannot train these actions, if it cannot."""
        return None

    def init(self, builder: Builder) -> Any:
        """Everything that the method trains, as a tree of NumPy arrays."""
        return builder.actor(self.domain.anchors)

    def actor(self, parameters: Any) -> Actor:
        """The anchors that those parameters stand for."""
        return parameters

    def groups(self, num_envs: int) -> int | None:
        """None gives each episode a point of its own, held until it ends.

        A divisor of `num_envs` makes as many groups, each of which holds one point for a rollout.
        The weights are then mixed once a group, so that many anchors cost little more than one.
        """
        return None

    def draw(self, rng: np.random.Generator, count: int, progress: float) -> Array:
        """Points to train at, as columns. `progress` goes from 0 to 1."""
        return self.domain.draw(rng, count)

    def bonus(self, model: Networks, parameters: Any, rollout: Transitions) -> Array | None:
        """What to add to each reward. The rollout is flat, with a column for each sample."""
        return None

    def penalty(self, model: Networks, parameters: Any, batch: Samples, outputs: Array) -> Loss:
        """What to add to the actor's loss."""
        return 0.0, {}
