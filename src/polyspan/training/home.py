"""Choosing the point at which an unadapted policy acts.

It is the best of a few points on the training environment. The episodes that find it are paid
for out of the training budget.
"""

import numpy as np

from polyspan.adaptation.strategies import even_grid
from polyspan.envs.batch import Batch
from polyspan.envs.episodes import run_episodes
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds

SHARE = 0.03  # of the budget, at most
MOST_EPISODES = 72
MOST_POINTS = 9


def affordable(budget: int, cost: int) -> int:
    """How many episodes that each `cost` so much of the `budget` go to choosing the point."""
    episodes = min(MOST_EPISODES, int(SHARE * budget / cost))
    return episodes if episodes > 1 else 0


def at_home(
    policy: Policy, batch: Batch, episodes: int, seed: int, sample: bool
) -> tuple[Policy, int]:
    """Return `policy` at its best point, and the steps that finding it took."""
    listed = even_grid(policy, min(MOST_POINTS, episodes))
    points = listed[:, np.sort(np.unique(listed, axis=1, return_index=True)[1])]
    starts = reset_seeds(seed, "home", episodes // points.shape[1])
    seeds = np.repeat(starts, points.shape[1]).tolist()
    results = run_episodes(batch, policy, seeds, points=np.tile(points, len(starts)), sample=sample)
    means = np.reshape([episode.total for episode in results], (len(starts), -1)).mean(axis=0)
    best = np.nan_to_num(means, nan=-np.inf).argmax()  # the centre comes first, and wins a tie
    return policy.at(points[:, best]), sum(episode.length for episode in results)
