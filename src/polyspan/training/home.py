"""Choosing the point at which an unadapted policy acts.

It is the best of a few points on the training environment. The episodes that find it are paid
for out of the training budget.
"""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.classic.equations import Equations
from polyspan.envs.episodes import run_episodes
from polyspan.envs.tasks import Task
from polyspan.envs.vec_env import VecEnv
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds
from polyspan.training.config import Settings

SHARE = 0.03  # of the budget, at most
MOST_EPISODES = 72
MOST_POINTS = 9
SURE = 2  # standard errors


class Allotment(NamedTuple):
    episodes: int
    length: float  # at which they are cut, so that they cannot overrun the budget
    cost: int  # in the budget's unit


def allot(settings: Settings, task: Task, batch: VecEnv, lengths: Sequence[int]) -> Allotment:
    """Until the `lengths` of training episodes are known, the cost may be an upper bound."""
    share = int(SHARE * settings.budget)
    length = batch.limit or max(lengths, default=0)
    # To compare points over many systems would take far more episodes than the share pays for.
    if settings.method.domain.anchors == 1 or task.systems:
        return Allotment(0, 0, 0)
    if settings.steps and not length:
        return Allotment(0, 0, share)
    price = (length if settings.steps else 1) * (batch.num_envs if batch.in_lockstep else 1)
    episodes = min(MOST_EPISODES, share // price)
    return (
        Allotment(episodes, length or math.inf, episodes * price)
        if episodes > 1
        else Allotment(0, 0, 0)
    )


def at_home(
    policy: Policy, settings: Settings, task: Task, batch: VecEnv, lengths: Sequence[int]
) -> tuple[Policy, int]:
    """Return `policy` at its best point, and the steps that finding it took."""
    allotment, family = allot(settings, task, batch, lengths), task.family
    if not allotment.episodes:
        return policy, 0
    if isinstance(family, Equations):  # they cost nothing to open, and one wave beats several
        batch = task.open(allotment.episodes)
    try:
        return _compared(policy, batch, allotment, settings.seed, bool(family and family.sampled))
    except Exception as error:  # whatever broke, it must not cost the finished training
        message = f"The policy keeps its first point, since trying others failed: {error!r}"
        warnings.warn(message, stacklevel=1)
        return policy, 0


def _compared(
    policy: Policy, batch: VecEnv, allotment: Allotment, seed: int, sample: bool
) -> tuple[Policy, int]:
    listed = policy.domain.spread_from(policy.point, min(MOST_POINTS, allotment.episodes))
    points = listed[:, np.sort(np.unique(listed, axis=1, return_index=True)[1])]
    starts = reset_seeds(seed, "home", allotment.episodes // points.shape[1])
    seeds, at = np.repeat(starts, points.shape[1]).tolist(), np.tile(points, len(starts))
    results = run_episodes(batch, policy, seeds, points=at, sample=sample, cut_at=allotment.length)
    returns = np.reshape([episode.total for episode in results], (len(starts), -1))
    return policy.at(points[:, _best(returns)]), sum(episode.length for episode in results)


def _best(returns: Array) -> int:
    """The best column, or the first if its lead over that may well be luck."""
    best = int(np.nan_to_num(returns.mean(axis=0), nan=-np.inf).argmax())
    leads = returns[:, best] - returns[:, 0]
    unsure = len(leads) > 1 and leads.mean() <= SURE * leads.std(ddof=1) / math.sqrt(len(leads))
    return 0 if unsure else best
