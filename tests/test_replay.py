"""Equations from a given state: recovering it, replaying from it, and holding it in float32."""

import numpy as np
import pytest

import polyspan as ps
from polyspan.envs.precision import check_float32


class Slider(ps.Equations):
    factors = {"push": "0.1 m"}
    observation_space, action_space = ps.Space.box([-np.inf], [np.inf]), ps.Space.box([-1], [1])
    limit, start_spread = 10, (0.7,)

    def step(self, xp, state, action, factors):
        return state + 0.1 * factors["push"] * action, state[0], state[0] != state[0]


def slider(**changes):
    return ps.task(type("Changed", (Slider,), changes))


@pytest.mark.parametrize(
    ("env", "factor"),
    [
        ("CartPole-v1", "pole_length"),
        ("Acrobot-v1", "link_mass"),
        ("Pendulum-v1", "mass"),
        (Slider, "push"),
    ],
)
def test_replay_from_observed_states_repeats_each_system_s_steps(env, factor):
    task, values, rng = ps.task(env), np.array([0.5, 2.0]), np.random.default_rng(0)
    family = task.family
    actions = rng.integers(2, size=(2, 4, 1, 3)).astype(float)  # (systems, steps, width, segments)
    starts, steps = [], []
    for system, value in enumerate(values):
        envs = task.at({factor: value}).open(3)
        starts.append(envs.reset(np.arange(3), rng.integers(99, size=3)))
        steps.append([envs.step(action, np.ones(3, bool)) for action in actions[system]])
    states = np.array([family.state_of(each) for each in starts])
    replay = family.replay({factor: values}, states, actions)
    for name in ("observations", "rewards"):
        expected = [[getattr(step, name) for step in each] for each in steps]
        np.testing.assert_allclose(getattr(replay, name), expected, atol=1e-12)
    np.testing.assert_allclose(family.observe_states(replay.states[1]), replay.observations[1, -1])

    shared = family.replay({factor: values}, states[1], actions[1])
    np.testing.assert_allclose(shared.observations[1], replay.observations[1])
    none = family.replay({}, states[0], actions[0, :0])
    assert none.rewards.shape == (1, 0, 3) and (none.states == states[:1]).all()


def test_replay_marks_only_the_unstable_system():
    replay = Slider().replay({"push": [1, np.inf]}, np.zeros((1, 1)), np.ones((2, 1, 1)))
    np.testing.assert_array_equal(replay.observations[:, :, 0, 0], [[0.1, 0.2], [np.nan] * 2])


def test_an_own_observe_hides_the_state_unless_state_of_undoes_it():
    doubled = {"observe": lambda _, xp, state: 2 * state}
    assert slider(**doubled).family.state_of(np.ones((1, 1))) is None
    with pytest.raises(ps.InputError, match="the result of state_of must be"):
        slider(**doubled, state_of=lambda _, observations: observations.T / 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observe": lambda _, xp, s: s + 1e8}, r"observation 0 is about 1e\+08"),
        ({"observe": lambda _, xp, s: (s + 1e8) - 1e8}, "observation 0"),
        ({"observe": lambda _, xp, s: 1 + 1e-9 * s}, "observation 0 is about 1 "),
        ({"starts": lambda _, u: 1e8 + u, "observe": lambda _, xp, s: s - 1e8}, "observation 0"),
        ({"starts": lambda _, u: 5e6 + 10 * u, "limit": 500}, r"state 0 is about 5e\+06"),
    ],
)
def test_what_float32_would_lose_is_refused(changes, message):
    with pytest.raises(ps.InputError, match=f"Changed: {message}.*float32"):
        check_float32(slider(**changes))


def test_what_float32_holds_is_let_through():
    harmless = [
        slider(observe=lambda _, xp, s: s + 1e4),
        slider(observe=lambda _, xp, s: s * 1e12),
        slider(observe=lambda _, xp, s: 0 * s + 1e8 + 0.1),
        slider(observe=lambda _, xp, s: xp.sin(s) ** 2 + xp.cos(s) ** 2),
        slider(step=lambda _, xp, s, a, f: (s + 1e-10, s[0], s[0] > 9)),
        ps.task(Slider, push=(0.5, 2)),
    ]
    for name in ("CartPole-v1", "Acrobot-v1", "Pendulum-v1"):
        harmless.append(ps.task(type("Own", (type(ps.task(name).family),), {})))
    assert [check_float32(task) for task in harmless] == [None] * 9
