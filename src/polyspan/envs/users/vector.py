"""A user's own vector environment, in any autoreset mode."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from polyspan.arrays import Array
from polyspan.envs.users.effects import WrapperWatch
from polyspan.envs.users.generators import GlobalGenerators, may_use_random
from polyspan.envs.users.interface import info_numbers
from polyspan.envs.users.layers import (
    freeze,
    intercept,
    layers_of,
    normalisers_of,
    statistics_of,
    wrappers_of,
)
from polyspan.envs.users.spaces import from_gymnasium
from polyspan.envs.vec_env import Statistics, Step, VecEnv
from polyspan.errors import InputError

OVERWRITTEN_ENDS = 8  # so many final observations equal the next start only in a reused buffer


class GymnasiumVecEnv(VecEnv):
    """All environments always move together, so those that are not active run on, unread.

    A seeded reset resets them all. Any other reset returns the start that the environment has
    already made; in next-step mode that start comes with a step that is not `valid`.
    """

    in_lockstep = True

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        core = env.unwrapped
        self.env, self.num_envs = env, env.num_envs
        self.layers, self.wrappers = layers_of(env), wrappers_of(env)
        self.observation_space = from_gymnasium(env.single_observation_space, "observation")
        self.action_space = from_gymnasium(env.single_action_space, "action")
        # Vector environments of one class can share a `metadata` dictionary; the attribute is
        # always their own. Gymnasium's wrappers take next-step mode where none is declared.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(core, "autoreset_mode", declared))
        unshared = isinstance(core, AsyncVectorEnv) and not core.shared_memory
        if unshared and self.mode == AutoresetMode.NEXT_STEP:
            raise InputError(
                "with shared_memory=False, an AsyncVectorEnv in next-step mode discards a seeded "
                "reset that follows the end of an episode; use shared_memory=True or another "
                "autoreset_mode, or pass the function that makes one environment"
            )
        self.seeds_each_env = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        self.starts = np.zeros((self.observation_space.width, self.num_envs))
        self.resetting = np.zeros(self.num_envs, bool)
        self.overwritten = np.zeros(len(self.observation_space.leaves))
        self.wrapper_watch: WrapperWatch | None = None
        self.generators, self.closing = GlobalGenerators(), ExitStack()
        self.generators.uses_python = may_use_random(self.layers)
        self.closing.callback(self.generators.close)
        for each in core.envs if isinstance(core, SyncVectorEnv) else ():
            # It reads an observation only after later calls, which may write to the same buffer.
            intercept(each, "step", _with_copied_observation, self.closing)
            intercept(each, "reset", _with_copied_observation, self.closing)
            self.overwritten[:] = -np.inf

    def reset(self, indices: Array, seeds: Sequence[int] | None = None) -> Array:
        if seeds is not None:
            each = np.full(self.num_envs, seeds[0])
            each[indices] = seeds
            seed: Any = each.tolist() if self.seeds_each_env else seeds[0]
            with self.generators.seeding():
                self.generators.seed(0, int(seeds[0]))
                self.starts = self._columns(self.env.reset(seed=seed)[0])
            self.resetting[:] = False
        return self.starts[:, indices]

    def step(self, actions: Array, active: Array) -> Step:
        idle = self.action_space.nearest_zero
        values = self.action_space.unflatten(np.where(active, actions, idle))
        with self.generators:
            self.generators.select(0)
            raw, rewards, terminated, truncated, info = self.env.step(values)
        before, self.starts = self.starts, self._columns(raw)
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
            with self.generators:
                self.generators.select(0)
                self.starts = self._columns(self.env.reset(options={"reset_mask": ended})[0])
        elif ended.any():
            for index in np.flatnonzero(ended).tolist():
                observations[:, index] = self.observation_space.flatten(_final(info, index))
                if truncated[index]:
                    self._check_final(*(x[:, index] for x in (before, observations, self.starts)))
        return Step(observations, rewards, terminated, truncated, valid, infos)

    def watch_wrappers(self) -> None:
        self.wrapper_watch = WrapperWatch(self.layers, self.closing)

    def changing_wrappers(self) -> list[dict[str, Any]]:
        return self.wrapper_watch.changing() if self.wrapper_watch else super().changing_wrappers()

    def running_statistics(self) -> list[list[Statistics]]:
        return [list(map(statistics_of, each)) for each in self._normalisers()]

    def freeze_statistics(self, statistics: Sequence[Statistics]) -> None:
        for each in self._normalisers():
            freeze(each, statistics, self.closing)

    def close(self) -> None:
        """The user's object stays open, and is as it was."""
        self.closing.close()

    def _normalisers(self) -> list[list[Any]]:
        count = self.num_envs if isinstance(self.env.unwrapped, SyncVectorEnv) else 1
        return [normalisers_of(layers_of(self.env, index)) for index in range(count)]

    def _check_final(self, before: Array, final: Array, start: Array) -> None:
        """Count, for each part of the observation, the episodes that seem to end at a start."""
        edges = np.cumsum([0, *(leaf.width for leaf in self.observation_space.leaves)])[:-1]
        is_start = np.logical_and.reduceat(final == start, edges)
        has_moved = np.logical_or.reduceat(final != before, edges)
        self.overwritten = np.where(is_start, self.overwritten + has_moved, -np.inf)
        if (self.overwritten >= OVERWRITTEN_ENDS).any():
            raise InputError(
                "in same-step mode, this vector environment gives the start of the next episode "
                "as info['final_obs'], because reset writes to the array that step returned. "
                "Return a copy, or use another autoreset_mode"
            )

    def _infos(self, info: Any, ended: Array) -> Array:
        keys = (*self.watched, "final_info")
        infos = [_of_env(info, index, keys) for index in range(self.num_envs)]
        if self.mode == AutoresetMode.SAME_STEP:  # the outer info is then that of the reset
            for index in np.flatnonzero(ended):
                infos[index] = infos[index].get("final_info")
        return np.array([info_numbers(each, self.watched) for each in infos], float).T

    def _columns(self, observations: Any) -> Array:
        columns, _ = self.observation_space.columns(observations)
        if columns.shape[1] != self.num_envs:
            raise InputError(f"expected {self.num_envs} observations, not {columns.shape[1]}")
        return columns


def _with_copied_observation(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    observation, *rest = method(*args, **kwargs)
    is_array = type(observation) is np.ndarray
    return observation.copy() if is_array else copy.deepcopy(observation), *rest


def _final(info: Any, index: int) -> Any:
    """The last observation of an episode, from a vector `info` or from a list of them."""
    try:
        return info["final_obs"][index] if isinstance(info, Mapping) else info[index]["final_obs"]
    except KeyError:
        raise InputError(
            "a vector environment in same-step mode must give info['final_obs']"
        ) from None


def _of_env(info: Any, index: int, keys: tuple[str, ...]) -> Any:
    """One environment's part of a vector `info`, in which `_key` marks those that have `key`."""
    if not isinstance(info, Mapping):
        return info[index] if isinstance(info, list | tuple) or np.ndim(info) else info
    present = (k for k in keys if k in info and (f"_{k}" not in info or info[f"_{k}"][index]))
    return {key: _of_env(info[key], index, keys) for key in present}
