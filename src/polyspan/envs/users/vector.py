"""A user's own vector environment, in any autoreset mode."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from polyspan.arrays import Array
from polyspan.envs.users.effects import WrapperWatch
from polyspan.envs.users.extras import Extras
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
from polyspan.envs.users.masks import (
    KEY,
    Masks,
    allowed_actions,
    has_mask,
    mask_in,
    warn_of_late_mask,
)
from polyspan.envs.users.spaces import from_gymnasium
from polyspan.envs.users.vector_info import final_observation, masks_method, of_env
from polyspan.envs.vec_env import Statistics, Step, VecEnv, as_pixels, observation_dtype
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
        self.dtype = observation_dtype(self.observation_space)
        self.starts = np.zeros((self.observation_space.width, self.num_envs), self.dtype)
        self.resetting = np.zeros(self.num_envs, bool)
        self.ended = np.zeros(self.num_envs, bool)  # since the caller last reset or stepped them
        # Like `starts`, these two are already of the next episode where one has just ended.
        self.latest_masks: Masks | None = None
        self.latest_extras: Extras | None = None
        self.shown_extras = super().extras()
        self.ask_masks = None if self.action_space.continuous.all() else masks_method(env)
        self.first_info: Any = None  # of the first reset
        self.has_stepped = False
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
                raw, info = self.env.reset(seed=seed)
            self.starts, self.resetting = self._columns(raw), np.zeros(self.num_envs, bool)
            self._note_first_reset(info)
            self._note_starts(info, ~self.resetting)
        self.ended[indices] = False
        if self.latest_extras:
            self.shown_extras[:, indices] = self.latest_extras.checked()[:, indices]
        return self.starts[:, indices]

    def step(self, actions: Array, active: Array) -> Step:
        idle = self.action_space.nearest_zero
        if self.latest_masks and not active.all():
            idle = idle.repeat(self.num_envs, axis=1)
            idle = allowed_actions(self.action_space, idle, self.latest_masks.checked())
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
        self.ended, infos = ended.copy(), None
        if self.watched:
            each = self._step_infos(info, ended, self.watched)
            infos = np.array([info_numbers(one, self.watched) for one in each], float).T
        self._note_step(info, ended)
        if self.mode == AutoresetMode.NEXT_STEP:
            self.resetting = ended
        elif ended.any() and self.mode == AutoresetMode.DISABLED:
            with self.generators:
                self.generators.select(0)
                raw, info = self.env.reset(options={"reset_mask": ended})
            self.starts = self._columns(raw)
            self._note_starts(info, ended)
        elif ended.any():
            self._note_starts(info, ended)
            for index in np.flatnonzero(ended).tolist():
                final = self.observation_space.flatten(final_observation(info, index))
                observations[:, index] = as_pixels(final) if self.dtype is np.uint8 else final
                if truncated[index]:
                    self._check_final(*(x[:, index] for x in (before, observations, self.starts)))
        return Step(observations, rewards, terminated, truncated, valid, infos)

    def masks(self) -> Array | None:
        return self.latest_masks.checked() | self.ended if self.latest_masks else None

    def provide(self, names: Sequence[str]) -> int:
        def first_info() -> Any:
            if self.first_info is None:
                self.reset(np.arange(self.num_envs), range(self.num_envs))
            return of_env(self.first_info, 0, names)

        extras = Extras(names, self.num_envs, 0, first_info)
        self.latest_extras, self.shown_extras = extras if names else None, extras.checked()
        return extras.count

    def extras(self) -> Array:
        return self.shown_extras.copy()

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

    def _note_first_reset(self, info: Any) -> None:
        if self.first_info is None:
            self.first_info = info
            in_info = has_mask(of_env(info, 0, [KEY])) and not self.action_space.continuous.all()
            if self.ask_masks or in_info:
                self.latest_masks = Masks(self.action_space, self.num_envs)

    def _note_starts(self, info: Any, which: Array) -> None:
        self._note_masks(info, which)
        if extras := self.latest_extras:
            for index in np.flatnonzero(which).tolist():
                extras.put_start(index, of_env(info, index, extras.keys))

    def _note_step(self, info: Any, ended: Array) -> None:
        if self.latest_masks:
            self.latest_masks.rows[ended] = 1
            self._note_masks(info, ~ended)
        elif not self.has_stepped:
            warn_of_late_mask(of_env(info, 0, [KEY]), self.action_space)
        if extras := self.latest_extras:
            for index, own in enumerate(self._step_infos(info, ended, extras.keys)):
                (extras.put_start if self.resetting[index] else extras.put_step)(index, own)
            self.shown_extras = extras.checked()
        self.has_stepped = True

    def _note_masks(self, info: Any, which: Array) -> None:
        if self.latest_masks is None:
            return
        asked = None
        if self.ask_masks:
            with self.generators:
                self.generators.select(0)
                asked = self.ask_masks()
        for index in np.flatnonzero(which).tolist():
            mask = mask_in(of_env(info, index, [KEY])) if asked is None else asked[index]
            self.latest_masks.put(index, mask)

    def _step_infos(self, info: Any, ended: Array, keys: Sequence[str]) -> list[Any]:
        infos = [of_env(info, index, (*keys, "final_info")) for index in range(self.num_envs)]
        if self.mode == AutoresetMode.SAME_STEP:  # the outer info is then that of the reset
            for index in np.flatnonzero(ended):
                infos[index] = infos[index].get("final_info")
        return infos

    def _columns(self, observations: Any) -> Array:
        shape = (self.num_envs, *self.observation_space.shape)
        if self.dtype is np.uint8 and np.shape(observations) == shape:
            return as_pixels(np.array(observations)).reshape(self.num_envs, -1).T
        columns, _ = self.observation_space.columns(observations)
        if columns.shape[1] != self.num_envs:
            raise InputError(f"expected {self.num_envs} observations, not {columns.shape[1]}")
        return as_pixels(columns) if self.dtype is np.uint8 else columns


def _with_copied_observation(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    observation, *rest = method(*args, **kwargs)
    is_array = type(observation) is np.ndarray
    return observation.copy() if is_array else copy.deepcopy(observation), *rest
