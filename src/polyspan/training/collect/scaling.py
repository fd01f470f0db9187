"""Observation scaling in training: running moments, and the normaliser that follows them."""

from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.policy.normaliser import Normaliser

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
        return cls(features[:, env, None], xp.zeros_like(features), xp.zeros_like(features))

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
    def frozen(cls, normaliser: Normaliser) -> "Scaling":
        """For fine-tuning. Only the features that were constant so far can get a new scale."""
        return cls(normaliser, Moments.start(len(normaliser.mean)), normaliser.scale == 0)

    def refreshed(self, xp: Namespace) -> "Scaling":
        """For the next rollout. The normaliser never moves between acting and learning."""
        old, new = self.normaliser, self.moments.normaliser(xp)
        mean = xp.where(self.adaptive, new.mean, old.mean)
        scale = xp.where(self.adaptive, new.scale, old.scale)
        return self._replace(normaliser=Normaliser(mean, scale, old.clip))

    def plus(self, xp: Namespace, sums: Sums, count: Array) -> "Scaling":
        return self._replace(moments=self.moments.plus(xp, sums, count))
