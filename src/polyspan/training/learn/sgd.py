"""The one update loop: Adam over shuffled minibatches."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from polyspan.arrays import Array
from polyspan.training.model import Model
from polyspan.training.packing import Dataset
from polyspan.training.transitions import Samples

Metrics = dict[str, Array]


class Trainable(NamedTuple):
    """Parameters with Adam's moments, which are those of all the parameters as one vector."""

    parameters: Any
    adam: optax.ScaleByAdamState

    @classmethod
    def start(cls, parameters: Any) -> "Trainable":
        zeros = np.zeros(sum(map(np.size, jax.tree.leaves(parameters))), np.float32)
        return cls(parameters, optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros))

    def descended(self, gradients: Any, learning_rate: Array, max_norm: float = 0) -> "Trainable":
        """After one step of Adam. With a `max_norm`, the gradient is first clipped to it."""
        # On one long vector Adam is one kernel, and not one for each weight matrix.
        gradient, unravel = ravel_pytree(gradients)
        if max_norm:
            gradient, _ = optax.clip_by_global_norm(max_norm).update(gradient, optax.EmptyState())
        direction, moments = optax.scale_by_adam(eps=1e-5).update(gradient, self.adam)
        parameters = jax.tree.map(
            lambda p, d: p - learning_rate * d, self.parameters, unravel(direction)
        )
        return Trainable(parameters, moments)


def shuffle(model: Model, rng: np.random.Generator, samples: int) -> Array | None:
    """The indices (epochs × minibatches, size) of each minibatch, or None if there is only one.

    A minibatch takes equally many samples from every group. For a policy with memory, it takes
    whole sequences, and a group's indices go step by step and within that sequence by sequence.
    """
    if not model.step.memory:
        return None if model.algo.minibatches == 1 else _shuffled(model, rng, samples)
    length, groups = model.sequence_length, model.groups or 1
    by_step = np.arange(samples).reshape(groups, -1, model.algo.num_envs // groups)
    _, steps, stride = by_step.shape
    # If the length does not divide the steps, the last sequence overlaps the one before.
    offsets = np.minimum(np.arange(0, steps, length), steps - length)
    firsts = by_step[:, offsets].ravel()
    chosen = firsts[_shuffled(model, rng, len(firsts))]
    indices = chosen.reshape(len(chosen), groups, 1, -1) + stride * np.arange(length)[:, None]
    return indices.reshape(len(chosen), -1).astype(np.int32)


def _shuffled(model: Model, rng: np.random.Generator, samples: int) -> Array:
    groups, epochs, minibatches = model.groups or 1, model.algo.epochs, model.algo.minibatches
    # NumPy shuffles whole machine words fastest.
    ordered = np.arange(samples, dtype=np.intp).reshape(1, groups, -1).repeat(epochs, axis=0)
    indices: Array = rng.permuted(ordered, axis=2, out=ordered).astype(np.int32)
    size = math.ceil(samples / groups / minibatches)
    if size * minibatches * groups > samples:  # a few samples are then used twice
        indices = indices.take(np.arange(size * minibatches), axis=2, mode="wrap")
    indices = indices.reshape(epochs, groups, minibatches, size).swapaxes(1, 2)
    return indices.reshape(epochs * minibatches, groups * size)


def sgd(
    model: Model,
    loss: Callable[[Any, Samples], tuple[Array, Metrics]],
    trainable: Trainable,
    dataset: Dataset,
    minibatches: Array | None,
    learning_rate: Array,
) -> tuple[Trainable, Metrics]:
    """Take a step on each of the `minibatches`, and return the last epoch's mean metrics."""
    algo = model.algo

    def step(trainable: Trainable, indices: Array | None) -> tuple[Trainable, Metrics]:
        minibatch = dataset.minibatch(indices)
        gradients, metrics = jax.grad(loss, has_aux=True)(trainable.parameters, minibatch)
        return trainable.descended(gradients, learning_rate, algo.max_grad_norm), metrics

    trainable, metrics = jax.lax.scan(step, trainable, minibatches, algo.epochs * algo.minibatches)
    return trainable, {name: each[-algo.minibatches :].mean() for name, each in metrics.items()}
