"""Training with a GRU, convolutions, masks and extras for the critic, on probe environments."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from probes import SMALL, weights

import polyspan as ps
from polyspan.training.learn.actor import actor_loss
from polyspan.training.learn.samples import estimate
from polyspan.training.learn.sgd import shuffle


class Recall(gym.Env):
    """The first picture has a dot on the left or on the right. Four steps later, say which.

    Of the three actions, one that is not the answer is illegal at random.
    """

    observation_space = spaces.Box(0, 255, (5, 6, 2), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.age = self.np_random.integers(2), 0
        picture = np.zeros((5, 6, 2), np.uint8)
        picture[self.np_random.integers(5), 5 * self.side, 1] = 200
        return picture, self.info()

    def step(self, action):
        assert self.mask[action], "an illegal action was taken"
        self.age += 1
        reward = float(self.age == 5 and action == self.side)
        return np.zeros((5, 6, 2), np.uint8), reward, self.age == 5, False, self.info()

    def info(self):
        self.mask = np.ones(3, np.int8)
        self.mask[2 if self.age == 4 else self.np_random.integers(3)] = 0
        return {"action_mask": self.mask, "side": self.side}


class Lottery(gym.Env):
    """The reward is a large number that only `info` shows."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prize = self.np_random.normal(1000, 10)
        return np.zeros(1, np.float32), {"prize": self.prize}

    def step(self, action):
        return np.zeros(1, np.float32), self.prize, True, False, {"prize": 0.0}


NETWORK = replace(
    SMALL["network"], memory="gru", memory_size=8, sequence_length=12, convolutions=((4, 3, 1),)
)
RECALL = SMALL | {"network": NETWORK}


def test_a_policy_remembers_a_picture_and_keeps_to_the_masks(seed, updates):
    policy = ps.train(Recall, method="single", steps=8000, seed=seed, **RECALL)
    assert ps.evaluate(policy, Recall, episodes=40).mean > 0.95
    assert policy.masked and updates[-1].rollout.inputs.raw.dtype == np.uint8
    scales = policy.normaliser.scale.reshape(5, 6, 2)
    assert (scales[..., 0] == 0).all() and len(np.unique(scales[..., 1])) == 1


@pytest.mark.slow
@pytest.mark.parametrize("method", ["single", "ensemble", "lop", "diayn"])
@pytest.mark.parametrize("env", [Recall, "CartPole-v1"])
def test_the_sequences_of_an_update_give_the_outputs_that_acted(env, method, updates):
    network = NETWORK if env is Recall else replace(NETWORK, convolutions=(), history=1)
    ps.train(env, method=method, steps=700, **SMALL | {"network": network})
    for model, rollout, _, learner, _ in updates[-2:]:
        parameters = learner.actor.parameters
        dataset, _ = estimate(model, parameters, None, rollout)
        minibatches = shuffle(model, np.random.default_rng(0), rollout.valid.size)
        assert set(minibatches[:2].ravel()) == set(range(rollout.valid.size))
        _, metrics = actor_loss(model, None, parameters, dataset.minibatch(minibatches[0]))
        assert metrics["approx_kl"] < 1e-7


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["reinforce", "a2c", "ppo-kl"])
def test_every_on_policy_algorithm_trains_a_memory(algo):
    policy = ps.train(Recall, algo=algo, network=NETWORK, steps=40_000, progress=False)
    assert ps.evaluate(policy, Recall, episodes=40).mean > 0.9


@pytest.mark.slow
def test_a_grown_anchor_leaves_the_old_members_of_such_a_network_alone():
    policy = ps.train(Recall, steps=6000, **RECALL)
    grown = ps.grow(policy, Recall, steps=1000, progress=False)
    old = grown.at(np.append(policy.point, 0))
    assert grown.domain.anchors == policy.domain.anchors + 1
    np.testing.assert_allclose(old.behaviours(old.point[:, None]).sum(axis=1), 1, atol=1e-5)
    same_probes = replace(old, probes=policy.probes)
    np.testing.assert_allclose(
        same_probes.behaviours(old.point[:, None]),
        policy.behaviours(policy.point[:, None]),
        atol=1e-5,
    )
    with pytest.raises(ps.InputError, match=r"network\.memory must be that of"):
        ps.grow(policy, Recall, network={"memory": "none"}, progress=False)


@pytest.mark.slow
def test_a_run_with_memory_and_extras_resumes_exactly(tmp_path):
    task = ps.task("Pendulum-v1", mass=(0.5, 2))
    network = replace(NETWORK, convolutions=(), critic_extras=("parameters",))
    options = SMALL | dict(network=network, method="single", steps=1280)

    def interrupt(metrics):
        if metrics["steps"] >= 640:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ps.train(task, out=tmp_path, callback=interrupt, **options)
    resumed = ps.train(task, out=tmp_path, resume=True, **options)
    np.testing.assert_array_equal(weights(resumed), weights(ps.train(task, **options)))


def test_the_critic_explains_what_only_it_can_see(seed):
    network = replace(SMALL["network"], critic_extras=("prize",))
    policy = ps.train(
        Lottery, method="single", steps=4000, seed=seed, **SMALL | {"network": network}
    )
    assert policy.history.metrics["explained_variance"][-2] > 0.9
    assert policy.step.input_size == 1


def test_extras_that_do_not_exist_are_refused():
    with pytest.raises(ps.InputError, match="needs a task with ranges"):
        ps.train("Pendulum-v1", network={"critic_extras": ["parameters"]}, progress=False)
    with pytest.raises(ps.InputError, match="has no info"):
        ps.train("Pendulum-v1", network={"critic_extras": ["speed"]}, progress=False)
