"""Choosing the point at which an unadapted policy acts.

It is the best of a few points on the training environment. The episodes that find it are paid
for out of the training budget.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyspan.envs.batch import Batch
from polyspan.envs.episodes import run_episodes
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds
from polyspan.training.config import Settings

SHARE = 0.03  # of the budget, at most
MOST_EPISODES = 72
MOST_POINTS = 9


class Allotment(NamedTuple):
    episodes: int
    length: float  # at which they are cut, so that they cannot overrun the budget
    cost: int  # in the budget's unit


def allot(settings: Settings, batch: Batch, lengths: Sequence[int]) -> Allotment:
    """Until the `lengths` of training episodes are known, the cost may be an upper bound."""
    share = int(SHARE * (settings.steps or settings.episodes or 0))
    length = batch.limit or max(lengths, default=0)
    if settings.method.domain.anchors == 1:
        return Allotment(0, 0, 0)
    if settings.steps and not length:
        return Allotment(0, 0, share)
    price = (length if settings.steps else 1) * (batch.lanes if batch.in_lockstep else 1)
    episodes = min(MOST_EPISODES, share // price)
    return (
        Allotment(episodes, length or math.inf, episodes * price)
        if episodes > 1
        else Allotment(0, 0, 0)
    )


def at_home(
    policy: Policy, batch: Batch, allotment: Allotment, seed: int, sample: bool
) -> tuple[Policy, int]:
    """Return `policy` at its best point, and the steps that finding it took."""
    listed = policy.domain.spread_from(policy.point, min(MOST_POINTS, allotment.episodes))
    points = listed[:, np.sort(np.unique(listed, axis=1, return_index=True)[1])]
    starts = reset_seeds(seed, "home", allotment.episodes // points.shape[1])
    seeds, at = np.repeat(starts, points.shape[1]).tolist(), np.tile(points, len(starts))
    results = run_episodes(batch, policy, seeds, points=at, sample=sample, cut_at=allotment.length)
    means = np.reshape([episode.total for episode in results], (len(starts), -1)).mean(axis=0)
    best = np.nan_to_num(means, nan=-np.inf).argmax()  # the centre comes first, and wins a tie
    return policy.at(points[:, best]), sum(episode.length for episode in results)
