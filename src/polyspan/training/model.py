"""Everything that shapes the compiled programs, and how the actor and the critic are run."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp

from polyspan.arrays import Array, Namespace
from polyspan.policy.network import Actor, Layer, convolve
from polyspan.policy.step import PolicyStep
from polyspan.training.algorithms.base import Algorithm
from polyspan.training.compiling import product
from polyspan.training.methods.base import Method
from polyspan.training.networks import Networks

# From points and inputs to the parameters of the action distribution, and any next memory.
Acting = Callable[[Array, Array], tuple[Array, Array | None]]


@dataclass(frozen=True)
class Model(Networks):
    algo: Algorithm
    method: Method
    step: PolicyStep
    sequence_length: int = 1  # the consecutive steps that a policy with memory learns from

    def __hash__(self) -> int:
        return self._hash  # JAX asks at every call of a program

    @cached_property
    def _hash(self) -> int:
        return hash((self.algo, self.method, self.activation, self.step, self.sequence_length))

    @cached_property
    def groups(self) -> int | None:
        """How many groups of environments share a point; None if each episode has its own."""
        return self.method.groups(self.algo.num_envs)

    def acting(self, xp: Namespace, actor: Actor, points: Array) -> Acting:
        """The actor as a function of points and inputs, whose columns go by group.

        Groups keep the `points` given here, so their weights are mixed only once.
        """
        matmul = product if xp is jnp else operator.matmul
        activation, picture, mix = self.activation, self.step.picture, self.method.domain.mix
        if self.groups:
            members = actor.at(self.group_mix(xp, points))
            return lambda _, inputs: members.run(xp, activation, picture, inputs, None, matmul)
        return lambda at, inputs: actor.run(xp, activation, picture, inputs, mix(xp, at), matmul)

    def value(self, critic: tuple[Layer, ...], inputs: Array, points: Array) -> Array:
        """The critic's standardised output (samples,) for each pair of inputs and point.

        Its first layers are the convolutions, if there is a picture.
        """
        if self.method.domain.anchors > 1:
            inputs = jnp.concatenate([inputs, points])
        if self.groups:
            critic, mix = tuple(layer.at(self.group_mix(jnp, points)) for layer in critic), None
        else:
            mix = self.method.domain.mix(jnp, points)
        depth = len(self.step.picture.convolutions) if self.step.picture else 0
        inputs = convolve(jnp, critic[:depth], self.step.picture, inputs, mix, product)
        return self.run(critic[depth:], inputs, mix)[0]

    def group_mix(self, xp: Namespace, points: Array) -> Array:
        """The mixing weights (anchors, groups), for `points` whose columns go by group."""
        return self.method.domain.mix(xp, points.reshape(len(points), self.groups, -1)[:, :, 0])
