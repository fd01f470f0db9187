"""Stress: flawed actuators, put between the policy and the environment while it trains.

It needs nothing of the environment but `step`. Each lane draws its own flaws for each rollout.
They work in the network's units, where a bounded action is within ±1, so that one size suits
every environment.
"""

from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.policy.distribution import Distribution

# At a level of 1, the deviations of the logarithm of an actuator's gain, and of its offset.
GAIN, OFFSET = 0.2, 0.1
SLIPPERINESS = 4  # a choice cannot be scaled, and gets through with the chance gain ** this


class Stress(NamedTuple):
    """Each has a row for each part of the action, and a column for each lane."""

    gains: Array
    offsets: Array

    @classmethod
    def draw(cls, rng: np.random.Generator, distribution: Distribution, levels: Array) -> "Stress":
        shape = (2, distribution.num_continuous + len(distribution.discrete_sizes), len(levels))
        gains, offsets = (levels * rng.standard_normal(shape)).astype(np.float32)
        return cls(np.exp(GAIN * gains), OFFSET * offsets)

    def slips(self, rng: np.random.Generator, distribution: Distribution, steps: int) -> Array:
        """For each step and choice, the random option that replaces it, or -1."""
        chances = self.gains[distribution.num_continuous :] ** SLIPPERINESS
        luck, which = rng.random((2, steps, *chances.shape), np.float32)
        options = np.array(distribution.discrete_sizes, np.float32)[:, None]
        return np.where(luck < chances, np.float32(-1), np.floor(which * options))

    def drive(
        self, xp: Namespace, distribution: Distribution, samples: Array, slips: Array
    ) -> Array:
        """What the environment gets in place of the policy's `samples`."""
        count, parts = distribution.num_continuous, []
        if count:
            limit = np.where(distribution.bounded, 1, np.inf).astype(np.float32)[:, None]
            asked = xp.minimum(xp.maximum(samples[:count], -limit), limit)
            parts.append(asked * self.gains[:count] + self.offsets[:count])
        if distribution.discrete_sizes:
            parts.append(xp.where(slips < 0, samples[count:], slips))
        return xp.concatenate(parts) if len(parts) > 1 else parts[0]
