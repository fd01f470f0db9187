"""Naming the members of a subspace that grows.

A member's name is its anchors' weights without trailing zeros, which no new anchor changes.
"""

from dataclasses import replace

import numpy as np

from polyspan.policy.domains import Simplex
from polyspan.policy.policy import Policy

Member = tuple[float, ...]


def member_of(policy: Policy) -> Member:
    weights = policy.domain.mix(np, policy.point[:, None])[:, 0]
    return tuple(np.trim_zeros(weights, "b").tolist())


def policy_of(subspace: Policy, member: Member) -> Policy:
    """`subspace` as a simplex that stands at `member`."""
    point = np.pad(member, (0, subspace.domain.anchors - len(member)))
    return replace(subspace, domain=Simplex(subspace.domain.anchors), point=point)


def distance(subspace: Policy, one: Member, other: Member) -> float:
    """Their mean difference in an action, as a share of its range."""
    first, second = policy_of(subspace, one), policy_of(subspace, other)
    return first.behaviour_distances(first.point[:, None], second.point[:, None]).item()


def towards(subspace: Policy, start: Member, goal: Member, most: float) -> Member:
    """The member on the line to `goal` that is farthest from `start`, but within `most`."""
    first, last = policy_of(subspace, start), policy_of(subspace, goal)
    shares = np.linspace(0, 1, 41)
    points = np.outer(first.point, 1 - shares) + np.outer(last.point, shares)
    within = first.behaviour_distances(first.point[:, None], points)[0] <= most
    return member_of(replace(first, point=points[:, np.append(within, False).argmin() - 1]))
