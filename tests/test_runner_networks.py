"""The episode runner heeds masks, and runs policies with a memory, pictures or squashed actions."""

import gymnasium as gym
import numpy as np
import pytest
from policies import built
from tanks import UNKNOWN, Machine
from test_env_masks import Screen, Turns

import polyspan as ps
from polyspan.envs.compatibility import check_compatible
from polyspan.envs.vec_env import VecEnv
from polyspan.studies.work.random_policy import RandomScoring

pytestmark = pytest.mark.filterwarnings("ignore::polyspan.SearchWarning")


def policy_for(env, **options):
    with ps.task(env).open(1) as envs:
        return built(envs.observation_space, envs.action_space, **options)


def test_no_masked_action_is_taken():
    """`Turns` asserts that, and pays 1 for each step."""
    policy = policy_for(Turns)
    controllers = policy, policy.start(), lambda seen, mask: 1 + mask.argmax()
    scores = [ps.evaluate(each, Turns, 5, sample=True, num_envs=2) for each in controllers]
    assert all(np.array_equal(score.returns, score.lengths) for score in scores)
    assert len(ps.adapt(policy, Turns, 3).trials) == 3
    for log in ps.record(policy, Turns, 5, excitation=1):
        assert np.array_equal(log.actions, log.observations[:-1])
    result, _ = RandomScoring({"turns": ps.task(Turns)}, 0, 5, True).run(None)
    assert result["turns"]["returns"] == scores[0].returns.tolist()


def test_masks_follow_the_order_of_a_policys_dict():
    parts = {"a": ps.Space.discrete(2), "x": ps.Space.box([0], [1]), "b": ps.Space.discrete(3)}

    class Masked(VecEnv):
        num_envs, reset, step = 1, None, None
        observation_space, action_space = parts["x"], ps.Space.container("Dict", parts)

        def masks(self):
            return np.array([[1, 0, 0, 0, 1]], bool).T

    policy = built(parts["x"], ps.Space.container("Dict", dict(reversed(parts.items()))))
    assert check_compatible(policy, Masked()).masks()[:, 0].tolist() == [0, 0, 1, 1, 0]


@pytest.mark.parametrize("options", [{"memory": 4}, {"squashed": True}])
def test_episodes_side_by_side_equal_those_of_a_started_policy(options):
    policy = policy_for("Pendulum-v1", **options)
    ours, theirs = (ps.record(x, "Pendulum-v1", 2, max_steps=9) for x in (policy, policy.start()))
    np.testing.assert_allclose(ours[1].actions, theirs[1].actions, atol=1e-4)
    assert len(ps.adapt(policy_for(Machine, **options), Machine(), 3).trials) == 3


def test_pictures_can_be_searched_and_recorded_but_not_calibrated():
    policy = policy_for(Screen, convolutions=((2, 2, 1),))
    assert len(ps.adapt(policy, Screen, 2).trials) == 2
    [log] = ps.record(policy, Screen)
    assert np.array_equal(np.diff(log.observations, axis=0) % 256, np.ones((1, 12)))
    with pytest.raises(ps.InputError, match="cannot be fitted to pictures"):
        ps.adapt(policy, Screen, simulator=Screen)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"network": {"memory": "gru"}}, {"algo": "sac"}])
def test_adapting_with_a_simulator_and_a_delay(settings):
    steps = 4000 if "algo" in settings else 60_000
    policy = ps.train(UNKNOWN.nominal(), method="single", steps=steps, progress=False, **settings)
    simulator = ps.task(UNKNOWN, faults=[ps.DelayedActuators(ps.Range(0, 2))])
    found = ps.adapt(policy, Machine(delay=1), 3, simulator=simulator, progress=False)
    before, after = (ps.evaluate(x, Machine(delay=1), 5).mean for x in (policy, found.policy))
    assert after > before / 2


@pytest.mark.parametrize("shape", [(5, 6), (2, 5, 5, 3)])
def test_grayscale_and_stacked_pictures_stay_bytes_and_are_not_calibrated(shape):
    def make():
        space = gym.spaces.Box(0, 255, shape, np.uint8)
        return gym.wrappers.TransformObservation(Screen(), lambda x: np.resize(x, shape), space)

    with ps.task(make).open(1) as envs:
        assert envs.reset(np.zeros(1, int), [0]).dtype == np.uint8
    with pytest.raises(ps.InputError, match="cannot be fitted to pictures"):
        ps.adapt(policy_for(make, convolutions=((2, 2, 1),)), make, simulator=make)
