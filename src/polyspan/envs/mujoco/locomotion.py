"""The starts, observations, rewards and ends that Gymnasium's locomotion tasks share."""

import math
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.mujoco.data import RobotData
from polyspan.envs.mujoco.factors import FACTORS, part_factor, weight_factor
from polyspan.envs.mujoco.robot import Robot
from polyspan.envs.vec_env import VecEnv

if TYPE_CHECKING:
    import mujoco


class Locomotion(Robot):
    """A body that is paid for moving along x."""

    asset: str  # its model's file name, among Gymnasium's
    normal_start_velocity = False  # else it is uniform, like the position
    has_springs = False
    hidden = 1  # leading positions that the observation leaves out
    max_seen_velocity = math.inf
    healthy: tuple[tuple[int | slice, float, float], ...] = ()  # bounds on parts of the state
    _fields_lag = True

    def __init__(self) -> None:
        spec = find_spec("gymnasium")  # which finds the package without importing it
        assert spec and spec.origin
        self.model = Path(spec.origin).parent / "envs" / "mujoco" / "assets" / self.asset
        # Spelled out, so that listing the stock tasks needs no MuJoCo. A copy reads its model's.
        self.factors = (
            {name: text for name, text in FACTORS.items() if name != "spring" or self.has_springs}
            | {part: part_factor(part).description for part in self.parts}
            | {term: weight_factor(weight).description for term, weight in self.weights.items()}
        )
        self.may_be_zero = tuple(self.factors.keys() - {"mass", *self.parts})

    def start(self, data: "mujoco.MjData", rng: np.random.Generator) -> None:
        spread, qpos, qvel = self.start_spread, data.qpos, data.qvel
        qpos += rng.uniform(-spread, spread, len(qpos))
        if self.normal_start_velocity:
            qvel += spread * rng.standard_normal(len(qvel))
        else:
            qvel += rng.uniform(-spread, spread, len(qvel))

    def observe(self, data: RobotData) -> Array:
        seen = data.state[self.hidden : len(data.qpos) + len(data.qvel)]
        if (fastest := self.max_seen_velocity) < math.inf:
            velocities = (seen := seen.copy())[-len(data.qvel) :]
            np.maximum(np.minimum(velocities, fastest), -fastest, out=velocities)
        return np.vstack([seen, _contact_forces(data)]) if "contact_cost" in self.weights else seen

    def terminated(self, data: RobotData) -> Array:
        if not self.healthy:
            return super().terminated(data)
        low, high = _bounds(type(self), len(data.state))
        state = data.state.copy()  # adjacent rows compare faster
        return ~np.logical_and.reduce((low < state) & (state < high))

    def reward(self, data: RobotData, action: Array) -> Array:
        weights = data.weights
        # Gymnasium reads the x of a free body, which has a quaternion, from its frame.
        if len(data.qpos) > len(data.qvel):
            progress = data.xpos[1, 0] - data.previous.xpos[1, 0]
        else:
            progress = data.qpos[0] - data.previous.qpos[0]
        reward = progress * (weights["forward_reward"] / data.dt)
        reward -= weights["control_cost"] * np.vecdot(action.T, action.T)
        if "contact_cost" in weights:
            forces = _contact_forces(data).T
            reward -= weights["contact_cost"] * np.vecdot(forces, forces)
        if self.healthy:
            reward += weights["healthy_reward"] * ~data.terminated
        return reward

    def open(self, factors: Mapping[str, Array], variant: str | None, num_envs: int) -> VecEnv:
        engine = self._engine  # first, since it reports a missing MuJoCo
        from polyspan.envs.mujoco.simulator import LocomotionVecEnv

        return LocomotionVecEnv(engine, factors, num_envs)


@cache
def _bounds(robot: type[Locomotion], size: int) -> Array:
    """The lowest and the highest healthy state, each (size, 1)."""
    low, high = bounds = np.full((2, size, 1), [[[-np.inf]], [[np.inf]]])
    for where, least, most in robot.healthy:
        low[where], high[where] = least, most
    return bounds


def _contact_forces(data: RobotData) -> Array:
    """The torque and force on each body, within ±1: (6 × bodies, envs)."""
    # Each environment's numbers stay adjacent, so that sums round alike for any number of them.
    by_env = data.cfrc_ext[1:].transpose(2, 0, 1)
    return by_env.reshape(len(by_env), -1).clip(-1.0, 1.0).T
