"""Our own method: anchors that share their start."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from polyspan.arrays import Array
from polyspan.policy.domains import Domain, Simplex
from polyspan.policy.network import Actor
from polyspan.settings import Fraction, Positive
from polyspan.training.methods.base import Anchors, Method
from polyspan.training.networks import Builder

MOST_GROUPS = 4


class Parts(NamedTuple):
    shared: Actor  # θ₀
    offsets: Actor  # Δ


@dataclass(frozen=True, kw_only=True)
class Span(Method):
    """θ(z) = θ₀ + Σ zᵢ(Δᵢ - mean Δ), with Δ = 0 at first.

    Every sample trains θ₀, so the subspace learns as fast as one policy does.
    """

    anchors: Anchors = 4
    together: Fraction = 0.4  # the share of training that is spent at the centre
    concentration: Positive = 0.3  # of the Dirichlet after that; below 1 it favours the corners

    @property
    def domain(self) -> Domain:
        return Simplex(self.anchors)

    def init(self, builder: Builder) -> Parts:
        shared = builder.actor(1)
        return Parts(
            shared, jax.tree.map(lambda x: np.zeros_like(x).repeat(self.anchors, 0), shared)
        )

    def actor(self, parameters: Parts) -> Actor:
        return jax.tree.map(lambda start, d: start + (d - d.mean(0, keepdims=True)), *parameters)

    def groups(self, lanes: int) -> int:
        return max(count for count in range(1, MOST_GROUPS + 1) if lanes % count == 0)

    def draw(self, rng: np.random.Generator, count: int, progress: float) -> Array:
        if progress < self.together:
            return np.tile(self.domain.centre[:, None], count)
        return rng.dirichlet([self.concentration] * self.anchors, count).T
