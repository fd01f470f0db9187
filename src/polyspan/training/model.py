"""Everything that shapes the compiled programs, and the networks that it describes."""

import operator
from collections.abc import Callable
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

    def __hash__(self) -> int:
        return self._hash  # JAX asks at every call of a program

    @cached_property
    def _hash(self) -> int:
        return hash((self.algo, self.method, self.activation, self.distribution))

    @cached_property
    def groups(self) -> int | None:
        """How many groups of lanes share a point; None if each episode has its own."""
        return self.method.groups(self.algo.num_envs)

    def acting(self, xp: Namespace, actor: Actor, points: Array) -> Callable[[Array, Array], Array]:
        """The actor as a function of inputs and points, which are columns in the lanes' order.

        Groups keep the `points` given here, so their weights are mixed once and for all.
        """
        matmul = product if xp is jnp else operator.matmul
        if self.groups:
            members = actor.at(self._group_mix(xp, points))
            return lambda inputs, _: members.outputs(xp, self.activation, inputs, None, matmul)
        mix = self.method.domain.mix
        return lambda inputs, at: actor.outputs(xp, self.activation, inputs, mix(xp, at), matmul)

    def value(self, critic: tuple[Layer, ...], inputs: Array, points: Array) -> Array:
        """The critic's standardised output for (state, point)."""
        if self.method.domain.anchors > 1:
            inputs = jnp.concatenate([inputs, points])
        if self.groups:
            mix = self._group_mix(jnp, points)
            return self.run(tuple(layer.at(mix) for layer in critic), inputs)[0]
        return self.run(critic, inputs, self.method.domain.mix(jnp, points))[0]

    def run(self, layers: tuple[Layer, ...], inputs: Array, mix: Array | None = None) -> Array:
        """The outputs of any other network, such as a method's classifier."""
        return forward(jnp, layers, self.activation, inputs, mix, product)

    def _group_mix(self, xp: Namespace, points: Array) -> Array:
        return self.method.domain.mix(xp, points.reshape(len(points), self.groups, -1)[:, :, 0])
