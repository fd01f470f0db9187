"""The minibatches of a block of updates, as the compiled programs take and read them."""

from typing import NamedTuple

import jax.numpy as jnp

from polyspan.arrays import Array
from polyspan.policy.normaliser import Normaliser
from polyspan.training.sac.finetuning import Restraint


class Batch(NamedTuple):
    """One minibatch in the networks' units, with a column for each transition."""

    inputs: Array  # (inputs, samples): the actor's, then any extras that only the critics see
    next_inputs: Array  # (inputs, samples)
    actions: Array  # (actions, samples), in [-1, 1]
    rewards: Array  # (samples,): the discounted sum up to `next_inputs`
    discounts: Array  # (samples,): the weight of the next value; 0 at a terminal state
    points: Array  # (point size, samples): drawn anew, as any member can learn from any transition
    noise: Array  # (actions, samples): for the actions that the actor would take now


class Block(NamedTuple):
    rows: Array  # (updates, samples, width), as they lie in the replay buffer
    normaliser: Normaliser  # for their inputs
    reward_scale: Array
    points: Array  # (updates, point size, samples)
    noise: Array  # (updates, actions, samples)
    restraint: Restraint | None = None  # in a fine-tuning

    @property
    def indices(self) -> Array:
        return jnp.arange(len(self.rows))

    def batch(self, index: Array) -> Batch:
        size, columns = len(self.normaliser.mean), self.rows[index].T
        inputs, next_inputs = (
            jnp.where(jnp.isnan(x), 0, self.normaliser(jnp, x))  # see `replay._raw`
            for x in (columns[:size], columns[size : 2 * size])
        )
        return Batch(
            inputs=inputs,
            next_inputs=next_inputs,
            actions=columns[2 * size : -2],
            rewards=columns[-2] * self.reward_scale,
            discounts=columns[-1],
            points=self.points[index],
            noise=self.noise[index],
        )
