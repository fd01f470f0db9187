"""Playing recorded actions on a simulator through `reset` and `step`, without its faults."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.tasks import Task
from polyspan.envs.users.masks import allowed_actions
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError

FIRST = np.zeros(1, int)
ACTIVE = np.ones(1, bool)


class Run(NamedTuple):
    observations: Array  # (steps + 1, sensors)
    actions: Array  # (steps, actuators)
    rewards: Array  # (steps,)


def open_without_faults(task: Task) -> VecEnv:
    if task.family:
        return task.family.open(task.physics, task.variant, 1)
    envs = replace(task, faults=()).open(1)
    if envs.num_envs > 1 or envs.in_lockstep:
        envs.close()
        raise InputError(
            "a vector environment cannot be calibrated; give the function that makes one of its "
            "environments"
        )
    return envs


def play(
    envs: VecEnv,
    seed: int,
    steps: int,
    act: Callable[[int, Array], Array],
    stop: Callable[[list[Array]], bool] = lambda _: False,
) -> Run:
    """One episode, until it ends or breaks, or `stop` says so of its observations.

    `act` takes the step's number and its observation. An action that is masked is not taken.
    """
    observations, rewards = [envs.reset(FIRST, [seed])[:, 0]], []
    actions = np.zeros((steps, envs.action_space.width))
    low, high = envs.action_space.bounds[:, :, 0]
    for t in range(steps):
        actions[t] = np.minimum(np.maximum(act(t, observations[-1]), low), high)
        actions[t] = allowed_actions(envs.action_space, actions[t, :, None], envs.masks())[:, 0]
        step = envs.step(actions[t, :, None].copy(), ACTIVE)
        if step.broken()[0]:
            break
        observations.append(step.observations[:, 0])
        rewards.append(step.rewards[0])
        if step.terminated[0] or step.truncated[0] or stop(observations):
            break
    return Run(np.array(observations), actions[: len(rewards)], np.array(rewards))


def in_order(actions: Array) -> Callable[[int, Array], Array]:
    return lambda t, _: actions[t]
