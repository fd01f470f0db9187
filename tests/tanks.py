"""A tiny simulator, and machines that resemble it more or less, for adapting with a simulator."""

from collections import deque
from dataclasses import replace
from functools import cache

import gymnasium as gym
import numpy as np

import polyspan as ps

STEPS = 30


def following(level, inflow, leak):
    return 0.5 * level + 0.5 * (inflow - 0.2 * leak)


class Tank(ps.Equations):
    """The inflow should hold the level at zero against a leak."""

    factors = {"leak": "0.2"}
    observation_space, action_space = ps.Space.box([-3], [3]), ps.Space.box([-1], [1])
    limit, start_spread = STEPS, (1.0,)

    def step(self, xp, state, action, factors):
        level = following(state, action, factors["leak"])
        return level, -xp.abs(level[0]), level[0] > 9


UNKNOWN = ps.task(Tank, leak=(0.5, 5))


class Machine(gym.Env):
    """The real tank. It counts its episodes, and nothing about it can be read but its spaces."""

    observation_space = gym.spaces.Box(-3, 3, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, leak=4.0, delay=0, noise=0.0, steps=STEPS, key=""):
        self.lengths = []
        level, sent = np.zeros(1), deque()

        def read():
            return (level + noise * self.np_random.normal()).clip(-3, 3).astype(np.float32)

        def reset():
            level[:] = self.np_random.uniform(-1, 1)
            sent.clear()
            sent.extend([np.zeros(1)] * delay)
            self.lengths.append(0)
            return read(), {}

        def step(action):
            sent.append(np.array(action))
            level[:] = following(level, sent.popleft(), leak)
            self.lengths[-1] += 1
            return read(), -abs(level[0]), False, self.lengths[-1] == steps, {}

        self._reset, self._step = reset, step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._reset()

    def step(self, action):
        return self._step(action)


class Alien(Machine):
    """Its readings have nothing to do with a tank."""

    def step(self, action):
        return self.np_random.uniform(-2, 2, 1).astype(np.float32), *super().step(action)[1:]


@cache
def trained():
    from probes import SMALL

    algo = replace(SMALL["algo"], gamma=0.5)
    return ps.train(Tank, method="single", steps=16_000, **SMALL | {"algo": algo})


def log_of(policy, machine=None, seed=0):
    return ps.record(policy, machine or Machine(), seed=seed)[0]


def score(policy, machine=None):
    return ps.evaluate(policy, machine or Machine(), episodes=10).mean


def regulator(observation):
    """A user's own controller, which is tuned for the stock leak."""
    return (0.2 - observation).clip(-1, 1)


def perfect(observation):
    """Nothing beats it on `Machine()`."""
    return (0.8 - observation).clip(-1, 1)
