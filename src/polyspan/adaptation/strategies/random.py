"""Random search."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polyspan.adaptation.strategies.base import Strategy, allowed
from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array
from polyspan.policy.policy import Policy

CANDIDATES = 4096  # enough random points to meet every member of the largest ensemble


@dataclass(frozen=True)
class Random(Strategy):
    """Uniformly random points."""

    def propose(
        self, policy: Policy, trials: Sequence[Trial], episodes: int, rng: np.random.Generator
    ) -> Array:
        count = episodes - len(trials)
        if not any(trial.vetoed for trial in trials):
            return policy.domain.draw(rng, count)
        return allowed(policy.domain.draw(rng, CANDIDATES), trials)[:, :count]
