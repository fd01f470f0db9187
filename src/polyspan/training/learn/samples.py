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
from polyspan.training.transitions import Samples, Transitions


def estimate(
    model: Model, parameters: Any, critic: Critic | None, rollout: Transitions
) -> tuple[Dataset, Metrics]:
    algo, (steps, num_envs) = model.algo, rollout.rewards.shape

    def by_step(columns: Array) -> Array:
        """From (samples,) to (steps, envs)."""
        return columns.reshape(num_envs, steps).T

    stored = jax.tree.map(_by_sample, rollout)
    flat = stored.expanded(jnp)
    bonus = model.method.bonus(model, parameters, flat)
    if bonus is not None:
        rollout = rollout._replace(rewards=rollout.rewards + by_step(bonus))
    values = next_values = jnp.zeros_like(flat.rewards)
    if critic:
        values = critic.values(model, flat.inputs, flat.points, flat.extras)
        next_values = critic.values(model, flat.next_inputs, flat.points, flat.next_extras)
    estimates = _by_sample(
        advantages(rollout, by_step(values), by_step(next_values), algo.gamma, algo.gae_lambda)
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
        continues=_by_sample(_continues(rollout)) if model.step.memory else None,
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


def _continues(rollout: Transitions) -> Array:
    """Which steps follow directly on the one before, in the same episode."""
    goes_on = rollout.valid & ~rollout.ended
    return jnp.concatenate([jnp.zeros_like(goes_on[:1]), goes_on[:-1]])


def _by_sample(array: Array) -> Array:
    """From (steps, ..., envs) to (..., samples), environment by environment."""
    rows = jnp.moveaxis(array, -1, 0)
    return rows.reshape(array.shape[0] * array.shape[-1], *array.shape[1:-1]).T
