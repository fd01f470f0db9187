"""One network that is told a skill z, and a discriminator that learns to read z back.

Feeding z to the first layer is the same as giving that layer a bias for each anchor.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp

from polyspan.arrays import Array
from polyspan.policy.distribution import Distribution
from polyspan.policy.domains import Cube, Domain, Vertices
from polyspan.policy.network import Actor, Layer
from polyspan.settings import Bounds, Weight
from polyspan.training.algorithms.base import Loss
from polyspan.training.methods.base import Anchors, Method
from polyspan.training.networks import Builder, Networks
from polyspan.training.transitions import Samples, Transitions

DISCRIMINATOR = (64, 64)
SKILL_STD = 0.5  # of the skills' first biases


class Parts(NamedTuple):
    actor: Actor
    discriminator: tuple[Layer, ...]


@dataclass(frozen=True, kw_only=True)
class Skilled(Method):
    beta: Weight = 0.1

    def init(self, builder: Builder) -> Parts:
        actor = builder.actor(1)
        first, *rest = actor.layers
        shape = (self.domain.anchors, first.bias.shape[1])
        biases = first.bias + SKILL_STD * builder.rng.standard_normal(shape, "float32")
        discriminator = builder.layers(
            (self.discriminator_inputs(builder), *DISCRIMINATOR, self.domain.size), last_gain=0.1
        )
        return Parts(actor._replace(layers=(first._replace(bias=biases), *rest)), discriminator)

    def discriminator_inputs(self, builder: Builder) -> int:
        """How many numbers the discriminator sees."""
        return builder.features

    def actor(self, parameters: Parts) -> Actor:
        return parameters.actor

    def error(self, guesses: Array, points: Array) -> Array:
        """The discriminator's loss on each sample."""
        return ((guesses - (2 * points - 1)) ** 2).sum(axis=0)


@dataclass(frozen=True, kw_only=True)
class Rewarded(Skilled):
    """Each reward gains β times the amount by which the discriminator beats a blind guess.

    It then pays to visit states that reveal z. The error alone would make every bonus negative,
    and it would pay to end the episode.
    """

    @property
    @abstractmethod
    def blind_error(self) -> float:
        """The mean error of the best discriminator that sees nothing."""

    def bonus(self, model: Networks, parameters: Parts, rollout: Transitions) -> Array:
        error = self.error(model.run(parameters.discriminator, rollout.next_inputs), rollout.points)
        return self.beta * (self.blind_error - error)

    def penalty(self, model: Networks, parameters: Parts, batch: Samples, outputs: Array) -> Loss:
        error = batch.mean(
            self.error(model.run(parameters.discriminator, batch.inputs), batch.points)
        )
        return error, {"skill_error": error}


@dataclass(frozen=True, kw_only=True)
class DIAYN(Rewarded):
    """DIAYN+R: the reward plus β·log(q(skill | state) / p(skill)) (Eysenbach et al., 2019).

    Attributes:
        skills: How many discrete skills there are, from 2 to 64.
        beta: β, the weight of the bonus, in the units of the reward.
    """

    skills: Anchors = 5

    @cached_property
    def domain(self) -> Domain:
        return Vertices(self.skills)

    @property
    def blind_error(self) -> float:
        return math.log(self.skills)

    def error(self, guesses: Array, points: Array) -> Array:
        return -(points * jax.nn.log_softmax(guesses, axis=0)).sum(axis=0)


@dataclass(frozen=True, kw_only=True)
class Continuous(Skilled):
    dimensions: Annotated[int, Bounds(1, 63)] = 1

    @cached_property
    def domain(self) -> Domain:
        return Cube(self.dimensions + 1)


@dataclass(frozen=True, kw_only=True)
class DIAYNL2(Continuous, Rewarded):
    """DIAYN+R with a continuous skill and a regressor's squared error.

    Attributes:
        dimensions: How many numbers the skill z has.
        beta: β, the weight of the bonus, in the units of the reward.
    """

    @property
    def blind_error(self) -> float:
        return self.dimensions / 3  # the variance of a uniform number in [-1, 1]


@dataclass(frozen=True, kw_only=True)
class LatentConditioned(Continuous):
    """A policy whose actions are trained to reveal a latent input z (Osa et al., 2022).

    The error of a regressor q(z | state, action) is descended through the action, so the actions
    must be continuous.

    Attributes:
        dimensions: How many numbers the skill z has.
        beta: The weight of that error, beside a loss whose advantages are standardised.
    """

    def refusal(self, distribution: Distribution) -> str | None:
        return "needs continuous actions" if distribution.discrete_sizes else None

    def discriminator_inputs(self, builder: Builder) -> int:
        return builder.features + builder.distribution.num_continuous

    def penalty(self, model: Networks, parameters: Parts, batch: Samples, outputs: Array) -> Loss:
        # The value is the action as it was taken, but the gradient is β times that of the new
        # mean. So the discriminator itself learns at full strength whatever β is.
        means = model.distribution.means(outputs)
        actions = batch.actions + self.beta * (means - jax.lax.stop_gradient(means))
        guesses = model.run(parameters.discriminator, jnp.concatenate([batch.inputs, actions]))
        error = batch.mean(self.error(guesses, batch.points))
        return error, {"skill_error": error}
