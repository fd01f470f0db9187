"""The systems that the lanes hold, when a task has many.

A method that spreads over them wants similar systems in neighbouring lanes. Factors would be a
poor guide, since some hardly matter and others cancel, and a function has none. So each system
gets the same push, and they are ordered by how they answer.
"""

from dataclasses import replace

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.tasks import Task
from polyspan.envs.vec_env import check_spaces
from polyspan.errors import InputError
from polyspan.seeds import reset_seeds
from polyspan.training.config import Settings

PROBING_STEPS = 8  # of each system


def in_lanes(task: Task, settings: Settings) -> tuple[Task, int]:
    """Return `task` with a system for each lane, and the steps that ordering them took."""
    if not task.varies:
        return task, 0
    lanes, seed = settings.algo.num_envs, settings.seed
    if lanes == 1:
        raise InputError(f"each lane holds one system of {task}, so algo.num_envs must be above 1")
    task = task.drawn(lanes, seed)
    if not settings.method.spreading:
        return task, 0
    cost = lanes * PROBING_STEPS
    if settings.steps and settings.steps <= cost:
        raise InputError(f"steps must be above the {cost:,} that probing {lanes:,} systems takes")
    answers = _answers(task.systems, reset_seeds(seed, "probing", PROBING_STEPS))
    return replace(task, systems=tuple(task.systems[i] for i in _order(answers))), cost


def _answers(systems: tuple[Task, ...], seeds: list[int]) -> Array:
    """For each system, a row of its rewards and of the changes in its observations."""
    lane, active, rows, first = np.zeros(1, int), np.ones(1, bool), [], None
    for system in systems:
        with system.open(1) as batch:
            check_spaces(first := first or batch, batch, "one system's", "another's")
            push, ended = (batch.action_space.nearest_zero + 1).clip(*batch.action_space.bounds), 1
            for seed in seeds:
                if ended:
                    before = batch.reset(lane, [seed])
                step = batch.step(push, active)
                with np.errstate(invalid="ignore"):  # training reports a system that breaks
                    rows.append(np.append(step.observations - before, step.rewards))
                before = step.observations
                ended = (step.terminated | step.truncated | step.broken())[0]
    return np.nan_to_num(rows).reshape(len(systems), -1)


def _order(answers: Array) -> Array:
    """Along the first principal component of the ranks, which no unit or outlier can sway."""
    from scipy.stats import rankdata

    ranks = rankdata(answers, axis=0)
    places = np.linalg.svd(ranks - ranks.mean(axis=0), full_matrices=False).U[:, 0]
    return np.argsort(places, kind="stable")
