"""How alike two members' returns are expected to be: the kernel of the Gaussian process."""

import functools

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.policy import Policy

LENGTH_SCALE = 0.5  # as a share of the distance between the farthest corners
BEHAVIOUR_SHARE = 0.8  # of the squared distance; the rest is the distance between the points
ROUNDING = 1e-4  # a smaller distance in behaviour is rounding error


def kernel(policy: Policy, points: Array) -> Array:
    """Matérn 3/2 between the columns of `points`, mostly by how differently the members act."""
    corners = policy.domain.corners()
    both = np.hstack([points, corners]).T
    behaviours = np.array([_behaviour(policy, point.tobytes()) for point in both])
    parts, shares = [], []
    for features, share in ((behaviours, BEHAVIOUR_SHARE), (both, 1 - BEHAVIOUR_SHARE)):
        squares, count = _squared_distances(features), points.shape[1]
        if (widest := squares[count:, count:].max()) > ROUNDING**2:
            parts.append(squares[:count, :count] / widest)
            shares.append(share)
    if not parts:
        return np.ones((count, count))
    distances = np.sqrt(3 * np.average(parts, axis=0, weights=shares)) / LENGTH_SCALE
    return (1 + distances) * np.exp(-distances)


@functools.lru_cache(maxsize=256)  # a search asks about the same points before every trial
def _behaviour(policy: Policy, point: bytes) -> Array:
    actions = policy.behaviours(np.frombuffer(point)[:, None]).ravel().astype(float)
    return actions / np.sqrt(max(1, actions.size))


def _squared_distances(rows: Array) -> Array:
    products = rows @ rows.T
    norms = np.diag(products)
    return (norms[:, None] + norms - 2 * products).clip(0)
