"""A policy that sees its last observations and actions."""

import numpy as np
import pytest
from policies import built

import polyspan as ps

BOX = ps.Space.box([-5, -5, -5], [5, 5, 5])
MIXED = ps.Space.container("Tuple", {0: ps.Space.discrete(3), 1: ps.Space.box([10], [30])})
EPISODES = np.random.default_rng(0).normal(size=(8, 4, 3))  # (steps, envs, width)


def test_the_network_sees_the_observation_and_then_the_latest_pairs():
    policy = built(BOX, MIXED, history=2)
    (w1, b1), (w2, b2) = ((w[0], b[0]) for w, b in policy.member.layers)
    controller, past = policy.start(), np.zeros(14)
    for observation in EPISODES[:, 0]:
        features = policy.normaliser(np, observation[:, None])[:, 0]
        mean, *logits = w2 @ np.tanh(w1 @ np.r_[features, past] + b1) + b2
        mean, index = np.clip(mean, -1, 1), np.argmax(logits)
        past = np.r_[features, mean, np.eye(3)[index], past[:7]]
        assert controller.act(observation) == (index, pytest.approx(20 + 10 * mean, abs=1e-4))


def test_a_reset_or_a_new_start_forgets_and_a_refused_observation_is_not_remembered():
    policy = built(BOX, BOX, history=3)
    controller = policy.start()
    first = [controller.act(observation) for observation in EPISODES[:, 0]]
    assert not np.allclose(controller(EPISODES[0, 0]), first[0])
    controller.reset()
    for observation, action in zip(EPISODES[:, 0], first, strict=True):
        np.testing.assert_array_equal(controller(observation), action)
        for wrong in ([0, 0, np.nan], EPISODES[0]):
            with pytest.raises(ps.InputError):
                controller.act(wrong)
    np.testing.assert_array_equal(policy.start().act(EPISODES[0, 0]), first[0])


def test_predict_carries_a_state_for_each_environment():
    policy, state = built(BOX, BOX, history=3), None
    controllers = [policy.start() for _ in range(4)]
    for step, observations in enumerate(EPISODES):
        starts = np.arange(4) == step - 2
        given, before = state, np.copy(state)
        actions, state = policy.predict(observations, state, starts)
        np.testing.assert_array_equal(given, before)
        for env, controller in enumerate(controllers):
            if starts[env]:
                controller.reset()
            np.testing.assert_allclose(actions[env], controller.act(observations[env]), atol=1e-4)
    action, state = policy.predict(EPISODES[0, 0])
    assert (action.shape, state.shape) == ((3,), (1, 18))


@pytest.mark.parametrize(
    ("state", "starts", "complaint"),
    [
        (np.zeros((4, 5)), None, r"array \(envs, 6\)"),
        (np.full((4, 6), np.nan), None, "not finite"),
        ("none", None, "state must be"),
        (np.zeros((3, 6)), None, "3 environments.*4"),
        (np.zeros((4, 6)), [True, False], "2 flags for 4"),
    ],
)
def test_predict_refuses_a_state_that_does_not_fit(state, starts, complaint):
    with pytest.raises(ps.InputError, match=complaint):
        built(BOX, BOX, history=1).predict(EPISODES[0], state, starts)


def test_act_refuses_a_history_and_any_policy_can_start():
    with pytest.raises(ps.InputError, match=r"policy\.start\(\)"):
        built(BOX, BOX, history=1).act([0, 0, 0])
    plain = built(BOX, BOX)
    np.testing.assert_array_equal(plain.start().act(EPISODES[0]), plain.act(EPISODES[0]))
