"""A task as a Gymnasium environment."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from polyspan.envs.users.masks import KEY
from polyspan.envs.users.spaces import to_gymnasium
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError, SimulationError

FIRST, ACTIVE = np.zeros(1, int), np.ones(1, bool)


class TaskEnv(gymnasium.Env[Any, Any]):
    """A vector env of one environment. It does not render, and its `info` holds only a mask."""

    def __init__(self, open_one: Callable[[], VecEnv], clips: bool) -> None:
        """Unless it `clips`, actions pass as they are: a robot pays for the whole action."""
        self.envs, self.clips = open_one(), clips
        if self.envs.num_envs != 1:
            raise InputError("a vector environment cannot be made into a single one")
        self.seeded = False
        self.observation_space = to_gymnasium(self.envs.observation_space)
        self.action_space = to_gymnasium(self.envs.action_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if options:
            raise InputError(f"a task takes no reset options, but got {', '.join(options)}")
        super().reset(seed=seed)
        if seed is None and not self.seeded:
            seed = int(self.np_random.integers(2**31))
        self.seeded = True
        observations = self.envs.reset(FIRST, None if seed is None else [seed])
        return self._value(observations), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.seeded:
            raise gymnasium.error.ResetNeeded("call reset before step")
        space = self.envs.action_space
        flat = space.flatten(action).astype(float)[:, None]
        inside = flat.clip(*space.bounds)
        if not np.isfinite(flat).all() or (inside.round() != flat)[~space.continuous].any():
            raise InputError(f"the action {action!r} is not in {space}")
        step = self.envs.step(inside if self.clips else flat, ACTIVE)
        if step.broken().any():
            raise SimulationError("the simulation gave a NaN or an infinity, or became unstable")
        ends = bool(step.terminated[0]), bool(step.truncated[0])
        return self._value(step.observations), float(step.rewards[0]), *ends, self._info()

    def close(self) -> None:
        self.envs.close()

    def _info(self) -> dict[str, Any]:
        masks = self.envs.masks()
        return {} if masks is None else {KEY: masks[:, 0].astype(np.int8)}

    def _value(self, column: Any) -> Any:
        space = self.envs.observation_space
        return space.items(space.unflatten(column))[0]


def make_env(open_one: Callable[[], VecEnv], name: str, clips: bool) -> gymnasium.Env[Any, Any]:
    make = partial(TaskEnv, open_one, clips)
    env = make()
    env.spec = EnvSpec(f"polyspan/{name}", make, max_episode_steps=env.envs.limit)
    return env
