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


class Moments:
    """The running mean and variance of each feature.

    They are taken about the first sample, so that an offset costs no precision and a constant
    has a variance of exactly zero.
    """

    def __init__(self, features: int) -> None:
        self.count = 0
        self.origin, self.mean, self.squares = np.zeros((3, features, 1))

    def add(self, inputs: Array) -> None:
        count = inputs.shape[1]
        if not count:
            return
        if not self.count:
            self.origin = inputs[:, :1].astype(np.float64)
        centred = inputs - self.origin
        mean = centred.mean(axis=1, keepdims=True)
        centred -= mean
        shift, total = mean - self.mean, self.count + count
        self.squares += np.einsum("fs,fs->f", centred, centred)[:, None]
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
