"""A plant with a hidden load, and controllers for it."""

import gymnasium as gym
import numpy as np

import polyspan as ps

STEPS = 40


class Plant(ps.Equations):
    """The level should stay at zero. Each episode has its own load, which cannot be seen."""

    observation_space, action_space = ps.Space.box([-9], [9]), ps.Space.box([10], [30])
    limit, start_spread = STEPS, (2.0, 4.0)

    def step(self, xp, state, action, factors):
        level, load = state
        level = 0.8 * level + 0.2 * (action[0] - 20 - load)
        return xp.asarray([level, load]), -xp.abs(level), level > 99

    def observe(self, xp, state):
        return state[:1]


class PI:
    def __init__(self, kp=2.0, ki=0.8):
        self.kp, self.ki, self.integral = kp, ki, 0.0

    def reset(self):
        self.integral = 0.0

    def __call__(self, observation):
        self.integral += float(observation[0])
        return [20 - self.kp * float(observation[0]) - self.ki * self.integral]


def proportional(observation):
    return 20 - 2 * observation


def biased(observation):
    """It gives 3 too much."""
    return proportional(observation) + 3


class Model:
    """Has Stable-Baselines3's `predict`, and notes the largest batch that it was given."""

    def __init__(self):
        self.largest = 0

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        self.largest = max(self.largest, len(observation))
        return biased(observation), None


class Sorter(gym.Env):
    """Mixed spaces with odd ranges. It pays for nothing, so only the actions tell copies apart."""

    observation_space = gym.spaces.Dict(
        kind=gym.spaces.Discrete(3, start=5), size=gym.spaces.Box(1000, 1002, (1,))
    )
    action_space = gym.spaces.Dict(
        bin=gym.spaces.Discrete(3, start=-1), force=gym.spaces.Box(-np.inf, np.inf, (1,))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._next(), {}

    def step(self, action):
        self.age += 1
        return self._next(), 1.0, False, self.age == 20, {}

    def _next(self):
        size = np.float32([self.np_random.uniform(1000, 1002)])
        return {"kind": self.np_random.integers(5, 8), "size": size}


def sorting(observation):
    return {"bin": 6 - observation["kind"], "force": 5000 + 300 * (observation["size"] - 1001)}
