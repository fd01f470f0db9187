"""What a new anchor is trained with and on, and how a sequence hands tasks over to it."""

from dataclasses import replace

import numpy as np
import pytest
from policies import built, leaf
from probes import random_policy

import polyspan as ps
from polyspan.envs.vec_env import Step, VecEnv
from polyspan.training.config import resolve
from polyspan.training.finetuning import for_new_anchor
from polyspan.training.grow import trainer_for
from polyspan.training.stuck import WINDOW, CutWhenStuck
from polyspan.training.subspace.anchors import add_anchor
from polyspan.training.subspace.sequence import Met, hand_over
from polyspan.training.subspace.span import _around

CHEETAH = ps.task("HalfCheetah-v5")


class Runners(VecEnv):
    """Each earns `opening` a step in its first window, and `later` from then on."""

    num_envs, observation_space, action_space = 3, ps.Space.box([0], [1]), ps.Space.box([0], [1])

    def __init__(self, opening, later):
        self.opening, self.later, self.ages = opening, later, np.zeros(3, int)

    def reset(self, indices, seeds=None):
        self.ages[indices] = 0
        return np.zeros((1, len(indices)))

    def step(self, actions, active):
        self.ages += active
        rewards = np.where(self.ages <= WINDOW, self.opening, self.later)
        return Step(np.zeros((1, 3)), rewards, np.zeros(3, bool), np.zeros(3, bool), active)


def cuts(envs, steps):
    """The pairs of a step, from 1, and an environment that was truncated in it."""
    found = []
    for step in range(1, steps + 1):
        ended = np.flatnonzero(envs.step(None, np.ones(3, bool)).truncated)
        envs.reset(ended)
        found += [(step, index) for index in ended]
    return found


@pytest.mark.parametrize("offset", [0, -100])
def test_an_episode_is_cut_once_it_pays_less_than_a_new_one(offset):
    # The second falls over late. The third falls at once, and then crawls a little.
    envs = CutWhenStuck(Runners(np.add([3, 3, 0], offset), np.add([6, 0, 1], offset)))
    assert cuts(envs, 4 * WINDOW) == [(t * WINDOW, index) for t in (2, 4) for index in (1, 2)]


def test_the_cuts_go_on_from_a_snapshot():
    first, second = (CutWhenStuck(Runners([3, 3, 0], [6, 0, 1])) for _ in range(2))
    cuts(first, WINDOW + 10)
    second.inner.ages[:], second.inner.restore = first.inner.ages, lambda snapshot: None
    second.restore(first.snapshot())
    assert cuts(second, WINDOW) == cuts(first, WINDOW) == [(WINDOW - 10, 1), (WINDOW - 10, 2)]


def test_a_short_fine_tuning_gets_shorter_rollouts_and_a_longer_horizon():
    settings, many = resolve(CHEETAH), CHEETAH.at({"gravity": ps.Range(0.5, 2)})
    algo = for_new_anchor(settings, CHEETAH, 1000, 500_000).algo
    assert (algo.rollout_steps, algo.minibatches, algo.epochs, algo.gamma) == (16, 4, 5, 0.98)
    assert for_new_anchor(settings, many, 1000, 2_000_000).algo == replace(
        settings.algo, gamma=0.99
    )
    assert for_new_anchor(settings, many, 200, 2_000_000) == settings


def test_growing_keeps_the_settings_that_the_user_gives():
    policy, own = random_policy("HalfCheetah-v5"), ps.PPO(num_envs=64, gamma=0.9)
    for algo in ({"Epochs": 8, "gamma": 0.9}, own):
        given = {"algo": algo, "steps": 1000}
        with trainer_for(policy, CHEETAH, given) as trainer:
            assert trainer.settings.algo == resolve(CHEETAH, given, start=policy).algo


def test_a_region_is_an_eighth_of_each_range_either_way():
    faults = [ps.DelayedActuators(ps.Range(0, 8)), ps.BiasedSensors(ps.Range(-2, 2))]
    task = ps.task("Pendulum-v1", mass=(0.25, 4), faults=faults)
    region = _around(task.at({"mass": 1, "delay": 8, "bias": -1.5}), task).ranges
    assert region["delay"] == ps.Range(7, 8, whole=True) and region["bias"] == ps.Range(-2, -1)
    assert (region["mass"].low, region["mass"].high) == pytest.approx((0.5**0.5, 2**0.5))


class Scores:
    """Stands in for a trainer. The newest anchor's return on a task is 100 times its mass."""

    stages, settings, limit = (), resolve(CHEETAH), None

    def score(self, policy, task, points, seeds):
        return np.full(len(seeds), 100.0 * task.factors["mass"])


def test_a_new_anchor_takes_over_the_tasks_that_it_suits():
    policy, corners = random_policy("Pendulum-v1", ps.Simplex(2)), np.eye(5)
    for number in range(3):
        policy = add_anchor(
            policy, policy.at(policy.domain.centre / 2 + policy.point / 2), f"{number}"
        )
    # The anchor that each task uses, the newest one's return there, and the task's best so far.
    cases = [(0, 0.97, 100), (1, 1.2, 100), (2, 0.97, 100), (3, 0.97, 100), (3, 0.9, 100)]
    tasks = [{"task": "", "point": corners[a].tolist()} for a in (*(c[0] for c in cases), 4)]
    policy = replace(policy, origin={**policy.origin, "tasks": tasks})
    earlier = [Met(ps.task("Pendulum-v1", mass=mass), best) for _, mass, best in cases]

    after = hand_over(Scores(), policy, earlier, starts=2, reuse=0.05, kept=2)
    assert after.origin["anchors"][2:] == ["1", "2"] and list(after.point) == [0, 0, 0, 1]
    seen = np.random.default_rng(0).normal(size=(5, 3))
    for each, anchor in zip(after.origin["tasks"], (0, 4, 4, 3, 3, 4), strict=True):
        np.testing.assert_allclose(
            after.at(each["point"]).act(seen), policy.at(corners[anchor]).act(seen), atol=1e-6
        )
    assert [met.best for met in earlier] == [100, 120, 100, 100, 100]


def test_a_subspace_takes_a_mask_once_an_anchor_was_trained_with_one():
    policy = built(ps.Space.box([0], [1]), leaf("MultiDiscrete", [0], [2]), ps.Simplex(1))
    assert add_anchor(policy, replace(policy, masked=True), "masked").masked
    assert not add_anchor(policy, policy, "plain").masked
