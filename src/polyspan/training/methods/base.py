"""What a method must say."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.distribution import Distribution
from polyspan.policy.domains import Domain
from polyspan.policy.network import Actor
from polyspan.policy.policy import Policy
from polyspan.settings import Bounds, Checked
from polyspan.training.algorithms.base import Loss
from polyspan.training.model import Model
from polyspan.training.networks import Builder
from polyspan.training.responses import Responses
from polyspan.training.rollout import Rollout, Samples

Anchors = Annotated[int, Bounds(2, 64)]


@dataclass(frozen=True, kw_only=True)
class Method(Checked, ABC):
    """Unless it overrides more, a method trains independent anchors at uniform points."""

    separate_critics: ClassVar[bool] = False  # whether the critic has anchors too

    @property
    @abstractmethod
    def domain(self) -> Domain:
        """The points, and how they mix the anchors."""

    @property
    def restart(self) -> float:
        """The progress at which the actor's optimiser forgets its moments, if above 0."""
        return 0.0

    @property
    def spreading(self) -> "Method | None":
        """What takes this method's place on many systems, with similar ones in nearby lanes."""
        return None

    def refusal(self, distribution: Distribution) -> str | None:
        """Why the method cannot train these actions, if it cannot."""
        return None

    def init(self, builder: Builder) -> Any:
        """Everything that the method trains, as a tree of NumPy arrays."""
        return builder.actor(self.domain.anchors)

    def actor(self, parameters: Any) -> Actor:
        """The anchors that those parameters stand for."""
        return parameters

    def groups(self, lanes: int) -> int | None:
        """None gives each episode a point of its own, held until it ends.

        A divisor of `lanes` makes as many groups, each of which holds one point for a rollout.
        The weights are then mixed once a group, so that many anchors cost little more than one.
        """
        return None

    def draw(self, rng: np.random.Generator, count: int, progress: float) -> Array:
        """Points to train at, as columns. `progress` goes from 0 to 1."""
        return self.domain.draw(rng, count)

    def stress_levels(self, points: Array) -> Array | None:
        """How flawed the actuators are in each lane, whose group holds that point."""
        return None

    def bonus(self, model: Model, parameters: Any, rollout: Rollout) -> Array | None:
        """What to add to each reward. The rollout is flat, with a column for each sample."""
        return None

    def penalty(self, model: Model, parameters: Any, batch: Samples, outputs: Array) -> Loss:
        """What to add to the actor's loss."""
        return 0.0, {}

    def finished(self, policy: Policy, responses: Responses) -> Policy:
        """The last word on the anchors, and on the point that the choice of one starts from."""
        return policy
