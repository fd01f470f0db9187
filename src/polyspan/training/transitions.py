"""The one record of experience, and the samples that updates are made from."""

from typing import NamedTuple

import jax
import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.training.pixels import expanded


class Transitions(NamedTuple):
    """Steps of the policy in an environment, with a column for each.

    In a *rollout*, the columns are the environments, and every array has a leading axis of steps.
    Inputs that hold a picture of bytes are then `Pixels`.
    """

    inputs: Array  # (inputs, columns): what the network saw
    next_inputs: Array  # (inputs, columns): the true successor, even where the episode ended
    points: Array  # (point size, columns)
    outputs: Array  # (outputs, columns): of the policy that acted
    actions: Array  # (actions, columns): raw samples, before they were clipped to the space
    rewards: Array  # (columns,), like the flags below
    terminated: Array
    truncated: Array
    valid: Array  # false for padding, and for the reset steps of a vector environment
    masks: Array = None  # (options, columns), if the environment says which actions are allowed
    extras: Array = None  # (extras, columns), if the critic sees more than the actor
    next_extras: Array = None

    @property
    def ended(self) -> Array:
        return (self.terminated | self.truncated) & self.valid

    def subsample(self, count: int) -> "Transitions":
        """`count` evenly spaced transitions of a rollout. If it has fewer, the rest is padding."""
        steps, envs = np.nonzero(np.asarray(self.valid))
        found = min(count, len(steps))
        chosen = np.resize(np.linspace(0, len(steps) - 1, found).astype(int), count)
        kept = self._replace(masks=None, extras=None, next_extras=None)
        columns = jax.tree.map(lambda x: np.asarray(x)[steps[chosen], ..., envs[chosen]].T, kept)
        return columns.expanded(np)._replace(valid=np.arange(count) < found)

    def expanded(self, xp: Namespace) -> "Transitions":
        """These columns, with their inputs as the network saw them."""
        inputs, next_inputs = expanded(xp, self.inputs), expanded(xp, self.next_inputs)
        return self._replace(inputs=inputs, next_inputs=next_inputs)


class Samples(NamedTuple):
    """Transitions with their advantages. The columns go by group, then step, then environment."""

    inputs: Array  # (inputs, samples)
    points: Array  # (point size, samples)
    outputs: Array  # (outputs, samples)
    actions: Array  # (actions, samples)
    log_probabilities: Array  # (samples,), like the arrays below
    advantages: Array
    targets: Array  # for the critic
    valid: Array  # 1 or 0
    masks: Array = None
    extras: Array = None
    continues: Array = None  # for a policy with memory: does its episode go on from the last step?

    def mean(self, values: Array) -> Array:
        """The mean of one value a sample, over the valid ones."""
        return (values * self.valid).sum() / self.valid.sum().clip(1)
