"""REINFORCE (Williams, 1992)."""

from dataclasses import dataclass
from typing import Any

from polyspan.training.algorithms.base import Algorithm, Loss, NewPolicy, Rate


@dataclass(frozen=True, kw_only=True)
class Reinforce(Algorithm):
    """Ascend Σₜ ψₜ ∇log π(aₜ|sₜ) over whole episodes, with ψₜ = Σₖ γᵏ rₜ₊ₖ."""

    learning_rate: Rate = 5e-3
    baseline: bool = True  # subtract a learned V(sₜ) from ψₜ
    summed: bool = False  # sum over the steps, as textbooks do, and do not average

    @property
    def has_critic(self) -> bool:
        return self.baseline

    def loss(self, new: NewPolicy, state: Any) -> Loss:
        psi, batch = new.batch.advantages, new.batch
        terms = psi * new.log_probabilities
        return -((terms * batch.valid).sum() if self.summed else batch.mean(terms)), {}
