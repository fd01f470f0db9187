"""The one advantage estimator: GAE (Schulman et al., 2016)."""

import jax
import jax.numpy as jnp

from polyspan.arrays import Array
from polyspan.training.transitions import Transitions


def advantages(
    rollout: Transitions, values: Array, next_values: Array, gamma: float, gae_lambda: float
) -> Array:
    """Aₜ = δₜ + γλ·Aₜ₊₁ within an episode, where δₜ = rₜ + γ·V(sₜ₊₁) - V(sₜ).

    With V = 0 and λ = 1 this is REINFORCE's return to go. A time limit ends the sum, but only a
    terminal state has no value. The values and the result have the shape (steps, envs).
    """
    deltas = rollout.rewards + gamma * jnp.where(rollout.terminated, 0, next_values) - values
    goes_on = rollout.valid & ~rollout.terminated & ~rollout.truncated

    def one_step_back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        delta, discount = step
        advantage = delta + discount * later
        return advantage, advantage

    steps = jnp.where(rollout.valid, deltas, 0), (gamma * gae_lambda * goes_on).astype(deltas.dtype)
    return jax.lax.scan(one_step_back, jnp.zeros_like(deltas[0]), steps, reverse=True)[1]
