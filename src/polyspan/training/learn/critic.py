"""The critic. It learns in standard units, so the scale of the rewards does not matter."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array
from polyspan.policy.network import Layer
from polyspan.training.collect.scaling import Moments, Sums
from polyspan.training.learn.sgd import Metrics, Trainable, sgd
from polyspan.training.model import Model
from polyspan.training.networks import Builder
from polyspan.training.packing import Dataset
from polyspan.training.transitions import Samples

FORGETTING = 0.05  # the weight of a new rollout in the targets' moments


class Critic(NamedTuple):
    """V(s, z) = mean + scale × network(s, z)."""

    network: Trainable
    moments: Array  # (3,): mean, scale, and the number of updates so far
    extras: Moments | None = None  # to standardise what the critic alone sees

    @classmethod
    def start(cls, model: Model, builder: Builder) -> "Critic":
        domain = model.method.domain
        inputs = (
            builder.perceptron_size + builder.extras + (domain.size if domain.anchors > 1 else 0)
        )
        anchors = domain.anchors if model.method.separate_critics else 1
        layers = builder.layers((inputs, *builder.network.critic, 1), anchors, last_gain=0)
        # With zero biases, an input of zeros would leave only the last bias able to learn.
        first, *rest = layers
        if rest:
            first = first._replace(
                bias=builder.rng.uniform(-0.5, 0.5, first.bias.shape).astype(np.float32)
            )
        network = Trainable.start((*builder.convolutions(anchors), first, *rest))
        extras = Moments.start(builder.extras) if builder.extras else None
        return cls(network, np.zeros(3, np.float32), extras)

    def values(self, model: Model, inputs: Array, points: Array, extras: Array = None) -> Array:
        mean, scale, _ = self.moments
        return mean + scale * model.value(
            self.network.parameters, self.inputs(inputs, extras), points
        )

    def inputs(self, inputs: Array, extras: Array) -> Array:
        """The actor's inputs, then the standardised extras."""
        if self.extras is None:
            return inputs
        return jnp.concatenate([inputs, self.extras.normaliser(jnp)(jnp, extras)])

    def counting_extras(self, samples: Samples) -> "Critic":
        if self.extras is None:
            return self
        valid = samples.valid > 0
        sums = Sums.start(jnp, samples.extras, valid.argmax()).plus(jnp, samples.extras, valid)
        return self._replace(extras=self.extras.plus(jnp, sums, valid.sum().clip(1)))

    def rescaled(self, samples: Samples) -> "Critic":
        """Follow the targets' moments, and undo that in the last layer so that no value changes.

        This is PopArt (van Hasselt et al., 2016).
        """
        mean, scale, updates = self.moments
        weight = jnp.maximum(FORGETTING, 1 / (updates + 1))
        new_mean = mean + weight * (samples.mean(samples.targets) - mean)
        before = scale**2 + (mean - new_mean) ** 2
        now = samples.mean((samples.targets - new_mean) ** 2)
        floor = 1e-3 * jnp.abs(new_mean) + 1e-12
        new_scale = jnp.maximum(jnp.sqrt(before + weight * (now - before)), floor)
        *hidden, last = self.network.parameters
        # The first update has no values to keep.
        shift = jnp.where(updates > 0, mean - new_mean, 0)
        last = Layer(last.weight * (scale / new_scale), (last.bias * scale + shift) / new_scale)
        network = self.network._replace(parameters=(*hidden, last))
        return self._replace(network=network, moments=jnp.stack([new_mean, new_scale, updates + 1]))


def update_critic(
    model: Model, critic: Critic, dataset: Dataset, minibatches: Array | None, learning_rate: Array
) -> tuple[Critic, Metrics]:
    samples = dataset.minibatch()
    critic = critic.rescaled(samples).counting_extras(samples)
    mean, scale, _ = critic.moments

    def loss(layers: tuple[Layer, ...], batch: Samples) -> tuple[Array, Metrics]:
        values = model.value(layers, critic.inputs(batch.inputs, batch.extras), batch.points)
        errors = values - (batch.targets - mean) / scale
        value_loss = batch.mean(errors**2)
        return 0.5 * value_loss, {"value_loss": value_loss}

    network, metrics = sgd(model, loss, critic.network, dataset, minibatches, learning_rate)
    return critic._replace(network=network), metrics
