"""`span`: train one policy exactly as `single` does, then grow anchors from it."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.faults import DelayedActuators, Fault, WeakActuators
from polyspan.envs.ranges import Range
from polyspan.envs.tasks import Task
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds
from polyspan.training.finetuning import for_new_anchor
from polyspan.training.job import Role
from polyspan.training.methods import Span
from polyspan.training.subspace.anchors import add_anchor
from polyspan.training.subspace.scoring import ERROR_RATE, affordable, clear_winner, means
from polyspan.training.subspace.velocities import with_velocity_anchors
from polyspan.training.trainer import Trainer

FEWEST_STEPS = 48  # for a new anchor; a budget that leaves fewer grows none
SYSTEMS = 16  # how many are drawn from the ranges, to find where the policy does worst
SCORING_SHARE = 0.12  # of a new anchor's budget, at most
MOST_STARTS = 4  # on each system
MOST_GAINS = 8  # that are drawn for an episode; further actuators share them
REACH = 0.125  # of each range: how far a region extends to either side of its system


def train_span(trainer: Trainer, method: Span, task: Task, start: Policy | None) -> Policy:
    if task.varies:
        return _for_many_systems(trainer, method, task, start)
    # An environment object may be a real machine, so it never gets faults.
    count = 0 if task.is_object else (method.anchors or 3) - 2
    ends = _ends_of_stages(trainer, count, 0.1 if method.share is None else method.share)
    single, sample = trainer.train(task, ends[0], Role(start))
    policy = with_velocity_anchors(single, sample, method.tempo)
    purposes = [f"{task}, seeing its velocities as {word}" for word in ("lower", "higher")]
    policy = replace(policy, origin={"anchors": purposes})
    for index, until in enumerate(ends[1:]):
        trainer.keep(policy)
        if trainer.logger.stopped:
            break
        faulty = replace(task, faults=(*task.faults, *_faults(single, index)))
        member = _fine_tuned(trainer, single, faulty, until - ends[index], until)
        policy = add_anchor(policy, member, str(faulty)).at([*policy.point, 0])
    return policy


def _faults(policy: Policy, index: int) -> tuple[Fault, ...]:
    """Those of the new anchor number `index`. Each further anchor meets larger ones."""
    size = 1 + index / 2
    delay = DelayedActuators(Range(0, 1 + index // 2))
    if not (continuous := np.flatnonzero(policy.action_space.continuous).tolist()):
        return (delay,)
    groups = (continuous[first::MOST_GAINS] for first in range(MOST_GAINS))
    return tuple(WeakActuators(Range(0.6**size, 1.4**size), tuple(g)) for g in groups if g)


def _fine_tuned(trainer: Trainer, start: Policy, task: Task, steps: int, until: int) -> Policy:
    settings = for_new_anchor(trainer.settings, task, trainer.limit, steps)
    return trainer.train(task, until, Role(start, new_anchor=True), settings)[0]


def _for_many_systems(trainer: Trainer, method: Span, task: Task, start: Policy | None) -> Policy:
    """The first policy meets all the systems, and each new anchor those where it does worst."""
    settings, count = trainer.settings, (method.anchors or 3) - 1
    ends = _ends_of_stages(trainer, count, 0.2 if method.share is None else method.share)
    envs = trainer.environments.for_training(task, settings, ends[0])
    reserved = int(SCORING_SHARE * (ends[-1] - ends[0]) / count)
    policy, _ = trainer.train(task, ends[0] - reserved, Role(start))
    policy = replace(policy, origin={"anchors": [str(task)]})
    if len(ends) == 1 or trainer.logger.stopped:
        return policy

    episodes = affordable(trainer, envs, reserved, task)
    drawn = task.drawn(max(min(episodes, max(SYSTEMS, 2 * count)), count), settings.seed)
    systems = cast(tuple[Task, ...], drawn.systems)
    starts = min(episodes // len(systems), MOST_STARTS)
    seeds = reset_seeds(settings.seed, "systems", starts * len(systems))
    returns = np.empty((len(systems), 0))

    def scored(policy: Policy) -> Array:
        """`returns` with a column for the last anchor. All anchors meet the same starts."""
        if not seeds:  # the budget pays for no scoring, so the systems are taken as they come
            return np.full((len(systems), policy.domain.anchors), np.nan)
        each = replace(task, systems=systems * starts)
        points = policy.domain.corners()[:, [-1] * len(each.systems)]
        totals = trainer.score(policy, each, points, seeds)
        return np.column_stack([returns, totals.reshape(starts, -1).mean(axis=0)])

    returns, trained = scored(policy), list[int]()
    for index, until in enumerate(ends[1:]):
        trainer.keep(policy)
        if trainer.logger.stopped:
            break
        trained.append(worst := _worst_system(returns, trained))
        best = policy.at(policy.domain.corners()[:, means(returns[[worst]]).argmax()])
        region = _around(systems[worst], task)
        member = _fine_tuned(trainer, best, region, until - ends[index], until - reserved)
        policy = add_anchor(policy, member, str(region)).at([*policy.point, 0])
        returns = scored(policy)
    if not seeds:
        return policy
    policy = policy.at(policy.domain.corners()[:, clear_winner(returns, ERROR_RATE)])
    table = [[None if math.isnan(x) else x for x in row] for row in returns.tolist()]
    return replace(policy, origin={**policy.origin, "returns": table})


def _worst_system(returns: Array, trained: list[int]) -> int:
    """Of the `returns` (systems, anchors). Systems where a new anchor already wins come last.

    Some systems pay less whatever the policy, and would otherwise attract every anchor.
    """
    known = np.nan_to_num(returns, nan=-np.inf)
    is_trained, served = np.isin(np.arange(len(known)), trained), known.argmax(axis=1) > 0
    return int(np.lexsort((known.max(axis=1), served, is_trained))[0])


def _around(system: Task, task: Task) -> Task:
    """The systems near one that was drawn from `task`, as a task with narrower ranges."""
    ranges = {}
    for name, each in task.ranges.items():
        scale = np.log if each.low > 0 and not each.whole else float
        low, high, value = map(scale, (each.low, each.high, system.settings[name].value))
        shares = np.clip((value - low) / (high - low) + np.array([-REACH, REACH]), 0, 1)
        low, high = map(each.number, each.at(shares))
        ranges[name] = Range(low, high, each.whole) if low < high else low
    return system.at(ranges)


def _ends_of_stages(trainer: Trainer, count: int, share: float) -> list[int]:
    """How much of the budget is spent after the first policy, and after each new anchor."""
    budget = trainer.settings.budget
    each = int(share * budget / count) if count else 0
    if each < (FEWEST_STEPS if trainer.settings.steps else 1):
        return [budget]
    return [budget - each * left for left in range(count, -1, -1)]
