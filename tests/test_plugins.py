"""The usual mistakes in a user's algorithm, method or equations are refused with their remedy."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import polyspan as ps


@dataclass(frozen=True, kw_only=True)
class NoMetrics(ps.Algorithm):
    rollout_steps: int = 8

    def loss(self, new, state):
        return -new.batch.mean(new.log_probabilities)


class NoMean(NoMetrics):
    def loss(self, new, state):
        return -new.log_probabilities, {}


class NoDecorator(ps.PPO):
    learning_rate: float = 0.5


@dataclass(frozen=True, kw_only=True)
class NoAnnotation(ps.PPO):
    gamma = 0.5


class NoProperty(ps.Method):
    def domain(self):
        return ps.Simplex(2)


class Pair(ps.Method):
    domain = ps.Simplex(2)


class PointsAsRows(Pair):
    def draw(self, rng, count, progress):
        return rng.dirichlet([1, 1], count)


class BarePenalty(Pair):
    def penalty(self, model, parameters, batch, outputs):
        return (outputs**2).mean()


class OneBonus(Pair):
    def bonus(self, model, parameters, rollout):
        return rollout.rewards.mean()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"algo": NoMetrics()}, r"NoMetrics.loss must return a number and a dictionary"),
        ({"algo": NoMean()}, r"NoMean.loss must return one number.*`mean`"),
        ({"algo": NoDecorator()}, r"learning_rate = 0.5, which would be ignored.*@dataclass"),
        ({"algo": NoAnnotation()}, r"annotate it, as in `gamma: float = 0.5`"),
        ({"method": NoProperty()}, r"decorate it with @property"),
        ({"method": PointsAsRows()}, r"PointsAsRows.draw must return a column for each"),
        ({"method": BarePenalty()}, r"BarePenalty.penalty must return a number and a dictionary"),
        ({"method": OneBonus()}, r"OneBonus.bonus must return a number for each sample"),
    ],
)
def test_a_mistake_in_an_algorithm_or_a_method(given, message):
    settings = {"method": "single", "algo": {"rollout_steps": 8}} | given
    with pytest.raises(ps.InputError, match=message):
        ps.train("CartPole-v1", steps=500, progress=False, **settings)


@pytest.mark.parametrize("reward", [np.abs, lambda place: math.sin(place[0]) + place])
def test_equations_that_cannot_be_compiled_are_refused_with_the_line(reward):
    class Drift(ps.Equations):
        observation_space, action_space = ps.Space.box([-9], [9]), ps.Space.box([-1], [1])
        limit, start_spread = 10, (1.0,)

        def step(self, xp, state, action, factors):
            return state + 0.1 * action, reward(state[0]), xp.abs(state[0]) > 8

    with pytest.raises(ps.InputError, match=r"Drift cannot be compiled at line \d+ of .*`xp`"):
        ps.train(Drift(), method="single", steps=500, progress=False)
