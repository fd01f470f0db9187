"""A regression that learns one step of a simulator from its runs, at nearby parameter values.

The inputs are the last few observations and actions, which stand in for any hidden state. The
features are those inputs, their products and random cosines of them, each also times every
parameter. The weights come from ridge regression, so there is nothing to tune or to train.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.spaces import Space

MOST_FEATURES = 1200
COSINES = 120
RIDGES = (1e-3, 1e-5, 1e-7, 1e-9)  # on the nonlinear features, for each sample
VALIDATION = 5  # one run in this many


class TrainingSteps(NamedTuple):
    """Steps of the simulator. The windows end with the newest row."""

    observations: Array  # (n, window, sensors)
    actions: Array  # (n, window, actuators)
    parameters: Array  # (n, parameters), from -1 to 1
    targets: Array  # (n, sensors + 1): the change of each observation, then the reward
    weights: Array  # (n,)
    runs: Array  # (n,), the number of the run


@dataclass(frozen=True)
class Features:
    actuators: Space
    mean: Array
    deviation: Array
    newest: int  # how many inputs the nonlinear features use
    pairs: tuple[Array, Array]
    frequencies: Array
    phases: Array

    @classmethod
    def of(cls, samples: TrainingSteps, actuators: Space, rng: np.random.Generator) -> Self:
        inputs, newest = _inputs(samples.observations, samples.actions, actuators)
        mean = np.average(inputs, 0, samples.weights)
        deviation = np.sqrt(np.average((inputs - mean) ** 2, 0, samples.weights))
        moves = deviation > 1e-9 * np.abs(mean)
        deviation = np.where(moves, deviation, np.inf)
        room = MOST_FEATURES // (1 + samples.parameters.shape[1]) - inputs.shape[1]
        used = np.flatnonzero(moves[:newest])
        first, second = np.triu_indices(len(used))
        fits = len(first) <= room // 2
        pairs = (used[first], used[second]) if fits else (used[: max(room // 2, 0)],) * 2
        count = int(np.clip(room - len(pairs[0]), 0, COSINES))
        # Each cosine follows only a few inputs, as most terms of a physical law do.
        chosen = rng.random((newest, count)) < 2 / max(len(used), 2)
        frequencies = rng.standard_normal((newest, count)) * chosen * rng.uniform(0.3, 1.2, count)
        return cls(
            actuators, mean, deviation, newest, pairs, frequencies, rng.uniform(0, 6.3, count)
        )

    @property
    def linear(self) -> int:
        """How many of the features, which come first, are the constant and the inputs."""
        return 1 + len(self.mean)

    def __call__(self, observations: Array, actions: Array) -> Array:
        inputs = (_inputs(observations, actions, self.actuators)[0] - self.mean) / self.deviation
        near = inputs[..., : self.newest].clip(-8, 8)
        products = near[..., self.pairs[0]] * near[..., self.pairs[1]]
        cosines = np.cos(near @ self.frequencies + self.phases)
        return np.concatenate([np.ones_like(inputs[..., :1]), inputs, products, cosines], axis=-1)


@dataclass(frozen=True)
class Regression:
    features: Features
    coefficients: Array  # (columns of the design, targets)
    errors: Array  # (targets,), typical ones on runs that it did not learn from
    shares: Array  # (targets,), the same as shares of the targets' size

    @classmethod
    def of(cls, samples: TrainingSteps, actuators: Space, rng: np.random.Generator) -> Self:
        features = Features.of(samples, actuators, rng)
        base = features(samples.observations, samples.actions)
        first, second = _monomials(samples.parameters)
        design = np.hstack([_outer(first, base), _outer(second, base[:, : features.linear])])
        nonlinear = np.zeros(design.shape[1], bool)
        nonlinear[: first.shape[1] * base.shape[1]] = np.tile(
            np.arange(base.shape[1]) >= features.linear, first.shape[1]
        )
        tested = samples.runs % VALIDATION == 1
        targets, weights = samples.targets, samples.weights

        # Steps that no smooth function fits, such as impacts, are found on a part and count less.
        part, robust = slice(None, None, max(1, len(design) // (3 * design.shape[1]))), weights
        for _ in range(3):
            rough = _ridge(
                *_moments(design[part], targets[part], robust[part]), nonlinear, RIDGES[1]
            )
            misses = np.abs(design @ rough - targets)[:, :-1]
            worst = (misses / (np.quantile(misses, 0.7, axis=0) + 1e-300)).max(axis=1).clip(max=1e6)
            robust = weights / (1 + (worst / 5) ** 4)
        weights = robust

        gram, moments = _moments(design[~tested], targets[~tested], weights[~tested])
        tries = np.array([_ridge(gram, moments, nonlinear, ridge) for ridge in RIDGES])
        misses = design[tested] @ tries - targets[tested]
        errors = np.array([typical_size(each, samples.weights[tested]) for each in misses])
        sizes = typical_size(targets[tested], samples.weights[tested]) + 1e-300
        # The largest ridge that does about as well, since a small one amplifies sensor noise.
        best = (errors <= np.maximum(1.3 * errors.min(axis=0), 1e-4 * sizes)).argmax(axis=0)
        columns = np.arange(targets.shape[1])
        errors = errors[best, columns]
        return cls(features, tries[best, :, columns].T, errors, errors / sizes)

    def at(self, parameters: Array) -> Array:
        """The weights (S, features, targets) for each of `parameters` (S, parameters)."""
        first, second = _monomials(parameters)
        linear, targets = self.features.linear, self.coefficients.shape[1]
        split = len(self.coefficients) - second.shape[1] * linear
        weights = first @ self.coefficients[:split].reshape(first.shape[1], -1)
        weights = weights.reshape(len(parameters), -1, targets)
        squares = second @ self.coefficients[split:].reshape(-1, linear * targets)
        weights[:, :linear] += squares.reshape(-1, linear, targets)
        return weights


def typical_size(errors: Array, weights: Array) -> Array:
    """The weighted root mean square of each column, with its largest twentieth cut down."""
    squares = np.nan_to_num(errors**2, nan=np.inf) * (weights / weights.mean())[:, None]
    largest = np.quantile(squares, 0.95, axis=0, method="lower")
    return np.sqrt(np.minimum(squares, largest).mean(axis=0))


def _inputs(observations: Array, actions: Array, space: Space) -> tuple[Array, int]:
    """Newest first, with differences for older observations, and how many count as the newest."""
    rows = [observations[..., -1, :], _encoded(actions[..., -1, :], space)]
    for age in range(1, observations.shape[-2]):
        change = observations[..., -age, :] - observations[..., -age - 1, :]
        rows += [change, _encoded(actions[..., -age - 1, :], space)]
    return np.concatenate(rows, axis=-1), sum(row.shape[-1] for row in rows[:3])


def _encoded(actions: Array, space: Space) -> Array:
    """With discrete actions one-hot."""
    if space.continuous.all():
        return actions
    columns = [actions[..., space.continuous]]
    for index in np.flatnonzero(~space.continuous):
        columns.append(actions[..., [index]] == np.arange(space.low[index], space.high[index]) + 1)
    return np.concatenate(columns, axis=-1)


def _monomials(parameters: Array) -> tuple[Array, Array]:
    """Those of degree 0 and 1, and those of degree 2: all of them if they are few, else squares."""
    count = parameters.shape[1]
    first, second = np.triu_indices(count) if count <= 5 else (np.arange(count),) * 2
    ones = np.ones((len(parameters), 1))
    return np.hstack([ones, parameters]), parameters[:, first] * parameters[:, second]


def _outer(left: Array, right: Array) -> Array:
    return (left[:, :, None] * right[:, None]).reshape(len(left), left.shape[1] * right.shape[1])


def _moments(design: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
    roots = np.sqrt(weights / weights.sum())[:, None]
    weighted = design * roots
    return weighted.T @ weighted, weighted.T @ (targets * roots)


def _ridge(gram: Array, moments: Array, nonlinear: Array, ridge: float) -> Array:
    return np.linalg.solve(gram + np.diag(np.where(nonlinear, ridge, 1e-4 * ridge)), moments)
