"""Adding a trained member to a subspace as a new anchor."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from polyspan.arrays import Array
from polyspan.policy.domains import Domain, Simplex, Vertices
from polyspan.policy.policy import Policy
from polyspan.training.finetuning import with_more_inputs


def add_anchor(policy: Policy, member: Policy, trained_for: str) -> Policy:
    """`policy` with one more anchor, at which it stands. The old members act as before.

    `member` must have been trained from `policy`, so that they share a normaliser. An old member's
    point is its anchors' weights with a zero appended.
    """
    old, count = with_more_inputs(policy, member.history_length), policy.domain.anchors

    def joined(anchors: Array, new: Array) -> Array:
        return np.concatenate([np.broadcast_to(anchors, (count, *anchors.shape[1:])), new])

    domain = _domain_like(policy, count + 1)
    origin = {**policy.origin, "anchors": [*purposes(policy), trained_for]}
    if "returns" in origin:
        origin["returns"] = [[*row, None] for row in origin["returns"]]
    if "tasks" in origin:
        origin["tasks"] = [
            each | {"point": grown_point(policy, each["point"]).tolist()}
            for each in origin["tasks"]
        ]
    half = old.probes.shape[1] // 2
    return replace(
        old,
        actor=jax.tree.map(joined, old.actor, member.member),
        normaliser=member.normaliser,
        domain=domain,
        point=domain.corners()[:, -1],
        probes=np.hstack([old.probes[:, ::2], member.probes[:, :: 2 if half else 1]]),
        origin=origin,
        masked=policy.masked or member.masked,
    )


def is_copy(grown: Policy, policy: Policy) -> bool:
    """Whether the anchor that was added to `policy` is its member at its point or at a corner."""
    points = np.hstack([policy.point[:, None], policy.domain.corners()]).T
    new = grown.member.layers[-1].weight
    return any(np.array_equal(policy.at(each).member.layers[-1].weight, new) for each in points)


def without_anchor(policy: Policy, index: int) -> Policy:
    """Remove a grown anchor that neither the policy's point nor that of any task uses."""

    def others(row: Any) -> list[Any]:
        return [*row[:index], *row[index + 1 :]]

    origin = {**policy.origin, "anchors": others(policy.origin["anchors"])}
    origin["tasks"] = [each | {"point": others(each["point"])} for each in origin["tasks"]]
    if "returns" in origin:
        origin["returns"] = [others(row) for row in origin["returns"]]
    return replace(
        policy,
        actor=jax.tree.map(lambda anchors: np.delete(anchors, index, axis=0), policy.actor),
        domain=_domain_like(policy, policy.domain.anchors - 1),
        point=np.delete(policy.point, index),
        origin=origin,
    )


def purposes(policy: Policy) -> list[Any]:
    """What each anchor was trained for. Anchors that were trained together share their task."""
    name = policy.origin.get("env", {}).get("name", "an unknown environment")
    return list(policy.origin.get("anchors", [name] * policy.domain.anchors))


def grown_point(policy: Policy, point: Array) -> Array:
    """Where the member of `policy` at `point` is once an anchor has been added."""
    return np.append(policy.domain.mix(np, np.array(point, float)[:, None]), 0)


def _domain_like(policy: Policy, anchors: int) -> Domain:
    return Vertices(anchors) if isinstance(policy.domain, Vertices) else Simplex(anchors)
