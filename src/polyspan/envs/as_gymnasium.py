"""A task as a Gymnasium environment."""

from functools import partial
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from polyspan.envs.users.spaces import to_gymnasium
from polyspan.errors import InputError, SimulationError

if TYPE_CHECKING:
    from polyspan.envs.tasks import Task

ONLY_LANE, ACTIVE = np.zeros(1, int), np.ones(1, bool)


class TaskEnv(gymnasium.Env[Any, Any]):
    """One lane of a task's batch. It does not render, and its `info` is empty."""

    def __init__(self, task: "Task") -> None:
        self.batch = task.open(1)
        if self.batch.num_envs != 1:
            raise InputError("a vector environment cannot be made into a single one")
        self.seeded = False
        self.observation_space = to_gymnasium(self.batch.observation_space)
        self.action_space = to_gymnasium(self.batch.action_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if options:
            raise InputError(f"a task takes no reset options, but got {', '.join(options)}")
        super().reset(seed=seed)
        if seed is None and not self.seeded:
            seed = int(self.np_random.integers(2**31))
        self.seeded = True
        return self._value(self.batch.reset(ONLY_LANE, None if seed is None else [seed])), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.seeded:
            raise gymnasium.error.ResetNeeded("call reset before step")
        space = self.batch.action_space
        flat = space.flatten(action).astype(float)[:, None]
        inside = flat.clip(*space.bounds)
        if not np.isfinite(flat).all() or (inside.round() != flat)[~space.continuous].any():
            raise InputError(f"the action {action!r} is not in {space}")
        step = self.batch.step(inside, ACTIVE)
        if step.broken().any():
            raise SimulationError("the simulation gave a NaN or an infinity, or became unstable")
        ends = bool(step.terminated[0]), bool(step.truncated[0])
        return self._value(step.observations), float(step.rewards[0]), *ends, {}

    def close(self) -> None:
        self.batch.close()

    def _value(self, column: Any) -> Any:
        space = self.batch.observation_space
        return space.items(space.unflatten(column))[0]


def make_env(task: "Task") -> gymnasium.Env[Any, Any]:
    env = TaskEnv(task)
    name = task.family.id if task.family else "Task"
    env.spec = EnvSpec(
        f"polyspan/{name}", partial(TaskEnv, task), max_episode_steps=env.batch.limit
    )
    return env
