"""Counting the steps and the whole episodes of a run."""

import itertools
import math
from array import array
from statistics import fmean

import numpy as np

from polyspan.arrays import Array


class Ledger:
    saved = ("steps",)  # the episodes are in the history
    saved_lanes = ("_skip", "_so_far")

    def __init__(self, cut_short: Array) -> None:
        """`cut_short` marks the lanes whose first episode is not whole, and so is left out."""
        self.steps = 0
        self.returns, self.lengths, self.ended_at = array("d"), array("q"), array("q")
        self.stressed = array("B")
        self._skip = cut_short.copy()
        self._so_far: Array = np.zeros((3, len(cut_short)))  # return, length and stressed steps

    def add(self, rewards: Array, ended: Array, valid: Array, stressed: Array) -> None:
        """Take in a rollout's (steps, lanes) arrays, and which of its lanes were stressed."""
        ended = ended & valid
        # Number each lane's episodes within the rollout, and sum by (episode, lane).
        episode, lanes = ended.cumsum(axis=0) - ended, ended.shape[1]
        slots, count = episode * lanes + np.arange(lanes), (episode[-1].max() + 2) * lanes
        terms = rewards * valid, valid, valid & stressed
        sums: Array = np.array([np.bincount(slots.ravel(), x.ravel(), count) for x in terms])
        sums[:, :lanes] += self._so_far
        self._so_far = sums[:, slots[-1] + lanes * ended[-1]]

        times, where = np.nonzero(ended)
        whole = (episode[times, where] > 0) | ~self._skip[where]
        self._skip[where] = False
        returns, lengths, stress = sums[:, slots[times, where][whole]]
        taken = self.steps + valid.sum(axis=1).cumsum()
        self.returns.extend(returns.tolist())
        self.lengths.extend(lengths.astype(int).tolist())
        self.stressed.extend((stress > 0).tolist())
        self.ended_at.extend(taken[times[whole]].tolist())
        self.steps = int(taken[-1])

    def recent(self, count: int) -> tuple[float, float]:
        """The mean return and length of the last `count` unstressed episodes, or NaN."""
        backwards = reversed(range(len(self.returns)))
        last = list(itertools.islice((i for i in backwards if not self.stressed[i]), count))
        if not last:
            return math.nan, math.nan
        return fmean(self.returns[i] for i in last), fmean(self.lengths[i] for i in last)
