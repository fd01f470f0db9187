"""Observation scaling in training: running moments, and the normaliser that follows them."""

from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.policy.normaliser import Normaliser
from polyspan.policy.picture import Picture

CLIP = 10.0  # standard deviations


class Sums(NamedTuple):
    """Sums of a rollout's observations, less one of them.

    So a large offset costs no precision, and a constant has a variance of exactly zero.
    """

    origin: Array  # (features, 1)
    differences: Array  # (features, envs)
    squares: Array  # (features, envs)

    @classmethod
    def start(cls, xp: Namespace, features: Array, env: int = 0) -> "Sums":
        """The column `env` must be a valid observation, or a constant could seem to vary."""
        origin = 1.0 * features[:, env, None]  # bytes would wrap around when it is subtracted
        return cls(origin, *xp.zeros((2, *features.shape), origin.dtype))

    def plus(self, xp: Namespace, features: Array, valid: Array) -> "Sums":
        new = xp.where(valid, features - self.origin, 0)
        return Sums(self.origin, self.differences + new, self.squares + new * new)


class Moments(NamedTuple):
    """The running mean and variance of each feature. The mean is relative to the first sample."""

    count: Array  # ()
    origin: Array  # (features, 1), like the arrays below
    mean: Array
    variance: Array

    @classmethod
    def start(cls, features: int) -> "Moments":
        return cls(np.zeros(()), *np.zeros((3, features, 1)))

    def plus(self, xp: Namespace, sums: Sums, count: Array) -> "Moments":
        """With the `sums` over `count` more samples, of which there must be some (Chan et al.)."""
        mean, squares = (
            x.sum(axis=1, keepdims=True) / count for x in (sums.differences, sums.squares)
        )
        origin = xp.where(self.count > 0, self.origin, sums.origin)
        shift, share = sums.origin - origin + mean - self.mean, count / (self.count + count)
        within = (1 - share) * self.variance + share * xp.maximum(squares - mean**2, 0)
        between = share * (1 - share) * shift**2
        return Moments(self.count + count, origin, self.mean + share * shift, within + between)

    def by_channel(self, picture: Picture) -> "Moments":
        """Each pixel with the moments of its whole channel, as a convolution treats all alike."""
        rows, shape = picture.rows, picture.shape
        origin, mean, variance = (x.copy() for x in (self.origin, self.mean, self.variance))
        means = (origin + mean)[rows].reshape(shape)
        pooled = means.mean(picture.spatial_axes, keepdims=True)
        squares = variance[rows].reshape(shape) + (means - pooled) ** 2
        origin[rows] = 0
        mean[rows].reshape(shape)[:] = pooled
        variance[rows].reshape(shape)[:] = squares.mean(picture.spatial_axes, keepdims=True)
        return Moments(self.count, origin, mean, variance)

    def normaliser(self, xp: Namespace) -> Normaliser:
        mean, std = self.origin + self.mean, xp.sqrt(self.variance)
        # The network never learned what a constant feature means, so it must not see it change.
        varies = std > 1e-15 * xp.abs(mean) + 1e-30
        scale = xp.where(self.count > 0, varies / xp.where(varies, std, 1), 1)
        return Normaliser(mean, scale, np.array(CLIP))


class Scaling(NamedTuple):
    normaliser: Normaliser  # the one that the last rollout used, so the weights belong to it
    moments: Moments
    adaptive: Array  # (features, 1): which features follow the moments; the others are frozen

    @classmethod
    def start(cls, features: int, normalise: bool) -> "Scaling":
        normaliser = Normaliser.identity(features, CLIP if normalise else np.inf)
        return cls(normaliser, Moments.start(features), np.full((features, 1), normalise))

    @classmethod
    def frozen(cls, normaliser: Normaliser, picture: Picture | None = None) -> "Scaling":
        """For fine-tuning. Only features that were constant so far, and no pixels, are rescaled."""
        adaptive = normaliser.scale == 0
        if picture:
            adaptive[picture.rows] = False
        return cls(normaliser, Moments.start(len(normaliser.mean)), adaptive)

    def refreshed(self, xp: Namespace, picture: Picture | None = None) -> "Scaling":
        """For the next rollout. The normaliser never moves between acting and learning."""
        moments = self.moments.by_channel(picture) if picture else self.moments
        old, new = self.normaliser, moments.normaliser(xp)
        mean = xp.where(self.adaptive, new.mean, old.mean)
        scale = xp.where(self.adaptive, new.scale, old.scale)
        return self._replace(normaliser=Normaliser(mean, scale, old.clip))

    def plus(self, xp: Namespace, sums: Sums, count: Array) -> "Scaling":
        return self._replace(moments=self.moments.plus(xp, sums, count))
