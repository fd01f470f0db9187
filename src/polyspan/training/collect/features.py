"""Normalising observations on the host, and summing them for the next normaliser."""

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.normaliser import Normaliser
from polyspan.training.collect.scaling import Sums

# Observations are summed once so many numbers wait: seldom if they are narrow, and while they are
# still in the processor's cache if they are wide.
WAITING_NUMBERS = 20_000


class Features:
    """For the encoded observations of one rollout.

    Those of `dtype` uint8 are handled in float32, and others in float64, which keeps the small
    changes on top of a large offset. No result depends on how an array lies in memory.
    """

    def __init__(self, normaliser: Normaliser, dtype: type) -> None:
        self.dtype = np.float32 if dtype is np.uint8 else np.float64
        self.mean, self.scale = (np.asarray(x, self.dtype) for x in normaliser[:2])
        self.clip = self.dtype(normaliser.clip)
        self.waiting: list[Array] = []
        self.waiting_numbers = 0
        self.totals: Sums | None = None

    def normalised(self, raw: Array) -> Array:
        """What the `Normaliser` gives, with fewer passes over memory."""
        features = raw - self.mean
        features *= self.scale
        return features.clip(-self.clip, self.clip, out=features).astype(np.float32, order="C")

    def add(self, raw: Array) -> None:
        """Count these columns in the `sums`. They must not change afterwards."""
        self.waiting.append(raw.T)
        self.waiting_numbers += raw.size
        if self.waiting_numbers >= WAITING_NUMBERS:
            self.sums()

    def sums(self) -> Sums | None:
        """Of all that was added, if anything was."""
        if not self.waiting_numbers:
            return self.totals
        width = len(self.mean)
        rows = np.empty((self.waiting_numbers // width, width), self.dtype)
        np.concatenate(self.waiting, out=rows)
        self.waiting, self.waiting_numbers = [], 0
        origin, differences, squares = self.totals or Sums.start(np, rows[:1].T.astype(float))
        rows -= origin.T.astype(self.dtype)
        differences = differences + np.einsum("ij->j", rows)[:, None]
        squares = squares + np.einsum("ij,ij->j", rows, rows)[:, None]
        self.totals = Sums(origin, differences, squares)
        return self.totals
