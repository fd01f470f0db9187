"""Episode statistics: the return and the length of each whole episode of a run."""

import itertools
import math
from array import array
from statistics import fmean
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.history import History
from polyspan.training.iteration import Outcomes

# The columns of `History`. "stressed" marks the episodes that trained a new anchor of `span`.
TYPES = {"returns": "d", "lengths": "q", "ended_at": "q", "stressed": "B"}


class Tally(NamedTuple):
    """The sums so far of each environment's episode under way. Each array is (envs,)."""

    returns: Array
    lengths: Array
    cut_short: Array  # whether it is a first episode that will not be whole, and so is left out

    @classmethod
    def start(cls, cut_short: Array) -> "Tally":
        return cls(np.zeros(len(cut_short)), np.zeros(len(cut_short)), cut_short)


class EpisodeStatistics:
    def __init__(self, history: History | None = None) -> None:
        self.columns = {
            name: array(code, getattr(history, name).tolist() if history else [])
            for name, code in TYPES.items()
        }

    def __len__(self) -> int:
        return len(self.columns["returns"])

    def add(self, tally: Tally, outcomes: Outcomes, steps_before: int, new_anchor: bool) -> Tally:
        """Keep the episodes that ended, and return the tally of those that go on."""
        valid, num_envs = outcomes.valid, len(tally.returns)
        ended = (outcomes.terminated | outcomes.truncated) & valid
        # Number each environment's episodes, and sum by (episode, environment). The tally comes
        # first in each sum, so that no rounding depends on how the steps were split into rollouts.
        numbers = np.vstack([np.zeros((2, num_envs), int), ended]).cumsum(axis=0)
        slots, size = numbers * num_envs + np.arange(num_envs), (numbers[-1].max() + 1) * num_envs
        returns, lengths = (
            np.bincount(slots[:-1].ravel(), np.vstack(terms).ravel(), size)
            for terms in ((tally.returns, outcomes.rewards * valid), (tally.lengths, valid))
        )

        steps, envs = np.nonzero(ended)
        whole = (numbers[steps + 1, envs] > 0) | ~tally.cut_short[envs]
        finished = slots[steps + 1, envs][whole]
        self.columns["returns"].extend(returns[finished].tolist())
        self.columns["lengths"].extend(lengths[finished].astype(int).tolist())
        taken = steps_before + valid.sum(axis=1).cumsum()
        self.columns["ended_at"].extend(taken[steps[whole]].tolist())
        self.columns["stressed"].extend([new_anchor] * len(finished))
        return Tally(returns[slots[-1]], lengths[slots[-1]], tally.cut_short & (numbers[-1] == 0))

    def recent(self, count: int, stop: int, new_anchor: bool = False) -> tuple[float, float]:
        """The mean return and length of the last `count` episodes before `stop`, or NaN.

        They are those of new anchors if `new_anchor`, and otherwise those of the first policy.
        """
        returns, lengths, marks = (self.columns[k] for k in ("returns", "lengths", "stressed"))
        if new_anchor:  # they come last, so there is no need to look further back
            matching = itertools.takewhile(marks.__getitem__, reversed(range(stop)))
        else:
            matching = itertools.filterfalse(marks.__getitem__, reversed(range(stop)))  # type: ignore[assignment]
        if not (last := list(itertools.islice(matching, count))):
            return math.nan, math.nan
        return fmean(returns[i] for i in last), fmean(lengths[i] for i in last)
