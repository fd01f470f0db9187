"""Defaults follow the environment, and a run that is failing says so."""

import warnings
from contextlib import ExitStack
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import SMALL, Steady

import polyspan as ps
from polyspan.policy.distribution import Distribution
from polyspan.training.config import resolve, resolve_for
from polyspan.training.config.profile import Profile, RandomPlay
from polyspan.training.config.rules import gamma_for_ending_cost
from polyspan.training.iteration import Outcomes
from polyspan.training.run.diagnostics import SATURATED_ROWS, Diagnostics
from polyspan.training.run.progress import Display
from polyspan.training.transitions import Transitions


class Ledge(gym.Env):
    """Each step costs about 1. An action beyond 0.8 is a fall, which costs `penalty`."""

    observation_space = gym.spaces.Box(-2, 2, (2,), np.float32)

    def __init__(self, penalty=30.0, actions=1):
        self.action_space, self.penalty = gym.spaces.Box(-1, 1, (actions,)), penalty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        fell = bool(action[0] > 0.8)
        return np.zeros(2, np.float32), -self.penalty if fell else -1.0, fell, False, {}


class Screen(Ledge):
    observation_space = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        return np.zeros((8, 8, 3), np.uint8), {}

    def step(self, action):
        return np.zeros((8, 8, 3), np.uint8), 0.0, True, False, {}


def limited(steps):
    return gym.wrappers.TimeLimit(Steady(10**6), steps)


def settings_of(env, **given):
    return resolve_for(ps.task(env), given)


@pytest.mark.parametrize(
    ("env", "gamma", "gae_lambda"),
    [
        (partial(limited, 50), 0.96, 0.8),
        (partial(limited, 200), 0.99, 0.95),
        (partial(limited, 5000), 0.998, 0.97),
        (partial(Steady, 100), 0.98, 0.9),  # it keeps its own time limit
        (partial(Steady, 100, terminal=True), 0.98, 0.9),
        (partial(Steady, 2), 0.95, 0.8),
        (partial(Steady, 10**6), 0.99, 0.95),
        (partial(Ledge, 30), 0.93, 0.86),
        (partial(Ledge, 1), 0.99, 0.95),  # no useful horizon is short enough
        (partial(Ledge, 1000), 0.99, 0.95),
    ],
)
def test_the_horizon_follows_the_episodes(env, gamma, gae_lambda):
    algo = settings_of(env).algo
    assert (algo.gamma, algo.gae_lambda) == (gamma, gae_lambda)


@given(st.floats(10, 2000))
def test_failing_never_pays_at_the_discount_that_is_chosen_for_it(cost):
    assert 1 / (1 - gamma_for_ending_cost(cost)) <= cost * (1 + 1e-9)


def test_exploration_follows_the_actions_and_rollouts_the_budget():
    assert settings_of(Steady).algo.entropy_bonus > 0 == settings_of(Ledge).algo.entropy_bonus
    log_stds = [settings_of(partial(Ledge, actions=n)).network.log_std for n in (3, 6, 50)]
    assert log_stds == [-0.5, -0.8, -1.2]
    lengths = [settings_of(Steady, steps=n).algo.rollout_steps for n in (1, 150_000, 10**7)]
    assert lengths == [32, 64, 128]


@pytest.mark.parametrize(
    ("given", "has_convolutions"),
    [
        ({}, True),
        ({"network": {"memory": "gru"}}, True),
        ({"network": {"history": 2}}, False),
        ({"network": {"convolutions": []}}, False),
        ({"network": ps.MLP()}, False),
    ],
)
def test_a_picture_gets_convolutions_unless_the_network_rules_them_out(given, has_convolutions):
    settings = settings_of(Screen, **given)
    assert bool(settings.network.convolutions) == has_convolutions == (settings.algo.epochs == 4)


def test_what_is_given_or_stored_wins():
    env = partial(Steady, 100)
    algo = settings_of(env, steps=50_000, algo={"gamma": 0.5, "minibatches": 2048}).algo
    assert (algo.gamma, algo.gae_lambda, algo.rollout_steps) == (0.5, 0.9, 128)
    assert settings_of(env, algo=ps.PPO()).algo == ps.PPO()
    stored = resolve(ps.task(env), {"steps": 1000})
    with ps.task(partial(Screen, actions=9)).open(1) as envs:
        profile = Profile(envs.observation_space, envs.action_space, limit=50)
    table = stored.to_table()
    del table["network"]["convolutions"]  # as in a run of 0.3.0
    assert resolve(ps.task(env), stored=table, profile=profile) == stored
    assert settings_of("Pendulum-v1", steps=1000) == resolve(
        ps.task("Pendulum-v1"), {"steps": 1000}
    )


def test_an_object_or_a_run_of_one_instance_gets_no_random_actions():
    made = []

    def make():
        made.append(Steady(100))
        return made[-1]

    assert settings_of(make()).algo.gamma == 0.99
    assert settings_of(make, algo={"num_envs": 1}).algo.gamma == 0.99
    assert not any(env.steps for env in made)


def test_a_run_gives_its_reasons_counts_every_step_and_repeats_from_its_file(tmp_path, capsys):
    made = []

    def make():
        made.append(Steady(60))
        return made[-1]

    options = dict(workers=0, callback=lambda metrics: True)
    first = ps.train(make, steps=20_000, method="single", network=SMALL["network"], **options)
    assert first.history.steps == sum(env.steps for env in made)
    shown = capsys.readouterr().err
    assert "algo.gamma=0.967, algo.gae_lambda=0.83: episodes last up to 60 steps" in shown
    assert "SAC" not in shown
    given = {k: v for k, v in first.origin["settings"].items() if k != "format"}
    again = ps.train(make, **given, **options, progress=False)
    assert again.history.steps == first.history.steps
    np.testing.assert_array_equal(again.actor.layers[0].weight, first.actor.layers[0].weight)


@pytest.mark.parametrize(
    ("network", "bound", "suggested"),
    [({}, 1, True), ({"memory": "gru"}, 1, False), ({}, np.inf, False)],
)
def test_a_slow_step_suggests_sac_only_where_it_can_train(network, bound, suggested, capsys):
    box, flags = ps.Space.box([-bound], [bound]), np.zeros(3, bool)
    profile = Profile(box, box, play=RandomPlay(np.zeros(3), flags, flags, seconds=0.01))
    settings = resolve(ps.task(Ledge), {"network": network}, profile=profile)
    with ExitStack() as closing:
        Display("slow", settings, profile, 0, closing)
    assert ("SAC" in capsys.readouterr().err) == suggested


def warned(episodes, reaches_limit=False):
    """The warnings after episodes of (length, ordinary reward, last reward, whether terminal)."""
    diagnostics, lengths = Diagnostics(0.99, 1, reaches_limit), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for number, (length, ordinary, final, terminal) in enumerate(episodes, 1):
            last = (np.arange(length) == length - 1)[:, None]
            rewards, valid = np.where(last, final, ordinary), np.ones_like(last)
            ends = last & bool(terminal), last & (terminal is False)
            lengths += [length] * (terminal is not None)
            outcomes = Outcomes(rewards, *ends, valid)
            diagnostics.check_episodes(outcomes, lengths, number / len(episodes))
    return [str(each.message) for each in caught]


def shrinking(ordinary, final, to=10):
    return [(100, ordinary, final, True)] * 60 + [(to, ordinary, final, True)] * 200


@pytest.mark.parametrize(
    ("episodes", "words"),
    [
        (shrinking(-1, -30), "penalty of about 200, or set algo.gamma=0.93."),
        (shrinking(-1, -2), "penalty of about 200."),
        (shrinking(-1, -1, to=1), "they last"),
        ([(100, 1, 1, None)] * 10, "No episode has ended after 800 steps"),
        ([(300, -1, -1, True)] + [(100, -1, -1, None)] * 10, "Episodes no longer end"),
        ([(200, -1, -1, False)] * 10, "Every step so far has paid -1"),
    ],
)
def test_a_failing_run_is_reported_once(episodes, words):
    (message,) = warned(episodes)
    assert words in message


@pytest.mark.parametrize(
    "episodes",
    [
        shrinking(-1, 0),  # Acrobot
        shrinking(-1, -1),  # MountainCar
        shrinking(-0.1, 100),
        shrinking(1, -10),
        [(100, -1, -100, True)] * 60 + [(10, -1, -100, True), (10, -1, 0, True)] * 100,
        [(10, -1, -30, True)] * 60 + [(100, -1, -30, True)] * 60,
        [(500, 1, 1, False)] * 60,  # CartPole, solved from the start
        [(10, -1, -30, True)] * 60 + [(1000, -0.1, -0.1, None)] * 60,  # it has learned not to fail
    ],
)
def test_a_healthy_run_is_not(episodes):
    assert not warned(episodes)


def test_a_long_episode_is_no_sign_if_the_time_limit_will_end_it():
    episodes = [(100, 1, 1, None)] * 9 + [(100, 1, 1, False)]
    assert warned(episodes) and not warned(episodes, reaches_limit=True)


@pytest.mark.parametrize(
    ("shares", "warns"), [([1.0], True), ([0.9], False), ([1, 0, 0], False), ([1, 1, 0], True)]
)
def test_actions_that_stay_at_their_bounds_are_reported(shares, warns):
    means = np.where(np.arange(100) < 100 * np.array(shares)[:, None], -1.3, 0.2)
    sample = Transitions(*[None] * len(Transitions._fields))._replace(
        outputs=np.vstack([means, np.zeros_like(means)]), valid=np.ones(100, bool)
    )
    diagnostics = Diagnostics(0.99, num_envs=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3 * SATURATED_ROWS):
            diagnostics.check_actions(Distribution((True,) * len(shares), ()), sample)
    assert ["saturated" in str(each.message) for each in caught] == [True] * warns


def test_training_warns_when_the_policy_learns_to_fall():
    with pytest.warns(ps.TrainingWarning, match="ending ever sooner"):
        ps.train(partial(Ledge, 1.5), steps=4000, method="single", **SMALL)


@pytest.mark.slow
def test_the_default_discount_keeps_the_policy_from_falling(seed):
    def falls(**algo):
        policy = ps.train(Ledge, steps=30_000, seed=seed, algo=algo, progress=False)
        return policy.act(np.zeros(2))[0] > 0.8

    assert not falls()
    with pytest.warns(ps.TrainingWarning, match="set algo.gamma=0.93"):
        assert falls(gamma=0.997)
