"""Everything that shapes the compiled programs, and how the actor and the critic are run."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp

from polyspan.arrays import Array, Namespace
from polyspan.policy.network import Actor, Layer
from polyspan.policy.step import PolicyStep
from polyspan.training.algorithms.base import Algorithm
from polyspan.training.compiling import product
from polyspan.training.methods.base import Method
from polyspan.training.networks import Networks


@dataclass(frozen=True)
class Model(Networks):
    algo: Algorithm
    method: Method
    step: PolicyStep

    def __hash__(self) -> int:
        return self._hash  # JAX asks at every call of a program

    @cached_property
    def _hash(self) -> int:
        return hash((self.algo, self.method, self.activation, self.step))

    @cached_property
    def groups(self) -> int | None:
        """How many groups of environments share a point; None if each episode has its own."""
        return self.method.groups(self.algo.num_envs)

    def acting(self, xp: Namespace, actor: Actor, points: Array) -> Callable[[Array, Array], Array]:
        """The actor as a function of points and inputs, whose columns go by environment.

        Groups keep the `points` given here, so their weights are mixed only once.
        """
        matmul = product if xp is jnp else operator.matmul
        if self.groups:
            members = actor.at(self._group_mix(xp, points))
            return lambda _, inputs: members.outputs(xp, self.activation, inputs, None, matmul)
        mix = self.method.domain.mix
        return lambda at, inputs: actor.outputs(xp, self.activation, inputs, mix(xp, at), matmul)

    def value(self, critic: tuple[Layer, ...], inputs: Array, points: Array) -> Array:
        """The critic's standardised output (samples,) for each pair of inputs and point."""
        if self.method.domain.anchors > 1:
            inputs = jnp.concatenate([inputs, points])
        if self.groups:
            mix = self._group_mix(jnp, points)
            return self.run(tuple(layer.at(mix) for layer in critic), inputs)[0]
        return self.run(critic, inputs, self.method.domain.mix(jnp, points))[0]

    def _group_mix(self, xp: Namespace, points: Array) -> Array:
        return self.method.domain.mix(xp, points.reshape(len(points), self.groups, -1)[:, :, 0])
