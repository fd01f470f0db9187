"""The one record of experience, and the samples that updates are made from."""

from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array


class Transitions(NamedTuple):
    """Steps of the policy in an environment, with a column for each.

    In a *rollout*, the columns are the environments, and every array has a leading axis of steps.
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

    @property
    def ended(self) -> Array:
        return (self.terminated | self.truncated) & self.valid

    def subsample(self, count: int) -> "Transitions":
        """`count` evenly spaced transitions of a rollout. If it has fewer, the rest is padding."""
        steps, envs = np.nonzero(np.asarray(self.valid))
        found = min(count, len(steps))
        chosen = np.resize(np.linspace(0, len(steps) - 1, found).astype(int), count)
        columns = Transitions(*(np.asarray(x)[steps[chosen], ..., envs[chosen]].T for x in self))
        return columns._replace(valid=np.arange(count) < found)


class Samples(NamedTuple):
    """Transitions with their advantages. The columns go environment by environment."""

    inputs: Array  # (inputs, samples)
    points: Array  # (point size, samples)
    outputs: Array  # (outputs, samples)
    actions: Array  # (actions, samples)
    log_probabilities: Array  # (samples,), like the arrays below
    advantages: Array
    targets: Array  # for the critic
    valid: Array  # 1 or 0

    def mean(self, values: Array) -> Array:
        """The mean of one value a sample, over the valid ones."""
        return (values * self.valid).sum() / self.valid.sum().clip(1)
