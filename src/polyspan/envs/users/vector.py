"""A user's own vector environment, in any autoreset mode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from polyspan.arrays import Array
from polyspan.envs.users.serial import info_numbers, layers_of, wrappers_of
from polyspan.envs.users.spaces import from_gymnasium
from polyspan.envs.vec_env import Step, VecEnv
from polyspan.errors import InputError


class GymnasiumVecEnv(VecEnv):
    """All lanes always move together, so those that are not active run on unheeded.

    A seeded reset resets them all. Any other reset hands out the start that the environment
    has already made; in next-step mode that start comes with a step that is not `valid`.
    """

    in_lockstep = True

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env, self.num_envs, self.wrappers = env, env.num_envs, wrappers_of(env)
        self.layers = layers_of(env)
        self.observation_space = from_gymnasium(env.single_observation_space, "observation")
        self.action_space = from_gymnasium(env.single_action_space, "action")
        # Vector environments of one class can share a `metadata` dictionary; the attribute is
        # always their own. Gymnasium's wrappers take next-step mode where none is declared.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self.seeds_each_env = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self.starts = np.zeros((self.observation_space.width, self.num_envs))
        self.resetting = np.zeros(self.num_envs, bool)

    def reset(self, lanes: Array, seeds: Sequence[int] | None = None) -> Array:
        if seeds is not None:
            each = np.full(self.num_envs, seeds[0])
            each[lanes] = seeds
            seed: Any = each.tolist() if self.seeds_each_env else seeds[0]
            self.starts = self._columns(self.env.reset(seed=seed)[0])
            self.resetting[:] = False
        return self.starts[:, lanes]

    def step(self, actions: Array, active: Array) -> Step:
        idle = self.action_space.nearest_zero
        values = self.action_space.unflatten(np.where(active, actions, idle))
        raw, rewards, terminated, truncated, info = self.env.step(values)
        self.starts = self._columns(raw)
        observations, valid = self.starts.copy(), active & ~self.resetting
        self.unseen_steps += int((~active & ~self.resetting).sum())
        rewards = np.array(rewards, float).reshape(self.num_envs)
        terminated, truncated = (
            np.array(f, bool).reshape(self.num_envs) for f in (terminated, truncated)
        )
        ended = terminated | truncated
        infos = self._infos(info, ended) if self.watched else None
        if self.mode == AutoresetMode.NEXT_STEP:
            self.resetting = ended
        elif ended.any() and self.mode == AutoresetMode.DISABLED:
            self.starts = self._columns(self.env.reset(options={"reset_mask": ended})[0])
        elif ended.any():
            if "final_obs" not in info:
                raise InputError(
                    "a vector environment in same-step mode must give info['final_obs']"
                )
            for lane in np.flatnonzero(ended):
                observations[:, lane] = self.observation_space.flatten(info["final_obs"][lane])
        return Step(observations, rewards, terminated, truncated, valid, infos)

    def _infos(self, info: Any, ended: Array) -> Array:
        infos = [
            _of_lane(info, lane, (*self.watched, "final_info")) for lane in range(self.num_envs)
        ]
        if self.mode == AutoresetMode.SAME_STEP:  # the outer info is then that of the reset
            for lane in np.flatnonzero(ended):
                infos[lane] = infos[lane].get("final_info")
        return np.array([info_numbers(each, self.watched) for each in infos], float).T

    def _columns(self, observations: Any) -> Array:
        columns, _ = self.observation_space.columns(observations)
        if columns.shape[1] != self.num_envs:
            raise InputError(f"expected {self.num_envs} observations, not {columns.shape[1]}")
        return columns


def _of_lane(info: Any, lane: int, keys: tuple[str, ...]) -> Any:
    """One lane's part of a vector `info`, in which `_key` marks the lanes that have `key`."""
    if not isinstance(info, Mapping):
        return info[lane] if isinstance(info, list | tuple) or np.ndim(info) else info
    present = (k for k in keys if k in info and (f"_{k}" not in info or info[f"_{k}"][lane]))
    return {key: _of_lane(info[key], lane, keys) for key in present}
