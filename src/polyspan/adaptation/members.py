"""Naming the members of a subspace that grows, and measuring how far apart they act.

A member's name is its anchors' weights without trailing zeros, which no new anchor changes.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.domains import Simplex, Vertices
from polyspan.policy.policy import Policy

Member = tuple[float, ...]
DECIMALS = 12  # so that rounding errors do not give one member two names
SHARES = np.linspace(0, 1, 81)  # of the way from one member to another


def named(weights: Array) -> Member:
    return tuple(np.trim_zeros(weights.round(DECIMALS), "b").tolist())


def member_of(policy: Policy) -> Member:
    return named(policy.domain.mix(np, policy.point[:, None])[:, 0])


def weights_of(member: Member, anchors: int) -> Array:
    return np.pad(member, (0, anchors - len(member)))


def policy_of(subspace: Policy, member: Member) -> Policy:
    """`subspace` at `member`. It becomes a simplex if its own domain has no such point."""
    domain, weights = subspace.domain, weights_of(member, subspace.domain.anchors)
    if len(member) - member.count(0) == 1 or not isinstance(domain, Vertices):
        for point in (subspace.point, weights, weights[1:], *domain.corners().T):
            if len(point) == domain.size and member_of(replace(subspace, point=point)) == member:
                return replace(subspace, point=point)
    return replace(subspace, domain=Simplex(domain.anchors), point=weights)


def within(subspace: Policy, policy: Policy) -> Policy:
    """The same member, in a subspace with more or fewer anchors."""
    return policy if policy.domain == subspace.domain else policy_of(subspace, member_of(policy))


def distance(subspace: Policy, one: Member, other: Member) -> float:
    """Their mean difference in an action, as a share of its range."""
    return float(_along(subspace, one, other, np.ones(1))[1][0])


def towards(
    subspace: Policy, start: Member, goal: Member, most: float, barred: Collection[Member]
) -> Member | None:
    """The farthest member on the line to `goal` that acts within `most` of `start`.

    If that one is `barred`, the step is halved until it reaches one that is not.
    """
    points, distances = _along(subspace, start, goal, SHARES)
    reached = int(np.append(distances <= most, False).argmin()) - 1
    steps = (max(reached, 0) >> halvings for halvings in range(len(SHARES).bit_length() + 1))
    return next((m for step in steps if (m := named(points[:, step])) not in barred), None)


def _along(subspace: Policy, start: Member, goal: Member, shares: Array) -> tuple[Array, Array]:
    """The weights (anchors, shares) on the line to `goal`, and their distances from `start`."""
    anchors = subspace.domain.anchors
    first, last = weights_of(start, anchors)[:, None], weights_of(goal, anchors)[:, None]
    points = first * (1 - shares) + last * shares
    simplex = replace(subspace, domain=Simplex(anchors), point=first[:, 0])
    return points, simplex.behaviour_distances(first, points)[0]
