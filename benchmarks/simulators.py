"""Three simulators that polyspan can reach only through their constructor, `reset` and `step`."""

import gymnasium as gym
import numpy as np

import polyspan as ps


class Tank(gym.Env):
    """The manual's tank. Its flow is hidden, and its start cannot be set."""

    observation_space = gym.spaces.Box(0, 4, (2,), np.float64)  # the level and its set point
    action_space = gym.spaces.Box(0, 100, (1,), np.float64)

    def __init__(self, leak, lag):
        self.leak, self.lag = leak, lag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.target = self.np_random.uniform(0.5, 2.5, 2)
        self.flow = 0.0
        return np.array([self.level, self.target]), {}

    def step(self, action):
        self.flow += (1 - self.lag) * (0.004 * action[0] - self.flow)
        self.level = min(max(self.level + self.flow - self.leak * self.level**0.5, 0), 4)
        return np.array([self.level, self.target]), -abs(self.level - self.target), False, False, {}


class Opaque(gym.Env):
    """An environment with its insides hidden, so that polyspan cannot find MuJoCo in it."""

    def __init__(self, env):
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.reset, self.step, self.close = env.reset, env.step, env.close


def tank(leak=0.1, lag=0.5):
    return gym.wrappers.TimeLimit(Tank(leak, lag), 100)


def reacher(armature=1.0, gear=1.0):
    """Both arguments are factors."""
    import mujoco

    env = gym.make("Reacher-v5")
    model = env.unwrapped.model
    model.dof_armature *= armature
    model.actuator_gear *= gear
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return gym.wrappers.TimeLimit(Opaque(env), 50)


def motor(resistance=1.0, inductance=1.0):
    """gym-electric-motor's series motor. The factors are on both of its windings."""
    import gym_electric_motor as gem

    ohms, henries = {"r_a": 0.016, "r_e": 0.048}, {"l_a": 19e-6, "l_e": 5.4e-3}
    values = {name: resistance * stock for name, stock in ohms.items()}
    values |= {name: inductance * stock for name, stock in henries.items()}
    return gem.make("Cont-CC-SeriesDc-v0", motor={"motor_parameter": values}, max_episode_steps=200)


def _unknown(factory, **ranges):
    kwargs = {name: ps.Range(*ends) for name, ends in ranges.items()}
    return ps.task(factory, kwargs=kwargs, faults=[ps.DelayedActuators(ps.Range(0, 3))])


UNKNOWN = {
    "tank": _unknown(tank, leak=(0.02, 0.5), lag=(0, 0.95)),
    "reacher": _unknown(reacher, armature=(0.25, 4), gear=(0.25, 4)),
    "motor": _unknown(motor, resistance=(0.25, 4), inductance=(0.25, 4)),
}
