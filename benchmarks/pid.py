"""PID loops with an integrator, and an oven to tune imitation on."""

import gymnasium as gym
import numpy as np

import polyspan as ps


class PID:
    """For an observation (measurement, set point), and an action from 0 to 100.

    The integrator stands still while the action is at a limit, and the derivative is that of the
    filtered measurement.
    """

    def __init__(self, kp, ki, kd, smoothing=0.5):
        self.kp, self.ki, self.kd, self.smoothing = kp, ki, kd, smoothing
        self.reset()

    def reset(self):
        self.integral, self.filtered = 0.0, None

    def __call__(self, observation):
        measurement, target = map(float, observation)
        error = target - measurement
        before = measurement if self.filtered is None else self.filtered
        self.filtered = before + (1 - self.smoothing) * (measurement - before)
        wanted = self.kp * error + self.ki * self.integral - self.kd * (self.filtered - before)
        if 0 < wanted < 100 or (wanted <= 0) == (error > 0):
            self.integral += error
        return [min(max(wanted, 0.0), 100.0)]


class Oven(gym.Env):
    """A heater warms an element, which warms the air. The set point changes half way."""

    observation_space = gym.spaces.Box(0, 400, (2,), np.float64)
    action_space = gym.spaces.Box(0, 100, (1,), np.float64)

    def __init__(self, loss=0.03, lag=0.7):
        self.loss, self.lag = loss, lag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.air, self.target, self.next_target = self.np_random.uniform(60, 180, 3)
        self.heat, self.age = 0.0, 0
        return np.array([self.air, self.target]), {}

    def step(self, action):
        self.heat += (1 - self.lag) * (0.12 * action[0] - self.heat)
        self.air += self.heat - self.loss * (self.air - 20)
        reward, self.age = -abs(self.air - self.target), self.age + 1
        self.target = self.next_target if self.age >= 75 else self.target
        return np.array([self.air, self.target]), reward, False, False, {}


def oven(loss=0.03, lag=0.7):
    return gym.wrappers.TimeLimit(Oven(loss, lag), 150)


OVEN = ps.task(
    oven,
    kwargs={"loss": ps.Range(0.015, 0.06), "lag": ps.Range(0.3, 0.85)},
    faults=[ps.DelayedActuators(ps.Range(0, 2))],
)
