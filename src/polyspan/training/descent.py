"""The one update loop: Adam over shuffled minibatches."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from polyspan.arrays import Array
from polyspan.training.model import Model
from polyspan.training.packing import Rows
from polyspan.training.rollout import Samples

Metrics = dict[str, Array]


class Fit(NamedTuple):
    """Parameters with their optimiser's state."""

    parameters: Any
    optimiser: Any

    @classmethod
    def start(cls, model: Model, parameters: Any) -> "Fit":
        # Adam's state starts at zero, and making it in NumPy compiles nothing.
        shapes = jax.eval_shape(_optimiser(model).init, parameters)
        return cls(parameters, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))


def _optimiser(model: Model) -> optax.GradientTransformation:
    limit = model.algo.max_grad_norm
    clip = optax.clip_by_global_norm(limit) if limit else optax.identity()
    # On one long vector Adam is one kernel, and not one for each weight matrix.
    return optax.flatten(optax.chain(clip, optax.scale_by_adam(eps=1e-5)))


def shuffle(model: Model, rng: np.random.Generator, samples: int) -> Array | None:
    """The samples of each minibatch of each epoch, or None if each epoch takes them all at once.

    A minibatch takes equally many from every group.
    """
    groups, epochs, minibatches = model.groups or 1, model.algo.epochs, model.algo.minibatches
    if minibatches == 1:
        return None
    # NumPy shuffles whole machine words fastest.
    ordered = np.arange(samples, dtype=np.intp).reshape(1, groups, -1).repeat(epochs, axis=0)
    columns: Array = rng.permuted(ordered, axis=2, out=ordered).astype(np.int32)
    size = math.ceil(samples / groups / minibatches)
    if size * minibatches * groups > samples:  # a few samples then serve twice
        columns = columns.take(np.arange(size * minibatches), axis=2, mode="wrap")
    columns = columns.reshape(epochs, groups, minibatches, size).swapaxes(1, 2)
    return columns.reshape(epochs * minibatches, groups * size)


def descend(
    model: Model,
    loss: Callable[[Any, Samples], tuple[Array, Metrics]],
    fit: Fit,
    rows: Rows,
    order: Array | None,
    rate: Array,
) -> tuple[Fit, Metrics]:
    """Take a step on each minibatch in `order`, and return the last epoch's mean metrics."""

    def step(fit: Fit, chosen: Array | None) -> tuple[Fit, Metrics]:
        minibatch = rows.samples(chosen)
        gradient, metrics = jax.grad(loss, has_aux=True)(fit.parameters, minibatch)
        direction, optimiser = _optimiser(model).update(gradient, fit.optimiser)
        parameters = jax.tree.map(lambda p, d: p - rate * d, fit.parameters, direction)
        return Fit(parameters, optimiser), metrics

    fit, metrics = jax.lax.scan(step, fit, order, model.algo.epochs * model.algo.minibatches)
    return fit, {name: each[-model.algo.minibatches :].mean() for name, each in metrics.items()}
