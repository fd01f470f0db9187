"""The actor's update: the algorithm's loss, with the method's penalty and the regularisers."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from polyspan.arrays import Array
from polyspan.policy.distribution import Distribution
from polyspan.training.algorithms.base import Loss, NewPolicy
from polyspan.training.learn.sequences import unrolled
from polyspan.training.learn.sgd import Metrics, Trainable, sgd
from polyspan.training.model import Model
from polyspan.training.packing import Dataset
from polyspan.training.plugins import checked_loss
from polyspan.training.transitions import Samples

MASK_WEIGHT, MASK_MARGIN = 0.01, 0.25  # see `mask_loss`


def actor_loss(model: Model, algo_state: Any, parameters: Any, batch: Samples) -> Loss:
    algo, distribution = model.algo, model.distribution
    actor = model.method.actor(parameters)
    if actor.gru:
        unmasked = unrolled(model, actor, batch)
    else:
        unmasked, _ = model.acting(jnp, actor, batch.points)(batch.points, batch.inputs)
    outputs = distribution.masked(jnp, unmasked, batch.masks)
    new = NewPolicy(distribution, batch, outputs)
    policy_loss, metrics = checked_loss(algo.loss(new, algo_state), algo, "loss")
    entropy = batch.mean(distribution.entropy(jnp, outputs))
    penalty, method_metrics = checked_loss(
        model.method.penalty(model, parameters, batch, outputs), model.method, "penalty"
    )
    loss = policy_loss + penalty
    if algo.entropy_bonus:
        loss -= algo.entropy_bonus * entropy
    if algo.bound_penalty and any(distribution.bounded):
        loss += algo.bound_penalty * batch.mean(distribution.overshoot(jnp, outputs))
    if batch.masks is not None:
        loss += MASK_WEIGHT * batch.mean(mask_loss(distribution, unmasked, batch.masks))
    return loss, {"policy_loss": policy_loss, "entropy": entropy, **metrics, **method_metrics}


def mask_loss(distribution: Distribution, unmasked: Array, masks: Array) -> Array:
    """Keep masked options just below the best allowed one, for a policy that is given no mask.

    If they were pushed further, an option that is mostly masked would seldom be tried where it is
    allowed.
    """
    allowed, masked = (
        distribution.highest_logits(distribution.masked(jnp, unmasked, each))
        for each in (masks, ~masks)
    )
    return jax.nn.relu(masked - jax.lax.stop_gradient(allowed) + MASK_MARGIN).sum(axis=0)


def update_actor(
    model: Model,
    actor: Trainable,
    algo_state: Any,
    dataset: Dataset,
    minibatches: Array | None,
    learning_rate: Array,
) -> tuple[Trainable, Any, Metrics]:
    loss = partial(actor_loss, model, algo_state)
    actor, metrics = sgd(model, loss, actor, dataset, minibatches, learning_rate)
    return actor, model.algo.after_update(algo_state, metrics), metrics
