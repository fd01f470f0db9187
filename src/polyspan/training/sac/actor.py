"""The update of the actor, and of the temperature α that weighs its entropy."""

from typing import Any, cast

import jax
import jax.numpy as jnp

from polyspan.arrays import Array
from polyspan.training.algorithms.base import Loss, NewPolicy
from polyspan.training.algorithms.sac import SAC
from polyspan.training.learn.sgd import Metrics, Trainable
from polyspan.training.model import Model
from polyspan.training.plugins import checked_loss
from polyspan.training.sac.block import Batch, Block
from polyspan.training.sac.critics import Layers, q_values
from polyspan.training.sac.finetuning import Restraint
from polyspan.training.transitions import Samples


def actor_loss(
    parameters: Any,
    model: Model,
    critics: Layers,
    temperature: Array,
    batch: Batch,
    restraint: Restraint | None,
) -> Loss:
    """The gradient reaches the actor through its actions a = f(s, noise), by way of the critics."""
    algo, distribution = model.algo, model.distribution
    inputs, points = batch.inputs[: model.step.input_size], batch.points
    outputs, _ = model.acting(jnp, model.method.actor(parameters), points)(points, inputs)
    samples = distribution.sample(jnp, outputs, batch.noise)
    actions = distribution.as_inputs(jnp, samples)
    q = q_values(model, critics, batch.inputs, actions, points).min(axis=0)
    log_probabilities = distribution.log_probability(jnp, outputs, samples)

    fresh = Samples(inputs, points, outputs, samples, log_probabilities, q, q, jnp.ones_like(q))
    policy_loss, metrics = algo.loss(NewPolicy(distribution, fresh, outputs), temperature)
    penalty, method_metrics = checked_loss(
        model.method.penalty(model, parameters, fresh, outputs), model.method, "penalty"
    )
    if not distribution.squashed:  # no gradient passes through an action that is clipped
        penalty += algo.bound_penalty * fresh.mean(distribution.overshoot(jnp, outputs))
    if restraint:
        penalty += restraint.penalty(model, inputs, points, outputs)
    entropy = -log_probabilities.mean()
    metrics = {"policy_loss": policy_loss, "entropy": entropy, **metrics, **method_metrics}
    return policy_loss + penalty, metrics


def update_actor(
    model: Model,
    actor: Trainable,
    log_temperature: Trainable,
    critics: Layers,
    block: Block,
    learning_rate: Array,
) -> tuple[Trainable, Trainable, Metrics]:
    """α rises while the policy's entropy is below its target, and falls while it is above."""
    algo = cast(SAC, model.algo)
    target_entropy = algo.target_entropy * model.distribution.num_continuous

    def step(state: tuple[Trainable, Trainable], index: Array) -> tuple[Any, Metrics]:
        actor, log_temperature = state
        temperature = jnp.exp(log_temperature.parameters)
        gradients, metrics = jax.grad(actor_loss, has_aux=True)(
            actor.parameters, model, critics, temperature, block.batch(index), block.restraint
        )
        actor = actor.descended(gradients, learning_rate, algo.max_grad_norm)
        excess = metrics["entropy"] - target_entropy
        log_temperature = log_temperature.descended(excess, learning_rate)
        return (actor, log_temperature), metrics | {"temperature": temperature}

    (actor, log_temperature), metrics = jax.lax.scan(step, (actor, log_temperature), block.indices)
    return actor, log_temperature, jax.tree.map(jnp.mean, metrics)
