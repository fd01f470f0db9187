"""The one record of experience, and the flat samples that updates are made from."""

import sys
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array


class Rollout(NamedTuple):
    """Each array is (steps, rows, lanes), or (steps, lanes) from `rewards` on."""

    inputs: Array  # normalised as they were when the policy acted
    next_inputs: Array  # the true next observation, even where the episode ended
    points: Array
    outputs: Array  # of the policy that acted
    actions: Array  # raw samples, before any stress and before they were clipped to the space
    rewards: Array
    terminated: Array
    truncated: Array
    valid: Array  # false for padding and for a vector environment's reset steps

    def some(self, count: int) -> "Rollout":
        """At most `count` of the valid transitions, evenly spaced, as columns."""
        steps, lanes = np.nonzero(np.asarray(self.valid))
        some = np.linspace(0, len(steps) - 1, min(count, len(steps))).astype(int)
        return Rollout(*(np.asarray(part)[steps[some], ..., lanes[some]].T for part in self))


class Samples(NamedTuple):
    """Transitions as columns, lane after lane. Each array is (rows, samples) or (samples,)."""

    inputs: Array
    points: Array
    outputs: Array
    actions: Array
    log_probabilities: Array
    advantages: Array
    targets: Array  # for the critic
    valid: Array  # 1 or 0

    def mean(self, values: Array) -> Array:
        """The mean of one value a sample, over the valid ones."""
        return (values * self.valid).sum() / self.valid.sum().clip(1)


class Allowance(NamedTuple):
    """How much of the budget is left for a rollout."""

    steps: int = sys.maxsize
    episodes: int = sys.maxsize
