"""The return along the subspace, for the report's pictures. No table or verdict rests on it."""

import math
from dataclasses import dataclass

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.domains import Domain, Vertices
from polyspan.policy.policy import Policy
from polyspan.studies.work.base import Measurement, Result
from polyspan.studies.work.scoring import fresh_episodes, mean_return

WALK_STEPS = 8  # at least


@dataclass(frozen=True)
class AlongSubspace(Measurement):
    """The return at each point of a walk from the first anchor to the last."""

    def run(self, policy: Policy) -> tuple[Result, None]:
        members = list(enumerate(map(policy.at, walk(policy.domain).T)))
        wanted = {(name, i): (name, member) for name in self.variants for i, member in members}
        episodes = fresh_episodes(self, wanted)
        connected = not isinstance(policy.domain, Vertices)
        return {
            name: {
                "returns": [mean_return(episodes[name, i]) for i, _ in members],
                "connected": connected,
            }
            for name in self.variants
        }, None


def walk(domain: Domain) -> Array:
    """Evenly spaced points on the straight lines from each corner to the next."""
    corners = domain.corners()
    if isinstance(domain, Vertices):
        return corners
    edges = max(1, corners.shape[1] - 1)
    places = np.linspace(0, edges, edges * max(2, math.ceil(WALK_STEPS / edges)) + 1)
    return np.array([np.interp(places, np.arange(len(row)), row) for row in corners])
