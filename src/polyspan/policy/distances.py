"""How far apart the members of a subspace are, in their actions and in their weights."""

from typing import TYPE_CHECKING

import numpy as np

from polyspan.arrays import Array

if TYPE_CHECKING:
    from polyspan.policy.policy import Policy


def behaviours(policy: "Policy", points: Array) -> Array:
    distribution, count = policy.decoder.distribution, points.shape[1]
    if not policy.probes.size:
        return np.zeros((count, 0, 0))
    members, inputs = policy.members(points), np.tile(policy.probes, count)
    outputs, _ = members.run(np, policy.activation, policy.step.picture, inputs)
    expected = distribution.expected(np, outputs)
    bounded = np.flatnonzero(distribution.bounded)
    expected[bounded] = expected[bounded].clip(-1, 1)
    return np.array(np.split(expected, count, axis=1))


def between_members(policy: "Policy", points: Array, others: Array) -> Array:
    ours, theirs = behaviours(policy, points), behaviours(policy, others)
    totals = np.array([np.abs(theirs - each).sum(axis=(1, 2)) for each in ours])
    return totals / (2 * max(1, policy.probes.shape[1]) * policy.action_space.width)


def between_corners(policy: "Policy") -> float:
    corners = policy.domain.corners()
    if (count := corners.shape[1]) < 2:
        return 0.0
    return float(between_members(policy, corners, corners).sum() / (count * (count - 1)))


def between_weights(policy: "Policy") -> float:
    if (anchors := policy.domain.anchors) == 1:
        return 0.0
    parts = [part.reshape(len(part), -1) for layer in policy.actor.all_layers for part in layer]
    products = sum((part @ part.T for part in parts), np.zeros((anchors, anchors)))
    norms = np.diag(products)
    squares = (norms[:, None] + norms - 2 * products)[np.triu_indices(len(norms), 1)]
    return float(np.sqrt(squares.clip(0)).mean() / np.sqrt(norms).mean())
