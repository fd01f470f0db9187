"""Our own method: one policy, and the ways in which a changed system may want it changed."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.policy.domains import Domain, Simplex
from polyspan.policy.network import Actor
from polyspan.policy.policy import Policy
from polyspan.settings import Bounds, Fraction
from polyspan.training.algorithms.base import Loss
from polyspan.training.methods.base import Anchors, Method
from polyspan.training.model import Model
from polyspan.training.networks import Builder
from polyspan.training.responses import Responses
from polyspan.training.rollout import Samples

EFFORT_PENALTY = 0.3
PARTING = 0.02  # the share of training in which the anchors part
# By preference. One group must take turns, and a long episode then hardly ever escapes the stress.
GROUPS = (4, 3, 2, *range(5, 32), 1)


class Parts(NamedTuple):
    shared: Actor  # θ₀
    offsets: Actor  # Δ, for the plain member and for each stressed anchor


@dataclass(frozen=True, kw_only=True)
class Span(Method):
    """The first two anchors are the plain member, which feels its speeds as lower and as higher.

    The others are trained under stress, and with less effort. A trained member is
    θ₀ + spread·(Δᵢ - mean Δ), so that every sample trains them all.
    """

    anchors: Anchors = 3
    together: Fraction = 0.4  # the share of training as one policy, with no stress
    spread: Fraction = 0.7  # how fast the anchors move apart, beside their common motion
    stress: Annotated[float, Bounds(0, 10)] = 1.0  # the level on the first stressed anchor
    effort: Fraction = 0.75  # the share of an action's range that a stressed anchor keeps to
    tempo: Fraction = 0.25  # by how much the first two anchors misjudge the speeds

    @cached_property
    def domain(self) -> Domain:
        return Simplex(self.anchors)

    @property
    def restart(self) -> float:
        # Δ has had no gradient until then, and Adam would take that for a reason to leap.
        return self.together

    @property
    def spreading(self) -> Method | None:
        return Spread(**asdict(self)) if type(self) is Span else None  # a subclass must say

    @cached_property
    def _trained(self) -> Array:
        """The points of the plain member and of the stressed anchors."""
        corners = self.domain.corners()
        return np.column_stack([corners[:, :2].mean(axis=1), corners[:, 2:]])

    def init(self, builder: Builder) -> Parts:
        shared, count = builder.actor(1), self._trained.shape[1]
        return Parts(shared, jax.tree.map(lambda x: np.zeros_like(x).repeat(count, 0), shared))

    def actor(self, parameters: Parts) -> Actor:
        # Row i says how much of each Δ the anchor i has.
        own = (self._trained > 0) - 1 / self._trained.shape[1]
        mix = (self.spread * own).astype(np.float32)

        def anchors(start: Array, offsets: Array) -> Array:
            flat = offsets.reshape(len(offsets), start.size)
            return start + (mix @ flat).reshape(self.anchors, *start.shape[1:])

        return jax.tree.map(anchors, *parameters)

    def groups(self, lanes: int) -> int:
        return next(count for count in GROUPS if lanes % count == 0)

    def draw(self, rng: np.random.Generator, count: int, progress: float) -> Array:
        """Half of the groups are plain. If each stressed anchor can have a group, it keeps it."""
        stressed = self.anchors - 2
        plain = count // 2 if count > 1 else rng.integers(2)
        others = 1 + np.arange(stressed)
        if stressed != count - plain:
            others = rng.choice(others if stressed else 1, count - plain)
        return self._parted(self._trained[:, [*[0] * plain, *others]], progress)

    def stress_levels(self, points: Array) -> Array:
        # Each further anchor is stressed half as much again as the first.
        return self.stress * (1 + np.arange(self.anchors - 2) / 2) @ self._shares(np, points)

    def penalty(self, model: Model, parameters: Parts, batch: Samples, outputs: Array) -> Loss:
        """On a livelier system, an anchor that has strength to spare does not overshoot."""
        if self.effort == 1 or not any(model.distribution.bounded):
            return 0.0, {}
        stressed = self._shares(jnp, batch.points).sum(axis=0)
        excess = model.distribution.overshoot(jnp, outputs, self.effort)
        return EFFORT_PENALTY * batch.mean(stressed * excess), {}

    def finished(self, policy: Policy, responses: Responses) -> Policy:
        """Heavier, longer or lighter, a mechanism mostly does the same thing at another pace."""
        first, *rest = policy.actor.layers
        gains = np.ones((self.anchors, 1, first.weight.shape[2]), np.float32)
        gains[:2, 0] += np.outer([-self.tempo, self.tempo], responses.directness)
        actor = policy.actor._replace(layers=(first._replace(weight=first.weight * gains), *rest))
        return replace(policy, actor=actor, point=self._trained[:, 0])

    def _parted(self, ends: Array, progress: float) -> Array:
        """The centre while the anchors are together, and soon after that the `ends`."""
        centre = self._trained.mean(axis=1, keepdims=True)
        return centre + np.clip((progress - self.together) / PARTING, 0, 1) * (ends - centre)

    def _shares(self, xp: Namespace, points: Array) -> Array:
        """How far each point has gone from the centre towards each stressed anchor."""
        centre = 1 / (self.anchors - 1)
        return xp.maximum(points[2:] - np.float32(centre), 0) / max(1 - centre, 0.5)


@dataclass(frozen=True, kw_only=True)
class Spread(Span):
    """`span` on many systems: the anchors follow their order, from one extreme to the other.

    Real variety takes the place of the stress and the effort.
    """

    stress_levels = Method.stress_levels
    penalty = Method.penalty

    @cached_property
    def _trained(self) -> Array:
        return self.domain.corners()

    def groups(self, lanes: int) -> int:
        """The fewest that leave no anchor out."""
        return next((n for n in range(self.anchors, lanes) if lanes % n == 0), lanes)

    def draw(self, rng: np.random.Generator, count: int, progress: float) -> Array:
        """Evenly along the lines from each anchor to the next, so that a group keeps its point."""
        distances = np.linspace(0, self.anchors - 1, count) - np.arange(self.anchors)[:, None]
        return self._parted(np.maximum(1 - np.abs(distances), 0), progress)

    def finished(self, policy: Policy, responses: Responses) -> Policy:
        return replace(super().finished(policy, responses), point=self.domain.centre)
