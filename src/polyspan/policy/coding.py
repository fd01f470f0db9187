"""Between the flat values of a space and the numbers that a network reads and writes."""

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.errors import InputError
from polyspan.policy.distribution import Distribution
from polyspan.policy.spaces import Space

# Environments often spell "no bound" as the limit of a number type: one of these integers, or
# a float near the largest float32 or beyond it.
INTEGER_LIMITS = (2.0**31 - 1, 2.0**31, 2.0**32 - 1, 2.0**63, 2.0**64)
FLOAT_LIMIT = 1e37
LARGE = 1e9  # in a policy file of version 1, every bound of this size counts as no bound


def discrete_sizes(space: Space) -> Array:
    """How many values each discrete number of a flat value can take."""
    low, high = space.bounds[:, ~space.continuous, 0]
    return high - low + 1


def integer_rows(space: Space) -> Array:
    """Which numbers of a flat value are integers or booleans, in a `Box` or not."""
    whole = [not leaf.dtype.startswith("float") for leaf in space.leaves]
    return np.repeat(whole, [leaf.width for leaf in space.leaves])


def integer_boxes(space: Space) -> Array:
    """Which numbers of a flat value belong to a `Box` of integers or booleans."""
    return integer_rows(space) & space.continuous


class Encoder:
    """Observations to network inputs: the continuous numbers, then each discrete one, one-hot.

    An exported model takes an integer `Box` as integers, so it could not act like a policy that
    had learned from fractions there. They are refused unless `fractions` allows them.
    """

    def __init__(self, space: Space, fractions: bool = False) -> None:
        self.space = space
        self.counts = discrete_sizes(space)[:, None]
        self.first = space.bounds[0, ~space.continuous]
        self.num_continuous = int(space.continuous.sum())
        self.size = self.num_continuous + int(self.counts.sum())
        self.offsets = self.num_continuous + np.cumsum(self.counts, axis=0) - self.counts
        self.whole_rows = np.flatnonzero(integer_boxes(space) & (not fractions))

    def __call__(self, observations: Array) -> Array:
        """(width, samples) → (size, samples)"""
        if len(self.whole_rows) and observations.dtype.kind == "f":
            self._check_whole(observations[self.whole_rows])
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

    def _check_whole(self, values: Array) -> None:
        fractional = values > np.floor(values)
        if fractional.any():
            raise InputError(
                f"an observation holds the fraction {values[fractional][0]:g}, where its space "
                f"declares integers: {self.space}. Give that Box the dtype float32, or round the "
                "observation"
            )


class Decoder:
    """Samples of the policy's distribution to actions inside the space.

    A bounded continuous action is stretched from [-1, 1] to its bounds, so that one initial
    standard deviation suits newtons and gigahertz alike. Without `large_bounds`, an action with
    a bound of size `LARGE` or more is only clipped.
    """

    def __init__(self, space: Space, large_bounds: bool = True, squashed: bool = False) -> None:
        self.low, self.high = low, high = space.bounds
        self.space, self.large_bounds = space, large_bounds
        if large_bounds:
            unbounded = _is_open(high, low) | _is_open(-low, -high)
        else:
            unbounded = (low <= -LARGE) | (high >= LARGE)
        continuous = space.continuous[:, None]
        bounded = continuous & ~unbounded
        half_low, half_high = np.where(bounded, space.bounds, 0) / 2
        self.scale = np.where(bounded, half_high - half_low, 1)
        self.centre = np.where(
            bounded, half_high + half_low, np.where(continuous, space.nearest_zero, low)
        )
        # A sample lists its continuous numbers before its discrete ones.
        self.order = np.argsort(np.argsort(~space.continuous, kind="stable"))
        sizes = tuple(int(n) for n in discrete_sizes(space))
        self.distribution = Distribution(tuple(bounded[continuous].tolist()), sizes, squashed)

    @property
    def stretches_large_bounds(self) -> bool:
        """Whether some action would be decoded otherwise without `large_bounds`."""
        return self.distribution.bounded != Decoder(self.space, False).distribution.bounded

    def __call__(self, xp: Namespace, samples: Array) -> Array:
        """(width, samples) in the network's units → (width, samples) in the space's"""
        if not self.distribution.bounded:  # an index is always in range
            return self.centre + samples
        samples = self.distribution.squash(xp, samples)
        if self.distribution.discrete_sizes:
            samples = samples[self.order]
        return xp.minimum(xp.maximum(self.centre + self.scale * samples, self.low), self.high)


def _is_open(high: Array, low: Array) -> Array:
    """Whether each upper bound only spells "no bound".

    A lower bound of a similar size shows that it is meant, as in 1 GiB to 2 GiB.
    """
    at_limit = (high >= FLOAT_LIMIT) | np.isin(high, INTEGER_LIMITS)
    return np.isinf(high) | (at_limit & (low < high / 1000))
