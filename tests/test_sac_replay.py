"""SAC's replay buffer, against plain loops."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import polyspan as ps
from polyspan.policy.distribution import Distribution
from polyspan.policy.normaliser import Normaliser
from polyspan.policy.step import PolicyStep
from polyspan.training.collect.scaling import Scaling
from polyspan.training.sac.block import Block
from polyspan.training.sac.replay import Replay, n_step_returns
from polyspan.training.transitions import Transitions

STEP = PolicyStep(1, Distribution((True,), (), squashed=True))
PLAIN = Scaling.start(1, normalise=False)


def rollout_of(rewards, **fields):
    """Each step's input is its reward."""
    rewards = np.array(rewards, np.float32)
    rows, flags = rewards[:, None], np.zeros(rewards.shape, bool)
    rollout = Transitions(rows, rows + 1, rows, rows, 0 * rows, rewards, flags, flags, ~flags)
    return rollout._replace(**fields)


def scaling_of(mean, scale, origin):
    normaliser = Normaliser(np.full((1, 1), mean), np.full((1, 1), scale), np.array(10.0))
    return Scaling(normaliser, PLAIN.moments._replace(origin=np.full((1, 1), origin)), True)


def whole_batch(replay, step, scaling):
    rows, none = replay.rows[None, : replay.count], np.zeros(1)
    block = Block(rows, replay.normaliser(step, scaling), replay.reward_scale, none, none)
    return jax.jit(Block.batch)(block, 0)


@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(1, 8))
def test_n_step_returns_never_cross_an_episode_or_a_step_that_was_not_taken(seed, n, steps):
    rng, gamma = np.random.default_rng(seed), 0.9
    terminated, truncated, invalid = rng.random((3, steps, 3)) < 0.2
    rewards = rng.normal(size=(steps, 3))
    rollout = rollout_of(rewards, terminated=terminated, truncated=truncated, valid=~invalid)
    sums, lasts, discounts = n_step_returns(rollout, gamma, n)
    for first, env in zip(*np.nonzero(~invalid), strict=True):
        total = 0
        for t in range(first, first + n):
            total += gamma ** (t - first) * rewards[t, env]
            if terminated[t, env] or truncated[t, env] or t + 1 == steps or invalid[t + 1, env]:
                break
        discount = 0 if terminated[t, env] else gamma ** (t + 1 - first)
        found = sums[first, env], lasts[first, env], discounts[first, env]
        np.testing.assert_allclose(found, (total, t, discount), atol=1e-5)


@given(st.integers(0, 2**32), st.integers(1, 30), st.integers(1, 25))
def test_the_latest_valid_steps_are_replayed_also_by_a_state_that_was_kept(seed, size, rollouts):
    rng, algo = np.random.default_rng(seed), ps.SAC(buffer_size=size)
    replay, added, kept = Replay.start(STEP, 0), [], []
    for numbers in np.arange(1, 6 * rollouts + 1).reshape(-1, 3, 2):
        valid = (rng.random((3, 2)) < 0.8) | (numbers == 1)
        replay = replay.plus(algo, STEP, rollout_of(numbers, valid=valid), PLAIN)
        added += numbers[valid].tolist()
        kept.append((replay, set(added[-size:])))
    for replay, latest in kept[-3:]:  # a checkpoint can be two iterations old
        assert set(replay.sample(algo, rng, 4)[..., -2].ravel()) == latest


def test_replayed_inputs_follow_the_normaliser_and_an_empty_history_stays_zero():
    step, offset = PolicyStep(1, STEP.distribution, history=1), 1e9
    then, now = scaling_of(offset + 2, 0.5, offset), scaling_of(offset + 4, 0.25, offset)
    # The observations are the offset plus 8, then plus 62. The first step has no history yet.
    inputs, next_inputs = np.float32([[3, 0, 0], [30, 3, 0.7]])[:, None, :, None]
    rollout = rollout_of([[-5]], inputs=inputs, next_inputs=next_inputs, actions=np.ones((1, 1, 1)))
    batch = whole_batch(Replay.start(step, 0).plus(ps.SAC(), step, rollout, then), step, now)
    np.testing.assert_allclose(batch.inputs.ravel(), [1, 0, 0])
    np.testing.assert_allclose(batch.next_inputs.ravel(), [10, 1, 0.7])
    np.testing.assert_allclose([batch.actions[0], batch.rewards], [[np.tanh(1)], [-1]], rtol=1e-6)


def test_the_critics_extras_are_standardised_over_the_valid_steps():
    extras, valid = np.float32([[[100, 104, -7]]]), np.array([[True, True, False]])
    rollout = rollout_of([[1, 2, 3]], extras=extras, next_extras=extras + 2, valid=valid)
    batch = whole_batch(Replay.start(STEP, 1).plus(ps.SAC(), STEP, rollout, PLAIN), STEP, PLAIN)
    np.testing.assert_allclose(batch.inputs, [[1, 2], [-1, 1]])
    np.testing.assert_allclose(batch.next_inputs, [[2, 3], [0, 2]])
