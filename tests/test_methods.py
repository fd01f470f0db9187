"""Each method does what defines it."""

from functools import partial

import gymnasium as gym
import jax
import numpy as np
import pytest
from probes import SMALL, Cue

import polyspan as ps
from polyspan.policy.network import Actor, Layer
from polyspan.training.learn.actor import actor_loss
from polyspan.training.learn.samples import estimate
from polyspan.training.methods.hulls import cosine_penalty


class Wander(gym.Env):
    """The actions move a dot, and nothing is paid: only a method can tell members apart."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        self.place, self.age = np.zeros(2, np.float32), 0
        return self.place, {}

    def step(self, action):
        self.place, self.age = self.place + action, self.age + 1
        return self.place, 0.0, False, self.age == 8, {}


def test_the_cosine_penalty_counts_ordered_pairs_of_weight_matrices_only():
    tilted = np.array([[[1.0, 0]], [[1, 1]], [[0, 2]]])  # cos² is 0.5, 0 and 0.5
    apart, same = np.eye(3)[:, None], np.ones((3, 1))
    actor = Actor((Layer(tilted, same), Layer(apart, same)), same)
    assert cosine_penalty(actor) == pytest.approx((2 * (0.5 + 0.5) + 0) / 2)


def test_the_penalty_keeps_a_line_from_collapsing(seed):
    free, held = (
        ps.train(Cue, method=ps.LoP(beta=beta), steps=4000, seed=seed, **SMALL) for beta in (0, 1)
    )
    assert cosine_penalty(held.actor) < 0.01 < 0.1 < cosine_penalty(free.actor)


def test_points_are_drawn_as_each_method_says():
    def variance(method):
        return method.draw(np.random.default_rng(0), 100_000, 1)[0].var()

    assert variance(ps.LoP()) == pytest.approx(1 / 12, rel=0.02) == variance(ps.BoP())
    assert variance(ps.CoP(anchors=5)) == pytest.approx(4 / (25 * 6), rel=0.03)


def test_an_ensemble_member_learns_from_its_own_environments_only(updates):
    ps.train(Cue, method="ensemble", steps=512, **SMALL)
    assert all((update.rollout.points == np.eye(4)).all() for update in updates)
    model, rollout, actor, *_ = updates[1]
    dataset, _ = estimate(
        model, actor, None, rollout._replace(valid=rollout.valid & (np.arange(4) == 2))
    )
    gradient = jax.grad(lambda a: actor_loss(model, None, a, dataset.minibatch())[0])(actor)
    assert [bool(w.any()) for w in gradient.layers[0].weight] == [False, False, True, False]


@pytest.mark.parametrize("method", [partial(ps.DIAYN, skills=3), ps.DIAYNL2, ps.LatentConditioned])
@pytest.mark.slow
def test_skills_become_distinguishable_only_with_their_weight(method, seed):
    without, paid = (
        ps.train(Wander, method=method(beta=beta), steps=6000, seed=seed, **SMALL)
        for beta in (0, 1)
    )
    errors = [policy.history.metrics["skill_error"][-5:].mean() for policy in (without, paid)]
    assert errors[1] < 0.6 * errors[0]
    assert paid.behaviour_distance() > 0.1 > 10 * without.behaviour_distance()
    assert [len(part) for part in paid.actor.layers[0]] == [1, paid.domain.anchors]


@pytest.mark.parametrize("method", [ps.DIAYN(), ps.DIAYNL2(dimensions=2)])
def test_a_blind_discriminator_pays_nothing_on_average(method):
    points = method.draw(np.random.default_rng(0), 100_000, 0)
    errors = method.error(np.zeros_like(points), points)
    assert method.blind_error == pytest.approx(float(errors.mean()), rel=0.01)
