"""Fitting an actor to a controller's actions, by Adam on random minibatches."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from polyspan.arrays import Array, Namespace
from polyspan.policy.distribution import Distribution
from polyspan.policy.network import Actor, Layer
from polyspan.policy.policy import Policy
from polyspan.policy.step import PolicyStep
from polyspan.training.compiling import compiled, product
from polyspan.training.imitation.examples import Examples

BATCH_SIZE = 256
SEQUENCE_LENGTH = 16  # steps, through which a GRU's gradients flow
NUMBERS_PER_CALL = 2_000_000  # limits the minibatches that one call of the program gets
LEARNING_RATE = 3e-3
RIDGE = 1e-3  # directions of the inputs with less variance than this are shrunk, not stretched
MOST_WHITENED = 512  # inputs
KNEE = 0.02  # the Huber loss is quadratic up to this share of an action's standard deviation
OVERSHOOT = 0.05  # the weight of an error that clipping to the action's bounds hides
SMOOTHING = 0.03  # keeps every discrete action possible, so that fine-tuning can explore


class Coordinates(NamedTuple):
    """Adam works on whitened inputs and standardised outputs. Both maps fold into the weights.

    The steps of a history are nearly equal, and a controller acts on their small differences.
    Without whitening, Adam would be very slow to find those. Directions that never vary get no
    weight: a linear controller's history has many, and random weights there make the copy unstable.
    """

    whitening: Array | None  # (inputs, inputs), without a GRU's memory
    mean: Array  # (outputs,)
    std: Array

    @classmethod
    def of(cls, examples: Examples, step: PolicyStep) -> Self:
        inputs, whitening = examples.inputs[: step.input_size - step.memory], None
        if len(inputs) <= MOST_WHITENED and not step.picture:
            variances, axes = np.linalg.eigh(inputs.astype(float) @ inputs.T / inputs.shape[1])
            gains = np.sqrt(variances.clip(0)) / (variances + RIDGE)
            whitening = (axes * gains @ axes.T).astype(np.float32)
        count, size = step.distribution.num_continuous, step.distribution.size
        mean, std = np.zeros(size, np.float32), np.ones(size, np.float32)
        mean[:count] = examples.labels[:count].mean(axis=1)
        std[:count] = np.maximum(examples.labels[:count].std(axis=1), 1e-6)
        return cls(whitening, mean, std)

    def folded(self, xp: Namespace, actor: Actor) -> Actor:
        """The actor that takes plain inputs, and gives outputs in the policy's units."""
        *hidden, (weight, bias) = self._whitened(xp, actor.layers)
        last = Layer(self.std[:, None] * weight, self.std * bias + self.mean)
        return actor._replace(layers=(*hidden, last), gru=self._whitened(xp, actor.gru))

    def _whitened(self, xp: Namespace, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        if self.whitening is None or not layers:
            return layers
        (weight, bias), *rest = layers
        memory = weight.shape[2] - len(self.whitening)  # a GRU's output comes before the inputs
        parts = weight[..., :memory], weight[..., memory:] @ self.whitening
        return Layer(xp.concatenate(parts, axis=2), bias), *rest


@dataclass(frozen=True)
class Objective:
    activation: str
    step: PolicyStep

    def __call__(self, actor: Actor, coordinates: Coordinates, sequences: Examples) -> Array:
        """The mean loss over `sequences`, whose arrays are (steps, rows, sequences)."""
        actor, size = coordinates.folded(jnp, actor), self.step.input_size - self.step.memory

        def one_step(memory: Array, batch: Examples) -> tuple[Array, Array]:
            inputs = jnp.concatenate([batch.inputs[:size], jnp.where(batch.firsts, 0, memory)])
            outputs, new = actor.run(jnp, self.activation, self.step.picture, inputs, None, product)
            outputs = self.step.distribution.masked(jnp, outputs, batch.masks)
            loss = self._continuous(outputs, batch.labels, coordinates.std)
            return memory if new is None else new, loss + self._discrete(outputs, batch)

        return jax.lax.scan(one_step, sequences.inputs[0, size:], sequences)[1].mean()

    def _continuous(self, outputs: Array, labels: Array, std: Array) -> Array:
        """The absolute error, so that the copy can follow a controller that jumps."""
        distribution, count = self.step.distribution, self.step.distribution.num_continuous
        means, labels = outputs[:count], labels[:count]
        at_bound = np.array(distribution.bounded, bool)[:, None] & (jnp.abs(labels) > 1 - 1e-6)
        weights = jnp.where(at_bound & (means * labels > 1), OVERSHOOT, 1)
        errors = optax.huber_loss((means - labels) / std[:count, None], delta=KNEE) / KNEE
        return (weights * errors).sum(axis=0)

    def _discrete(self, outputs: Array, batch: Examples) -> Array:
        """The cross-entropy, with label smoothing over the options that are allowed."""
        distribution, count = self.step.distribution, self.step.distribution.num_continuous
        if not distribution.discrete_sizes:
            return 0
        discrete = Distribution((), distribution.discrete_sizes)
        logits = outputs[count : distribution.size]
        uniform = discrete.masked(jnp, jnp.zeros_like(logits), batch.masks)
        likelihood = discrete.log_probability(jnp, logits, batch.labels[count:])
        return SMOOTHING * discrete.kl(jnp, uniform, logits) - likelihood


class Regression:
    """Each call of `fit` goes on from the weights that the last one left."""

    def __init__(self, untrained: Policy, first: Examples, rng: np.random.Generator) -> None:
        self.untrained, self.actor, self.rng = untrained, untrained.actor, rng
        self.objective = Objective(untrained.activation, untrained.step)
        self.coordinates = Coordinates.of(first, untrained.step)

    def fit(self, examples: Examples, updates: int) -> Policy:
        """The learning rate falls linearly to zero over about so many `updates`."""
        rows, steps = examples.inputs.shape
        per_call = int(np.clip(NUMBERS_PER_CALL / (BATCH_SIZE * rows), 1, 100))
        calls, length = -(-updates // per_call), SEQUENCE_LENGTH if self.actor.gru else 1
        all_rates = np.linspace(LEARNING_RATE, 0, calls * per_call, False, dtype=np.float32)
        state = self.actor, optax.scale_by_adam().init(self.actor)
        for rates in all_rates.reshape(calls, per_call):
            starts = self.rng.integers(steps, size=(per_call, 1, BATCH_SIZE // length))
            batches = _columns(examples, (starts + np.arange(length)[:, None]) % steps)
            state = compiled(_updates)(self.objective, state, self.coordinates, batches, rates)
        self.actor = jax.tree.map(np.array, state[0])
        return replace(self.untrained, actor=self.coordinates.folded(np, self.actor))


State = tuple[Actor, optax.OptState]


def _columns(examples: Examples, indices: Array) -> Examples:
    """Arrays (minibatches, steps, rows, sequences), for `indices` without the axis of rows."""
    return jax.tree.map(lambda part: np.moveaxis(part[:, indices], 0, 2), examples)


def _updates(
    objective: Objective, state: State, coordinates: Coordinates, batches: Examples, rates: Array
) -> State:
    def update(state: State, given: tuple[Examples, Array]) -> tuple[State, None]:
        (actor, moments), (batch, rate) = state, given
        gradients = jax.grad(objective)(actor, coordinates, batch)
        direction, moments = optax.scale_by_adam().update(gradients, moments)
        return (jax.tree.map(lambda p, d: p - rate * d, actor, direction), moments), None

    return jax.lax.scan(update, state, (batches, rates))[0]
