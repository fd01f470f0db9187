"""Counting the steps and the whole episodes of a run."""

import itertools
import math
from array import array
from statistics import fmean
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array

BLOCK = 32_768  # steps that are booked at once, since each booking has a fixed cost


class Episodes(NamedTuple):
    returns: array
    lengths: array
    ended_at: array
    stressed: array


class Ledger:
    saved = ("steps",)  # the episodes are in the history
    saved_lanes = ("_skip", "_so_far")

    def __init__(self, cut_short: Array) -> None:
        """`cut_short` marks the lanes whose first episode is not whole, and so is left out."""
        self.steps = 0
        self._episodes = Episodes(array("d"), array("q"), array("q"), array("B"))
        self._skip = cut_short.copy()
        self._so_far: Array = np.zeros((3, len(cut_short)))  # return, length and stressed steps
        self._waiting: list[tuple[Array, ...]] = []

    def add(self, rewards: Array, ended: Array, valid: Array, stressed: Array) -> None:
        """Take in a rollout's (steps, lanes) arrays, and which of its lanes were stressed."""
        self.steps += int(np.count_nonzero(valid))
        self._waiting.append((rewards, ended, valid, valid & stressed))
        if len(self._waiting) * valid.size >= BLOCK:
            self.book()

    @property
    def episodes(self) -> Episodes:
        """The whole ones so far."""
        self.book()
        return self._episodes

    def book(self) -> None:
        """Bring the episodes and the `saved_lanes` up to date."""
        if not self._waiting:
            return
        rewards, ended, valid, stressed = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting, ended = [], ended & valid
        # Number each lane's episodes, and sum by (episode, lane). What came before is a first row,
        # so that no rounding depends on where a block began.
        counts = np.vstack([np.zeros((2, ended.shape[1]), int), ended]).cumsum(axis=0)
        slots, lanes = counts * ended.shape[1] + np.arange(ended.shape[1]), ended.shape[1]
        terms = zip(self._so_far, (rewards * valid, valid, stressed), strict=True)
        size = (counts[-1].max() + 1) * lanes
        sums = np.array(
            [np.bincount(slots[:-1].ravel(), np.vstack(x).ravel(), size) for x in terms]
        )
        self._so_far = sums[:, slots[-1]]

        times, where = np.nonzero(ended)
        whole = (counts[times + 1, where] > 0) | ~self._skip[where]
        self._skip[where] = False
        returns, lengths, stress = sums[:, slots[times + 1, where][whole]]
        taken = valid.sum(axis=1).cumsum()
        found = (
            returns,
            lengths.astype(int),
            self.steps - taken[-1] + taken[times[whole]],
            stress > 0,
        )
        for column, new in zip(self._episodes, found, strict=True):
            column.extend(new.tolist())

    def recent(self, count: int) -> tuple[float, float]:
        """The mean return and length of the last `count` unstressed episodes, or NaN."""
        returns, lengths, _, stressed = self.episodes
        backwards = reversed(range(len(returns)))
        last = list(itertools.islice((i for i in backwards if not stressed[i]), count))
        if not last:
            return math.nan, math.nan
        return fmean([returns[i] for i in last]), fmean([lengths[i] for i in last])
