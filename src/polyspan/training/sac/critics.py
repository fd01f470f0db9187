"""The two critics Q(s, a, z), and their update towards the soft Bellman target."""

from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax

from polyspan.arrays import Array
from polyspan.policy.network import Actor, Layer
from polyspan.training.algorithms.base import Loss
from polyspan.training.algorithms.sac import SAC
from polyspan.training.learn.sgd import Metrics, Trainable
from polyspan.training.model import Model
from polyspan.training.networks import Builder
from polyspan.training.sac.block import Batch, Block

Layers = tuple[Layer, ...]


class Critics(NamedTuple):
    """The leading axis of each layer holds the two, so that one batched product runs both."""

    network: Trainable
    target: Layers  # a moving average of the network's weights

    @classmethod
    def start(cls, model: Model, builder: Builder) -> "Critics":
        domain = model.method.domain
        inputs = builder.features + builder.extras + model.distribution.num_continuous
        inputs += domain.size if domain.anchors > 1 else 0
        layers = builder.layers((inputs, *builder.network.critic, 1), anchors=2, last_gain=0.1)
        return cls(Trainable.start(layers), layers)


def q_values(model: Model, layers: Layers, inputs: Array, actions: Array, points: Array) -> Array:
    """Both critics' values: (2, samples)."""
    x = jnp.concatenate([inputs, actions, *[points] * (model.method.domain.anchors > 1)])
    return model.run(layers, jnp.concatenate([x, x], axis=1)).reshape(2, -1)


def soft_targets(
    model: Model, critics: Critics, actor: Actor, temperature: Array, batch: Batch
) -> Array:
    """y = r + γ·(min Q̄(s′, a′) - α·log π(a′|s′)), with a′ ~ π(·|s′) and the target critics Q̄."""
    distribution, points = model.distribution, batch.points
    outputs, _ = model.acting(jnp, actor, points)(
        points, batch.next_inputs[: model.step.input_size]
    )
    samples = distribution.sample(jnp, outputs, batch.noise)
    actions = distribution.as_inputs(jnp, samples)
    q = q_values(model, critics.target, batch.next_inputs, actions, points).min(axis=0)
    log_probabilities = distribution.log_probability(jnp, outputs, samples)
    return batch.rewards + batch.discounts * (q - temperature * log_probabilities)


def update_critics(
    model: Model,
    critics: Critics,
    parameters: Any,
    log_temperature: Array,
    block: Block,
    learning_rate: Array,
) -> tuple[Critics, Metrics]:
    """Descend (Q(s, a) - y)² on each minibatch, and move the target critics along."""
    algo, actor = cast(SAC, model.algo), model.method.actor(parameters)

    def loss(layers: Layers, batch: Batch, targets: Array) -> Loss:
        q = q_values(model, layers, batch.inputs, batch.actions, batch.points)
        value_loss = ((q - targets[None]) ** 2).mean()
        return value_loss, {"value": q.mean() / block.reward_scale, "value_loss": value_loss}

    def step(critics: Critics, index: Array) -> tuple[Critics, Metrics]:
        gradients, metrics = jax.grad(loss, has_aux=True)(
            critics.network.parameters, block.batch(index), targets[index]
        )
        network = critics.network.descended(gradients, learning_rate, algo.max_grad_norm)
        target = optax.incremental_update(network.parameters, critics.target, algo.tau)
        return Critics(network, cast(Layers, target)), metrics

    # In a loop of their own, or XLA would compute a target anew for each unit of the last layer.
    targets_of = partial(soft_targets, model, critics, actor, jnp.exp(log_temperature))
    targets = jax.lax.map(lambda index: targets_of(block.batch(index)), block.indices)
    if block.restraint:
        targets = jnp.minimum(targets, block.restraint.highest_value)
    critics, metrics = jax.lax.scan(step, critics, block.indices)
    return critics, jax.tree.map(jnp.mean, metrics)
