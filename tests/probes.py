"""Tiny environments whose answers are known, and ways to build policies without training."""

from typing import Any, NamedTuple

import gymnasium as gym
import jax
import numpy as np
from gymnasium import spaces

import polyspan as ps
from polyspan.policy.coding import Decoder, Encoder
from polyspan.policy.normaliser import Normaliser
from polyspan.training import dispatch
from polyspan.training.collect.scaling import Moments, Sums
from polyspan.training.networks import Builder

# One shape for most runs, so that they share their compiled programs.
SMALL = {
    "algo": ps.PPO(num_envs=4, rollout_steps=32, epochs=4, minibatches=2, learning_rate=5e-3),
    "network": ps.MLP(actor=(16,), critic=(16,)),
    "progress": False,
}


class Cue(gym.Env):
    """The first action should match a cue of ±1. It is paid for only on the second step."""

    observation_space = spaces.Box(-2, 2, (2,), np.float32)

    def __init__(self, continuous=False, pay=1.0):
        self.action_space = spaces.Box(-20, 20, (1,)) if continuous else spaces.Discrete(2)
        self.continuous, self.pay = continuous, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.earned = self.np_random.choice([-1, 1]), None
        return np.array([self.cue, 0], np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.earned is not None:
            return np.array([0, 1], np.float32), self.pay * self.earned, True, False, {}
        answer = action[0] / 10 if self.continuous else 2 * action - 1
        self.earned = float(1 - min(abs(answer - self.cue), 1))
        return np.array([0, 1], np.float32), 0.0, False, False, {}


class Steady(gym.Env):
    """Pays 1 a step for `length` steps, and keeps count."""

    observation_space, action_space = Cue.observation_space, spaces.Discrete(2)

    def __init__(self, length=5, terminal=False):
        self.length, self.terminal = length, terminal
        self.steps, self.seeds, self.closed = 0, [], False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.age = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        assert self.age < self.length, "stepped after its end"
        self.age, self.steps = self.age + 1, self.steps + 1
        over = self.age == self.length
        return np.zeros(2, np.float32), 1.0, over and self.terminal, over and not self.terminal, {}

    def close(self):
        self.closed = True


class Kept(list):
    """A factory that keeps what it makes."""

    def __init__(self, make):
        self.make = make

    def __call__(self):
        self.append(self.make())
        return self[-1]


def random_policy(env, domain=None, seed=0):
    """A subspace of random weights, whose members act quite differently."""
    domain, rng = domain or ps.Simplex(3), np.random.default_rng(seed)
    with ps.task(env).open(1) as envs:
        spaces_ = envs.observation_space, envs.action_space
    features, distribution = Encoder(spaces_[0]).size, Decoder(spaces_[1]).distribution
    builder = Builder(ps.MLP(actor=(8,)), features, distribution, rng)
    actor = builder.actor(domain.anchors)
    layers = builder.layers((features, 8, distribution.size), domain.anchors)
    layers = tuple(
        x._replace(bias=rng.standard_normal(x.bias.shape, np.float32) / 4) for x in layers
    )
    mean, scale = rng.normal(0, 0.1, (features, 1)), rng.uniform(1, 2, (features, 1))
    probes = rng.standard_normal((features, 16), np.float32)
    normaliser = Normaliser(mean, scale, np.array(10.0))
    actor = actor._replace(layers=layers)
    return ps.Policy(actor, "tanh", normaliser, *spaces_, domain, domain.centre, probes)


class Update(NamedTuple):
    model: Any
    rollout: Any
    actor: Any  # before the update, like the learner
    learner: Any
    learning_rate: float


def spy_on_iterations(monkeypatch, after):
    """Make training run its iterations one at a time, and call `after` with each `Update`."""
    for kind in (dispatch.OneByOne, dispatch.InBlocks):

        def spy(self, state, number, spent, until, run=kind.run):
            new, report = run(self, state, number, spent, 0)
            model, rate = self.collector.model, report.metrics["learning_rate"]
            rollout, learner = jax.tree.map(np.array, (report.rollout, state.learner))
            after(
                Update(model, rollout, model.method.actor(learner.actor.parameters), learner, rate)
            )
            return new, report

        monkeypatch.setattr(kind, "run", spy)


def weights(policy):
    parts = [part for layer in policy.actor.all_layers for part in layer]
    return np.concatenate([part.ravel() for part in (*parts, policy.actor.log_std)])


def normaliser_of(*chunks):
    """The one that training makes from these matrices of features."""
    moments = Moments.start(len(chunks[0]))
    for chunk in chunks:
        if count := chunk.shape[1]:
            moments = moments.plus(np, Sums.start(np, chunk).plus(np, chunk, True), count)
    return moments.normaliser(np)
