"""Proximal policy optimisation with a clipped ratio (Schulman et al., 2017)."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from polyspan.settings import Fraction, Positive
from polyspan.training.algorithms.base import Algorithm, Loss, NewPolicy, Passes, Steps


@dataclass(frozen=True, kw_only=True)
class Proximal(Algorithm):
    """The settings of algorithms that make several passes over a rollout."""

    rollout_steps: Steps = 128
    epochs: Passes = 8
    minibatches: Passes = 4
    gae_lambda: Fraction = 0.97


@dataclass(frozen=True, kw_only=True)
class PPO(Proximal):
    """Proximal policy optimisation, the default algorithm.

    It maximises min(ρ·Â, clip(ρ, 1-ε, 1+ε)·Â), where ρ = π(a|s) / π_old(a|s).

    Attributes:
        rollout_steps: The steps in each environment between two updates.
        epochs: The passes over each rollout.
        minibatches: The gradient steps in a pass. If they do not divide the rollout, a few samples
            serve twice.
        gae_lambda: λ of the advantages: 0 trusts the critic, and 1 trusts the rewards.
        clip: ε, how far the ratio ρ may move from 1.
    """

    clip: Positive = 0.2

    def loss(self, new: NewPolicy, state: Any) -> Loss:
        batch, ratios = new.batch, jnp.exp(new.log_ratios)
        clipped = ratios.clip(1 - self.clip, 1 + self.clip)
        objective = batch.mean(jnp.minimum(ratios * batch.advantages, clipped * batch.advantages))
        return -objective, {
            "approx_kl": batch.mean(ratios - 1 - new.log_ratios),
            "clip_fraction": batch.mean(ratios != clipped),
        }
