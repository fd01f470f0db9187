"""The even grid of Gaya, Soulier and Denoyer (2022)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyspan.adaptation.strategies.base import Strategy, allowed
from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array
from polyspan.policy.policy import Policy


@dataclass(frozen=True)
class Grid(Strategy):
    """As published: one episode at each of some evenly spread points."""

    def propose(
        self, policy: Policy, trials: Sequence[Trial], episodes: int, rng: np.random.Generator
    ) -> Array:
        if not any(trial.vetoed for trial in trials):
            return policy.domain.spread_from(policy.point, episodes)[:, len(trials) :]
        # The grid is used up, so fill its widest gap, or else repeat the least tried member.
        finer = allowed(policy.domain.spread(2 * len(trials) + policy.domain.anchors), trials)
        distances = np.array([np.abs(finer - t.point[:, None]).sum(axis=0) for t in trials])
        return finer[:, np.lexsort((-distances.min(axis=0), (distances == 0).sum(axis=0)))[:1]]
