"""Counting the steps and the whole episodes of a run."""

from array import array

import numpy as np

from polyspan.arrays import Array


class Ledger:
    def __init__(self, cut_short: Array) -> None:
        """`cut_short` marks the lanes whose first episode is not whole, and so is left out."""
        self.steps = 0
        self.returns, self.lengths, self.ended_at = array("d"), array("q"), array("q")
        self._skip = cut_short.copy()
        self._open = np.zeros((2, len(cut_short)))  # each lane's return and length so far

    def add(self, rewards: Array, ended: Array, valid: Array) -> None:
        """Take in a rollout's (steps, lanes) arrays."""
        ended = ended & valid
        sums = np.cumsum([np.where(valid, rewards, 0), valid], axis=1, dtype=float)
        sums += self._open[:, None]
        lanes, times = np.nonzero(ended.T)
        first = np.diff(lanes, prepend=-1) != 0
        at_ends = sums[:, times, lanes]
        returns, lengths = np.where(first, at_ends, np.diff(at_ends, prepend=0))
        self._open = sums[:, -1]
        last = np.diff(lanes, append=-1) != 0
        self._open[:, lanes[last]] -= at_ends[:, last]

        order = np.argsort(times, kind="stable")
        order = order[~(first & self._skip[lanes])[order]]
        self._skip[lanes] = False
        taken = self.steps + np.cumsum(valid.sum(axis=1))
        self.returns.extend(returns[order].tolist())
        self.lengths.extend(lengths[order].astype(int).tolist())
        self.ended_at.extend(taken[times[order]].tolist())
        self.steps = int(taken[-1])
