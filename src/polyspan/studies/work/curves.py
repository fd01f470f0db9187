"""The measurements behind the report's pictures. No table or verdict rests on them."""

import math
from dataclasses import dataclass

import numpy as np

from polyspan.adaptation.running import open_for
from polyspan.adaptation.strategies import Strategy
from polyspan.arrays import Array
from polyspan.envs.episodes import run_episodes
from polyspan.envs.tasks import Task
from polyspan.policy.domains import Domain, Vertices
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds
from polyspan.studies.work.base import Measurement, Result
from polyspan.studies.work.scoring import search

WALK_STEPS = 8  # at least


@dataclass(frozen=True)
class AlongSubspace(Measurement):
    """The return at each stop of a walk from the first anchor to the last."""

    def measure(self, policy: Policy, variant: Task) -> Result:
        returns = mean_returns(self, policy, variant, walk(policy.domain))
        return {"returns": returns, "connected": not isinstance(policy.domain, Vertices)}


@dataclass(frozen=True)
class AgainstTrials(Measurement):
    """The return after a separate search with each number of trials."""

    strategy: Strategy
    trials: tuple[int, ...]

    def measure(self, policy: Policy, variant: Task) -> Result:
        points = [
            search(self, policy, variant, self.strategy, trials).point
            if trials > 1 and policy.domain.anchors > 1
            else policy.point
            for trials in self.trials
        ]
        return {"returns": mean_returns(self, policy, variant, np.transpose(points))}


def walk(domain: Domain) -> Array:
    """Evenly spaced points on the straight lines from each corner to the next."""
    corners = domain.corners()
    if isinstance(domain, Vertices):
        return corners
    edges = corners.shape[1] - 1
    places = np.linspace(0, edges, edges * max(2, math.ceil(WALK_STEPS / edges)) + 1)
    return np.array([np.interp(places, np.arange(edges + 1), row) for row in corners])


def mean_returns(work: Measurement, policy: Policy, variant: Task, points: Array) -> list[float]:
    """Each point's mean return from the same starts, all in one batch. NaN if an episode broke."""
    distinct, which = np.unique(points, axis=1, return_inverse=True)
    seeds = reset_seeds(work.seed, "evaluation", work.episodes) * distinct.shape[1]
    at = distinct.repeat(work.episodes, axis=1)
    with open_for(variant, len(seeds)) as batch:
        episodes = run_episodes(batch, policy, seeds, points=at, sample=work.sample)
    means = np.reshape([episode.total for episode in episodes], (-1, work.episodes)).mean(axis=1)
    return means[which.ravel()].tolist()
