"""Standardising network inputs with the moments seen in training."""

from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array, Namespace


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
