"""Everything that shapes the compiled programs, and the networks that it describes."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import jax.numpy as jnp

from polyspan.arrays import Array, Namespace
from polyspan.policy.distribution import Distribution
from polyspan.policy.network import Actor, Layer, forward
from polyspan.training.compiling import product

if TYPE_CHECKING:
    from polyspan.training.algorithms.base import Algorithm
    from polyspan.training.methods.base import Method


@dataclass(frozen=True)
class Model:
    algo: "Algorithm"
    method: "Method"
    activation: str
    distribution: Distribution

    @cached_property
    def groups(self) -> int | None:
        """How many groups of lanes share a point; None if each episode has its own."""
        return self.method.groups(self.algo.num_envs)

    def act(self, actor: Actor, inputs: Array, points: Array) -> Array:
        """The actor's outputs. Like every method here, it takes columns in the lanes' order."""
        return actor.outputs(jnp, self.activation, inputs, self.mix(jnp, points), product)

    def value(self, critic: tuple[Layer, ...], inputs: Array, points: Array) -> Array:
        """The critic's standardised output for (state, point)."""
        if self.method.domain.anchors > 1:
            inputs = jnp.concatenate([inputs, points])
        return forward(jnp, critic, self.activation, inputs, self.mix(jnp, points), product)[0]

    def run(self, layers: tuple[Layer, ...], inputs: Array) -> Array:
        """The outputs of a plain network, such as a method's classifier."""
        return forward(
            jnp, layers, self.activation, inputs, jnp.ones((1, 1), inputs.dtype), product
        )

    def mix(self, xp: Namespace, points: Array) -> Array:
        """The anchors' weights for each group, or for each column if there are no groups."""
        if self.groups:
            points = points[:, :: points.shape[1] // self.groups]
        return self.method.domain.mix(xp, points)
