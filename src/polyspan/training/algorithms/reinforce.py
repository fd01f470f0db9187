"""REINFORCE (Williams, 1992)."""

from dataclasses import dataclass
from typing import Any

from polyspan.training.algorithms.base import Algorithm, Loss, NewPolicy, Rate


@dataclass(frozen=True, kw_only=True)
class Reinforce(Algorithm):
    """REINFORCE: ascend Σₜ ψₜ ∇log π(aₜ|sₜ) over whole episodes, with ψₜ = Σₖ γᵏ rₜ₊ₖ.

    Attributes:
        baseline: Subtract a learned V(sₜ) from ψₜ. It also stands in for the rewards beyond a time
            limit; without it, ψₜ stops at the limit.
        summed: Sum the loss over the steps, as textbooks do, instead of averaging it.
    """

    learning_rate: Rate = 5e-3
    baseline: bool = True
    summed: bool = False

    @property
    def has_critic(self) -> bool:
        return self.baseline

    def loss(self, new: NewPolicy, state: Any) -> Loss:
        psi, batch = new.batch.advantages, new.batch
        terms = psi * new.log_probabilities
        return -((terms * batch.valid).sum() if self.summed else batch.mean(terms)), {}
