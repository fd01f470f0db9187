"""From a rollout to the samples of an update: values, advantages and the critic's targets."""

from typing import Any

import jax
import jax.numpy as jnp

from polyspan.arrays import Array
from polyspan.training.learn.advantages import advantages
from polyspan.training.learn.critic import Critic
from polyspan.training.learn.sgd import Metrics
from polyspan.training.model import Model
from polyspan.training.packing import Dataset
from polyspan.training.pixels import expanded
from polyspan.training.plugins import checked_bonus
from polyspan.training.transitions import Samples, Transitions


def estimate(
    model: Model, parameters: Any, critic: Critic | None, rollout: Transitions
) -> tuple[Dataset, Metrics]:
    algo, groups, (steps, num_envs) = model.algo, model.groups or 1, rollout.rewards.shape
    group_size = num_envs // groups

    def by_sample(array: Array) -> Array:
        """From (steps, ..., envs) to (..., samples)."""
        rows = jnp.moveaxis(array.reshape(*array.shape[:-1], groups, group_size), (-2, -1), (0, 2))
        return rows.reshape(steps * num_envs, *array.shape[1:-1]).T

    def by_step(columns: Array) -> Array:
        """From (samples,) to (steps, envs)."""
        return columns.reshape(groups, steps, -1).swapaxes(0, 1).reshape(steps, num_envs)

    stored = jax.tree.map(by_sample, rollout)
    flat = stored.expanded(jnp)
    bonus = model.method.bonus(model, parameters, flat)
    if bonus is not None:
        bonus = checked_bonus(bonus, model.method, steps * num_envs)
        rollout = rollout._replace(rewards=rollout.rewards + by_step(bonus))
    values, next_values = jnp.zeros_like(flat.rewards), jnp.zeros_like(rollout.rewards)
    if critic:
        values = critic.values(model, flat.inputs, flat.points, flat.extras)
        next_values = _next_values(model, critic, rollout, by_step(values))
    estimates = by_sample(
        advantages(rollout, by_step(values), next_values, algo.gamma, algo.gae_lambda)
    )
    samples = Samples(
        inputs=stored.inputs,
        points=flat.points,
        outputs=flat.outputs,
        actions=flat.actions,
        log_probabilities=model.distribution.log_probability(jnp, flat.outputs, flat.actions),
        advantages=estimates,
        targets=estimates + values,
        valid=flat.valid.astype(estimates.dtype),
        masks=flat.masks,
        extras=flat.extras,
        continues=by_sample(_continues(rollout)) if model.step.memory else None,
    )

    def variance(x: Array) -> Array:
        return samples.mean((x - samples.mean(x)) ** 2) + 1e-24

    metrics = {}
    if critic:
        metrics["value"] = samples.mean(values)
        metrics["explained_variance"] = 1 - variance(estimates) / variance(samples.targets)
    if algo.normalise_advantages:
        standardised = (estimates - samples.mean(estimates)) / variance(estimates) ** 0.5
        samples = samples._replace(advantages=standardised)
    return Dataset.of(samples), metrics


def _next_values(model: Model, critic: Critic, rollout: Transitions, values: Array) -> Array:
    """V(sₜ₊₁) for each step. Mostly that is the next of the `values` (steps, envs).

    The critic runs again only where an episode was cut or the rollout ends: once or twice for each
    environment.
    """
    steps, envs = jnp.arange(len(values))[:, None], jnp.arange(values.shape[1])
    has_next = jnp.roll(_continues(rollout) & rollout.valid, -1, axis=0)

    def fill_earliest(state: tuple[Array, Array]) -> tuple[Array, Array]:
        next_values, missing = state
        t = missing.argmax(axis=0)
        inputs, points, extras = jax.tree.map(
            lambda x: x[t, :, envs].T, (rollout.next_inputs, rollout.points, rollout.next_extras)
        )
        found = critic.values(model, expanded(jnp, inputs), points, extras)
        filled = missing & (steps == t)
        return jnp.where(filled, found, next_values), missing & ~filled

    state = jnp.roll(values, -1, axis=0), rollout.valid & ~rollout.terminated & ~has_next
    return jax.lax.while_loop(lambda state: state[1].any(), fill_earliest, state)[0]


def _continues(rollout: Transitions) -> Array:
    """Which steps follow directly on the one before, in the same episode."""
    goes_on = rollout.valid & ~rollout.ended
    return jnp.concatenate([jnp.zeros_like(goes_on[:1]), goes_on[:-1]])
