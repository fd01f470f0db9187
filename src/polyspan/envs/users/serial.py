"""Gymnasium environments stepped one after another in this process."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np
from numpy import ndarray

from polyspan.arrays import Array
from polyspan.envs.users import interface
from polyspan.envs.users.effects import WrapperWatch
from polyspan.envs.users.extras import Extras
from polyspan.envs.users.generators import GlobalGenerators, may_use_random
from polyspan.envs.users.interface import WRONG_STEP, Factory, made, made_again, number
from polyspan.envs.users.layers import (
    freeze,
    layers_of,
    normalisers_of,
    statistics_of,
    time_limit,
    wrappers_of,
)
from polyspan.envs.users.masks import Masks, has_mask, mask_in, mask_method, warn_of_late_mask
from polyspan.envs.users.redrawn import Redrawn
from polyspan.envs.users.spaces import from_gymnasium
from polyspan.envs.vec_env import Statistics, Step, VecEnv, as_pixels, observation_dtype
from polyspan.errors import InputError

NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.bool_}
FLOATS, PIXELS = {np.dtype(np.float32), np.dtype(np.float64)}, {np.dtype("uint8"), np.dtype(bool)}
NO = np.False_
FIRST_CONSTRUCTOR_SEED = 2**31  # of the global generators; above those of `reset_seeds`


class SerialVecEnv(VecEnv):
    def __init__(
        self, factories: Sequence[Factory], *, owned: bool = True, first_index: int = 0
    ) -> None:
        """Open an environment with each factory. If one fails, all are closed.

        Args:
            owned: Whether closing this closes the environments.
            first_index: The place of the first environment, if other processes hold some too.
        """
        self.envs: list[gymnasium.Env[Any, Any]] = []
        self.num_envs, self.generators = len(factories), GlobalGenerators()
        self.cores: set[int] = set()
        self.wrapper_watch: WrapperWatch | None = None
        with ExitStack() as self.closing:
            self.closing.callback(self.generators.close)
            with self.generators.seeding():
                for index, factory in enumerate(factories):
                    self.generators.seed(index, FIRST_CONSTRUCTOR_SEED + first_index + index)
                    self._add(made_again(factory) if index else made(factory), owned)
            first = self.envs[0]
            self.observation_space = from_gymnasium(first.observation_space, "observation")
            self.action_space = from_gymnasium(first.action_space, "action")
            self.layers, self.limit = layers_of(first), time_limit(first)
            self.wrappers = wrappers_of(first)
            self.generators.uses_python |= may_use_random(self.layers)
            self.closing = self.closing.pop_all()
        # An array of this shape is a flat observation as it is. No array fits a Dict or a Tuple.
        self.shape = None if self.observation_space.parts else self.observation_space.shape
        self.dtype = observation_dtype(self.observation_space)
        self.plain_dtypes = PIXELS if self.dtype is np.uint8 else FLOATS
        self.latest_masks: Masks | None = None
        self.latest_extras: Extras | None = None
        self.mask_methods: list[Callable[[], Any] | None] = [None] * self.num_envs
        self.first_info: dict[str, Any] | None = None  # of the first reset
        self.has_stepped = False

    def _add(self, env: gymnasium.Env[Any, Any], owned: bool) -> None:
        if id(env.unwrapped) in self.cores:
            raise InputError(
                "the function returned the same environment twice; make a new one at each call, "
                "or pass the environment itself"
            )
        self.cores.add(id(env.unwrapped))
        if owned:
            self.closing.callback(env.close)
        self.envs.append(env)
        first = self.envs[0]
        if env is first:
            interface.check_interface(env)
            return
        for what in ("observation", "action"):
            ours, theirs = (getattr(each, f"{what}_space", None) for each in (first, env))
            if ours is not theirs and not _same_space(ours, theirs, what):
                raise InputError(f"the function made environments with different {what} spaces")

    def reset(self, indices: Array, seeds: Sequence[int] | None = None) -> Array:
        rows = np.empty((len(indices), self.observation_space.width), self.dtype)
        with self.generators if seeds is None else self.generators.seeding():
            for row, index in enumerate(indices.tolist()):
                if seeds is None:
                    self.generators.select(index)
                else:
                    self.generators.seed(index, int(seeds[row]))
                result = self.envs[index].reset(seed=None if seeds is None else seeds[row])
                is_pair = isinstance(result, tuple) and len(result) == 2
                if not (is_pair and isinstance(result[1], dict)):
                    raise InputError("the environment's reset must return (observation, info)")
                rows[row] = self._flat(result[0])
                self._note_start(index, result[1])
        return rows.T

    def step(self, actions: Array, active: Array) -> Step:
        count, shape = self.num_envs, self.shape
        values = self.action_space.items(self.action_space.unflatten(actions))
        rows = np.zeros((count, self.observation_space.width), self.dtype)
        shaped = rows if shape is None else rows.reshape(count, *shape)
        rewards, ends = np.zeros(count), np.zeros((2, count), bool)
        infos = np.full((len(self.watched), count), np.nan) if self.watched else None
        envs, plain_dtypes = self.envs, self.plain_dtypes
        reads_info = self.latest_masks or self.latest_extras or not self.has_stepped
        # This loop runs for every step of every environment, so its usual path makes few calls.
        with self.generators as (select, choices):
            for index in active.nonzero()[0].tolist():
                select(choices[index])
                try:
                    result = envs[index].step(values[index])
                except ValueError as error:
                    if interface.failed_to_unpack_step(error):
                        raise InputError(WRONG_STEP) from error
                    raise
                try:
                    seen, reward, terminated, truncated, info = result
                except (TypeError, ValueError):
                    raise InputError(WRONG_STEP) from None
                # Copy at once: environments reuse their buffers, even across instances.
                if type(seen) is ndarray and seen.shape == shape and seen.dtype in plain_dtypes:
                    shaped[index] = seen
                else:
                    rows[index] = self._flat(seen)
                rewards[index] = reward if type(reward) in NUMBERS else number(reward, "reward")
                if terminated is not False and terminated is not NO:
                    ends[0, index] = terminated is True or number(terminated, "terminated flag")
                if truncated is not False and truncated is not NO:
                    ends[1, index] = truncated is True or number(truncated, "truncated flag")
                if reads_info:
                    self._note_step(index, info, ended=bool(terminated or truncated))
                if infos is not None:
                    infos[:, index] = interface.info_numbers(info, self.watched)
        return Step(rows.T, rewards, ends[0], ends[1], active.copy(), infos)

    def masks(self) -> Array | None:
        return self.latest_masks.checked() if self.latest_masks else None

    def provide(self, names: Sequence[str]) -> int:
        first = self.envs[0]
        parameters = len(first.parameters) if isinstance(first, Redrawn) else 0
        extras = Extras(names, self.num_envs, parameters, self._info_of_a_reset)
        self.latest_extras = extras if names else None
        return extras.count

    def extras(self) -> Array:
        return self.latest_extras.checked() if self.latest_extras else super().extras()

    def watch_wrappers(self) -> None:
        self.wrapper_watch = WrapperWatch(self.layers, self.closing)

    def changing_wrappers(self) -> list[dict[str, Any]]:
        return self.wrapper_watch.changing() if self.wrapper_watch else super().changing_wrappers()

    def running_statistics(self) -> list[list[Statistics]]:
        return [list(map(statistics_of, normalisers_of(layers_of(env)))) for env in self.envs]

    def freeze_statistics(self, statistics: Sequence[Statistics]) -> None:
        for env in self.envs:
            freeze(normalisers_of(layers_of(env)), statistics, self.closing)

    def close(self) -> None:
        self.closing.close()

    def _info_of_a_reset(self) -> Any:
        if self.first_info is None:
            self.reset(np.zeros(1, int), [0])
        return self.first_info

    def _note_start(self, index: int, info: dict[str, Any]) -> None:
        env = self.envs[index]
        if self.first_info is None:
            self.first_info = dict(info)
            if not self.action_space.continuous.all() and (has_mask(info) or mask_method(env)):
                self.latest_masks = Masks(self.action_space, self.num_envs)
        if self.latest_masks:
            method = self.mask_methods[index] = mask_method(env)  # a reset may make a new instance
            self.latest_masks.put(index, method() if method else mask_in(info))
        if self.latest_extras:
            system = env.parameters if isinstance(env, Redrawn) else ()
            self.latest_extras.put_start(index, info, system)

    def _note_step(self, index: int, info: Any, ended: bool) -> None:
        if self.latest_masks:
            method = self.mask_methods[index]
            self.latest_masks.put(index, None if ended else method() if method else mask_in(info))
        elif not self.has_stepped:
            warn_of_late_mask(info, self.action_space)
        if self.latest_extras:
            self.latest_extras.put_step(index, info)
        self.has_stepped = True

    def _flat(self, observation: Any) -> Array:
        try:
            flat = self.observation_space.flatten(observation)
            return as_pixels(flat) if self.dtype is np.uint8 else flat
        except InputError as error:
            raise InputError(f"the environment gave a wrong observation: {error}") from None


def _same_space(ours: Any, theirs: Any, what: str) -> bool:
    """Values are read by key, and observation bounds are not used, so both may differ."""
    if type(ours) is type(theirs) is gymnasium.spaces.Box:  # its own comparison is slow
        if np.array_equal((ours.low, ours.high), (theirs.low, theirs.high)):
            return True
    elif ours == theirs:
        return True
    ours, theirs = from_gymnasium(ours, what), from_gymnasium(theirs, what)
    return ours.matches(theirs, bounds=what == "action", any_order=True)
