"""The replay buffer: a ring of transitions in NumPy, which is written in place.

The normaliser moves while we train. So the buffer holds observations in the environment's units,
and a minibatch is normalised when it is used.
"""

from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.normaliser import Normaliser
from polyspan.policy.step import PolicyStep
from polyspan.training.algorithms.sac import SAC
from polyspan.training.collect.scaling import Moments, Scaling, Sums
from polyspan.training.transitions import Transitions

# The state that is kept for a checkpoint shares its rows with the states after it. The ring is so
# many rollouts longer than what is replayed, so that those states never overwrite a row of it.
SPARE_ROLLOUTS = 4


class Replay(NamedTuple):
    """A row holds the inputs, the next inputs, the action, the reward and the discount."""

    rows: Array  # (transitions, width); it grows until it has the ring's length
    count: Array  # (): how many transitions were ever added
    reward_squares: Array  # (): the sum over them
    highest_reward: Array  # (): or 0 if that is higher, which is what an ended episode pays
    extras: Moments | None

    @classmethod
    def start(cls, step: PolicyStep, extras: int) -> "Replay":
        width = 2 * (step.input_size + extras) + step.distribution.num_continuous + 2
        moments = Moments.start(extras) if extras else None
        return cls(
            np.zeros((0, width), np.float32), np.array(0), np.zeros(()), np.zeros(()), moments
        )

    def plus(self, algo: SAC, step: PolicyStep, rollout: Transitions, scaling: Scaling) -> "Replay":
        """With the valid steps of a `rollout`, whose inputs `scaling` has normalised."""
        new, rows = _rows(algo, step, rollout, _input_normaliser(step, scaling)), self.rows
        ring, count = algo.buffer_size + SPARE_ROLLOUTS * rollout.valid.size, self.count + len(new)
        if len(rows) <= count and len(rows) < ring:
            rows = np.pad(rows, ((0, min(count + count // 2 + 1, ring) - len(rows)), (0, 0)))
        rows = np.require(rows, requirements="W")  # those of a checkpoint may be read-only
        rows[np.arange(self.count, count) % len(rows)] = new
        rewards = rollout.rewards[rollout.valid].astype(float)
        squares = np.array(self.reward_squares + np.square(rewards).sum())
        highest = np.array(rewards.max(initial=self.highest_reward))
        extras = self.extras
        if extras and len(new):
            seen = rollout.extras.swapaxes(0, 1)[:, rollout.valid].astype(float)
            extras = extras.plus(np, Sums.start(np, seen).plus(np, seen, True), len(new))
        return Replay(rows, np.array(count), squares, highest, extras)

    def sample(self, algo: SAC, rng: np.random.Generator, updates: int) -> Array:
        """Uniformly drawn rows: (updates, batch size, width)."""
        oldest = max(self.count - algo.buffer_size, 0)
        indices = rng.integers(oldest, max(self.count, 1), (updates, algo.batch_size))
        return self.rows.take(indices % len(self.rows), axis=0)

    def normaliser(self, step: PolicyStep, scaling: Scaling) -> Normaliser:
        """From the inputs in the rows to those of the networks."""
        mean, scale, clip = _input_normaliser(step, scaling)
        if self.extras:
            more = self.extras.normaliser(np)
            clip = np.vstack([np.full_like(mean, clip), np.full_like(more.mean, more.clip)])
            mean, scale = np.vstack([mean, more.mean]), np.vstack([scale, more.scale])
        return Normaliser(*(x.astype(np.float32) for x in (mean, scale, clip)))

    @property
    def reward_scale(self) -> Array:
        """Rewards are divided by their root mean square, so that their unit does not matter."""
        return np.float32(1 / (np.sqrt(self.reward_squares / max(self.count, 1)) or 1))


def n_step_returns(rollout: Transitions, gamma: float, n: int) -> tuple[Array, Array, Array]:
    """Σₖ γᵏ·rₜ₊ₖ over up to `n` steps, the step at which each sum stops, and the discount after it.

    A sum also stops where its episode or the rollout does. Each result is (steps, envs).
    """
    steps, envs = np.indices(rollout.valid.shape)
    goes_on = np.zeros_like(rollout.valid)
    goes_on[:-1] = rollout.valid[1:] & ~rollout.ended[:-1]
    sums, last = rollout.rewards, steps
    for k in range(1, n):
        longer = goes_on[last, envs]
        last = last + longer
        sums = sums + longer * gamma**k * rollout.rewards[last, envs]
    return sums, last, gamma ** (last - steps + 1) * ~rollout.terminated[last, envs]


def _rows(algo: SAC, step: PolicyStep, rollout: Transitions, normaliser: Normaliser) -> Array:
    rewards, last, discounts = n_step_returns(rollout, algo.gamma, algo.n_steps)
    valid = steps, envs = np.nonzero(rollout.valid)

    def seen(inputs: Array, extras: Array, at: Array) -> Array:
        raw = _raw(step, normaliser, inputs[at, :, envs].T)
        return raw if extras is None else np.vstack([raw, extras[at, :, envs].T])

    columns = [
        seen(rollout.inputs, rollout.extras, steps),
        seen(rollout.next_inputs, rollout.next_extras, last[valid]),
        step.distribution.as_inputs(np, rollout.actions[steps, :, envs].T),
        rewards[valid],
        discounts[valid],
    ]
    return np.vstack(columns).T


def _raw(step: PolicyStep, normaliser: Normaliser, inputs: Array) -> Array:
    """Undo the `normaliser`. The zeros of a history that is not yet full become NaN."""
    raw = normaliser.mean + inputs / np.where(normaliser.scale == 0, 1, normaliser.scale)
    raw[step.features :][inputs[step.features :] == 0] = np.nan
    return raw


def _input_normaliser(step: PolicyStep, scaling: Scaling) -> Normaliser:
    """That of all inputs, with the history's. It takes observations less the run's first one.

    So a large offset costs no precision in the buffer's float32.
    """

    def for_inputs(features: Array, action: float) -> Array:
        past_step = np.vstack([features, np.full((step.distribution.size, 1), action)])
        return np.vstack([features, *[past_step] * step.history])

    mean, scale, clip = map(np.asarray, scaling.normaliser)
    mean = mean - np.asarray(scaling.moments.origin)
    return Normaliser(for_inputs(mean, 0), for_inputs(scale, 1), clip)
