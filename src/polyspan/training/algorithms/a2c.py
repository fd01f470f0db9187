"""Advantage actor-critic (Mnih et al., 2016)."""

from dataclasses import dataclass
from typing import Any

from polyspan.settings import Fraction
from polyspan.training.algorithms.base import Algorithm, Loss, NewPolicy, Rate, Steps


@dataclass(frozen=True, kw_only=True)
class A2C(Algorithm):
    """One step on each rollout along Âₜ ∇log π(aₜ|sₜ), with GAE's Â."""

    learning_rate: Rate = 2e-3
    rollout_steps: Steps = 16
    gae_lambda: Fraction = 0.95

    def loss(self, new: NewPolicy, state: Any) -> Loss:
        return -new.batch.mean(new.batch.advantages * new.log_probabilities), {}
