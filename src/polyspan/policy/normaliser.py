"""Standardising network inputs with the moments seen in training."""

from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array, Namespace

CLIP = 10.0


class Normaliser(NamedTuple):
    """A frozen map: (inputs - mean) × scale, clipped to ±`clip`."""

    mean: Array  # (features, 1)
    scale: Array  # (features, 1)
    clip: Array  # ()

    @classmethod
    def identity(cls, features: int, clip: float = np.inf) -> "Normaliser":
        return cls(np.zeros((features, 1)), np.ones((features, 1)), np.array(clip))

    def __call__(self, xp: Namespace, inputs: Array) -> Array:
        standard = (inputs - self.mean) * self.scale
        return xp.minimum(xp.maximum(standard, -self.clip), self.clip).astype(np.float32)


class Sums(NamedTuple):
    """For each feature and lane, sums of the inputs' differences from one of them.

    So an offset costs no precision, and a constant has a variance of exactly zero.
    """

    origin: Array  # (features, 1)
    differences: Array  # (features, lanes)
    squares: Array

    @classmethod
    def start(cls, xp: Namespace, inputs: Array, lane: int = 0) -> "Sums":
        """That `lane` must be valid, or a constant could seem to vary."""
        return cls(inputs[:, lane, None], xp.zeros_like(inputs), xp.zeros_like(inputs))

    def plus(self, xp: Namespace, inputs: Array, valid: Array) -> "Sums":
        new = xp.where(valid, inputs - self.origin, 0)
        return Sums(self.origin, self.differences + new, self.squares + new * new)


class Moments:
    """The running mean and variance of each feature, about the first sample."""

    def __init__(self, features: int) -> None:
        self.count = 0
        self.origin, self.mean, self.squares = np.zeros((3, features, 1))

    def add(self, sums: Sums, count: int) -> None:
        """Take in the sums over `count` samples."""
        if not count:
            return
        origin, differences, squares = (np.add.reduce(x, 1, float, keepdims=True) for x in sums)
        if not self.count:
            self.origin = origin
        mean = differences / count
        shift, total = origin - self.origin + mean - self.mean, self.count + count
        self.squares += np.maximum(squares - mean * differences, 0)
        self.squares += shift**2 * (self.count * count / total)
        self.mean += shift * (count / total)
        self.count = total

    def normaliser(self) -> Normaliser:
        if not self.count:
            return Normaliser.identity(len(self.mean), CLIP)
        std = np.sqrt(self.squares / self.count)
        # The network never learned what a constant feature means, so it must not see it change.
        mean = self.origin + self.mean
        varies = std > 1e-15 * np.abs(mean) + 1e-30
        return Normaliser(mean, varies / np.where(varies, std, 1), np.array(CLIP))
