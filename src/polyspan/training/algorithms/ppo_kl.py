"""Proximal policy optimisation with an adaptive KL penalty (Schulman et al., 2017)."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array
from polyspan.settings import Positive
from polyspan.training.algorithms.base import Loss, NewPolicy
from polyspan.training.algorithms.ppo import Proximal


@dataclass(frozen=True, kw_only=True)
class PPOKL(Proximal):
    """PPO with a penalty in place of clipping. Its other settings are those of `PPO`.

    It maximises ρ·Â - c·KL(π_old ‖ π), where ρ = π(a|s) / π_old(a|s).

    Attributes:
        target_kl: The KL divergence of one update, towards which c is adjusted.
        kl_weight: The first value of c.
    """

    target_kl: Positive = 0.01
    kl_weight: Positive = 1.0

    def init(self) -> Array:
        return np.float32(self.kl_weight)

    def loss(self, new: NewPolicy, state: Array) -> Loss:
        objective = new.batch.mean(jnp.exp(new.log_ratios) * new.batch.advantages)
        return state * new.kl - objective, {"kl": new.kl, "kl_weight": state}

    def after_update(self, state: Array, metrics: dict[str, Array]) -> Array:
        """c doubles after too large a step and halves after too small a one."""
        excess = metrics["kl"] / self.target_kl
        weight = jnp.where(excess > 1.5, 2 * state, jnp.where(excess < 1 / 1.5, state / 2, state))
        return weight.clip(1e-3, 1e3)  # so that it can come back within a few updates
