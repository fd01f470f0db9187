"""Advantage actor-critic (Mnih et al., 2016)."""

from dataclasses import dataclass
from typing import Any

from polyspan.settings import Fraction
from polyspan.training.algorithms.base import Algorithm, Loss, NewPolicy, Rate, Steps


@dataclass(frozen=True, kw_only=True)
class A2C(Algorithm):
    """Advantage actor-critic: one gradient step on each rollout, along Âₜ ∇log π(aₜ|sₜ).

    Attributes:
        rollout_steps: The steps in each environment between two updates.
        gae_lambda: λ of the advantages: 0 trusts the critic, and 1 trusts the rewards.
    """

    learning_rate: Rate = 2e-3
    rollout_steps: Steps = 16
    gae_lambda: Fraction = 0.95

    def loss(self, new: NewPolicy, state: Any) -> Loss:
        return -new.batch.mean(new.batch.advantages * new.log_probabilities), {}
