"""The tutorial's simulator: a pump must hold the level of a leaking tank at a set point."""

import gymnasium as gym
import numpy as np


class Tank(gym.Env):
    observation_space = gym.spaces.Box(0, 4, (2,), np.float64)  # the level and its set point, in m
    action_space = gym.spaces.Box(0, 100, (1,), np.float64)  # the pump's power, in %

    def __init__(self, leak=0.1, lag=0.5):
        self.leak, self.lag = leak, lag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.target = self.np_random.uniform(0.5, 2.5, 2)
        self.flow, self.steps = 0.0, 0
        return np.array([self.level, self.target]), {}

    def step(self, action):
        self.flow += (1 - self.lag) * (0.004 * action[0] - self.flow)
        self.level = min(max(self.level + self.flow - self.leak * self.level**0.5, 0), 4)
        self.steps += 1
        reward = -abs(self.level - self.target)
        return np.array([self.level, self.target]), reward, False, self.steps == 100, {}
