"""`span`: its stress, its effort and its tempo."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import SMALL, Cue

import polyspan as ps
from polyspan.policy.distribution import Distribution
from polyspan.training.home import _best
from polyspan.training.stress import Stress

PLAIN, STRESSED = [0.5, 0.5, 0], [0, 0, 1]


class Thruster(gym.Env):
    """A mass that sees a constant, its place and its speed, and is paid for the push it gets."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-10, 10, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = np.array([1, *self.np_random.normal(size=2)], np.float32), 0
        return self.state.copy(), {}

    def step(self, action):
        assert action in self.action_space
        self.state[1:] += 0.1 * self.state[2], 0.1 * action[0]
        self.age += 1
        return self.state.copy(), float(action[0]), False, self.age == 8, {}


def test_the_anchors_are_one_policy_at_first_and_then_part():
    metrics = ps.train(Cue, method=ps.Span(tempo=0), steps=4000, **SMALL).history.metrics
    early = metrics["steps"] < 0.38 * 4000
    assert metrics["weight_distance"][early].max() < 1e-3 < 0.01 < metrics["weight_distance"][-1]


def test_the_loss_sees_the_raw_sample_and_only_stressed_lanes_get_another(updates):
    history = ps.train(Thruster, steps=4000, workers=0, **SMALL).history
    for (_, rollout, _), lanes in ((updates[0], [0, 0, 0, 0]), (updates[-2], [0, 0, 1, 1])):
        changed = np.abs(rollout.rewards - 10 * rollout.actions[:, 0].clip(-1, 1)) > 1e-4
        assert changed.any(axis=0).tolist() == lanes
    late = history.ended_at > 0.5 * 4000
    assert not history.stressed[history.ended_at < 0.35 * 4000].any()
    assert history.stressed[late].mean() == pytest.approx(0.5, abs=0.03)
    plain = history.returns[history.stressed == 0]
    assert history.metrics["return"][-1] == pytest.approx(plain[-50:].mean())


def test_five_lanes_still_report_episodes_that_outlast_many_rollouts():
    algo = replace(SMALL["algo"], num_envs=5, rollout_steps=8, epochs=1)
    history = ps.train("Pendulum-v1", steps=5000, **SMALL | {"algo": algo}).history
    late = history.stressed[history.ended_at > 4000]
    assert late.any() and not late.all()


def test_the_compiled_collector_stresses_the_same_lanes(updates):
    ps.train("CartPole-v1", steps=4000, normalise_observations=False, **SMALL)
    slipped = []
    for _, rollout, _ in updates[-12:-1]:
        pushed_right = rollout.next_inputs[:, 1] > rollout.inputs[:, 1]
        slipped.append(pushed_right != rollout.actions[:, 0])
    assert np.vstack(slipped).any(axis=0).tolist() == [False, False, True, True]


def test_the_stressed_anchor_keeps_strength_to_spare():
    method = ps.Span(effort=0.3, together=0, spread=1)
    policy = ps.train(Thruster, method=method, steps=8000, workers=0, **SMALL)
    plain, stressed = (policy.at(point).act([1, 0, 4])[0] for point in (PLAIN, STRESSED))
    assert plain > 9 and 3 < stressed < plain - 1


def test_the_first_two_anchors_scale_the_speed_alone():
    policy = ps.train(Thruster, steps=4000, workers=0, **SMALL)
    slow, quick = policy.actor.layers[0].weight[:2]
    gains = quick / ((slow + quick) / 2)
    np.testing.assert_allclose(gains, np.tile([1, 1, 1.25], (len(gains), 1)), atol=0.03)
    without = ps.train(Thruster, method=ps.Span(tempo=0), steps=4000, workers=0, **SMALL)
    seen = np.random.default_rng(0).normal(size=(20, 3))
    np.testing.assert_allclose(policy.at(PLAIN).act(seen), without.at(PLAIN).act(seen), atol=1e-4)


@given(st.integers(2, 9), st.integers(1, 4), st.floats(0, 1))
def test_stress_falls_only_on_points_near_a_stressed_anchor(anchors, groups, progress):
    method = ps.Span(anchors=anchors)
    points = method.draw(np.random.default_rng(0), groups, progress)
    levels = method.stress_levels(points.astype(np.float32))
    assert points.shape == (anchors, groups) and points.sum(axis=0) == pytest.approx(1)
    assert not levels[: groups // 2].any() and (progress > 0.4 or not levels.any())
    assert not replace(method, stress=0).stress_levels(points).any()


def test_a_stress_of_zero_changes_no_action_and_slips_are_valid_options():
    distribution, rng = Distribution((True, False), (3,)), np.random.default_rng(0)
    stress = Stress.draw(rng, distribution, np.repeat([0, 1], 500))
    samples = np.tile([[0.5], [7], [2]], 1000)
    driven = stress.drive(np, distribution, samples, stress.slips(rng, distribution, 1)[0])
    np.testing.assert_array_equal(driven[:, :500], samples[:, :500])
    assert np.log(driven[1, 500:] / 7).std() == pytest.approx(0.2, rel=0.15)
    assert set(driven[2, 500:]) == {0, 1, 2}


def test_the_first_point_gives_way_only_to_a_clear_lead():
    starts = np.array([[0.0], [100], [-50], [30]])
    assert _best(np.add(starts, [0, 1, 0.5])) == 1
    assert _best(np.add(starts, [[0, 9], [0, -6], [0, 4], [0, -3]])) == 0
    assert _best(np.add(starts, [np.nan, 1, 2])) == 2
