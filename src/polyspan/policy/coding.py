"""Between the flat values of a space and the numbers that a network reads and writes."""

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.errors import InputError
from polyspan.policy.distribution import Distribution
from polyspan.policy.spaces import Space

# Environments spell "no bound" with huge numbers too, such as the largest float32.
UNBOUNDED = 1e9


def _choice_counts(space: Space) -> Array:
    return (np.array(space.high) - np.array(space.low) + 1)[~space.continuous]


class Encoder:
    """Observations to network inputs: amounts as they are, then each choice one-hot."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.counts = _choice_counts(space)[:, None]
        self.first = space.bounds[0, ~space.continuous]
        self.num_continuous = int(space.continuous.sum())
        self.size = self.num_continuous + int(self.counts.sum())
        self.offsets = self.num_continuous + np.cumsum(self.counts, axis=0) - self.counts

    def __call__(self, observations: Array) -> Array:
        if not self.counts.size:
            return observations
        chosen = observations[~self.space.continuous] - self.first
        wrong = (chosen < 0) | (chosen >= self.counts) | (chosen != np.floor(chosen))
        if wrong.any():
            raise InputError(f"{(chosen + self.first)[wrong][0]:g} is not in {self.space}")
        inputs = np.zeros((self.size, observations.shape[1]))
        inputs[: self.num_continuous] = observations[self.space.continuous]
        np.put_along_axis(inputs, (chosen + self.offsets).astype(int), 1, axis=0)
        return inputs


class Decoder:
    """Samples of the policy's distribution to actions inside the space.

    A bounded amount is stretched from [-1, 1] to its bounds, so that one initial spread suits
    newtons and kilonewtons alike.
    """

    def __init__(self, space: Space) -> None:
        self.low, self.high = space.bounds
        amount = space.continuous[:, None]
        has_low, has_high = self.low > -UNBOUNDED, self.high < UNBOUNDED
        low, high = np.where(has_low, self.low, 0), np.where(has_high, self.high, 0)
        bounded = amount & has_low & has_high
        self.scale = np.where(bounded, (high - low) / 2, 1)
        self.centre = np.where(
            bounded, (high + low) / 2, np.where(amount, space.nearest_zero, self.low)
        )
        # A sample lists its amounts before its choices.
        self.order = np.argsort(np.argsort(~space.continuous, kind="stable"))
        self.distribution = Distribution(
            tuple(bounded[amount].tolist()), tuple(int(n) for n in _choice_counts(space))
        )

    def __call__(self, xp: Namespace, samples: Array) -> Array:
        if self.distribution.num_continuous and self.distribution.discrete_sizes:
            samples = samples[self.order]
        return xp.minimum(xp.maximum(self.centre + self.scale * samples, self.low), self.high)
