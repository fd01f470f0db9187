"""Line, convex hull and Bézier curve of policies (Gaya, Soulier and Denoyer, 2022)."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array
from polyspan.policy.domains import Curve, Domain, Simplex
from polyspan.policy.network import Actor
from polyspan.settings import Weight
from polyspan.training.algorithms.base import Loss
from polyspan.training.methods.base import Anchors, Method
from polyspan.training.networks import Networks
from polyspan.training.transitions import Samples


def cosine_penalty(actor: Actor) -> Array:
    """Σ cos²(θᵢ, θⱼ) over the ordered pairs i ≠ j, averaged over the weight matrices."""
    total = 0.0
    for weight, _ in actor.all_layers:
        flat = weight.reshape(len(weight), -1)
        products = flat @ flat.T
        norms = jnp.maximum(jnp.diagonal(products), 1e-8)  # a new correction's last layer is zero
        others = 1 - np.eye(len(weight), dtype=np.float32)
        total += (others * products**2 / jnp.outer(norms, norms)).sum()
    return total / len(actor.all_layers)


@dataclass(frozen=True, kw_only=True)
class Hull(Method):
    """Independently initialised anchors, which a penalty keeps from collapsing into one."""

    beta: Weight = 1.0

    def penalty(self, model: Networks, parameters: Actor, batch: Samples, outputs: Array) -> Loss:
        cosines = cosine_penalty(parameters)
        return self.beta * cosines, {"cosine_penalty": cosines}


@dataclass(frozen=True, kw_only=True)
class LoP(Hull):
    """The Line of Policies: two anchors, trained together at random points between them.

    Attributes:
        beta: The weight of the penalty on the anchors' cosine similarity.
    """

    @cached_property
    def domain(self) -> Domain:
        return Simplex(2)


@dataclass(frozen=True, kw_only=True)
class CoP(Hull):
    """The convex hull of policies: `LoP` with more anchors.

    Attributes:
        anchors: How many, from 2 to 64.
        beta: The weight of the penalty on the anchors' cosine similarity.
    """

    anchors: Anchors = 3

    @cached_property
    def domain(self) -> Domain:
        return Simplex(self.anchors)


@dataclass(frozen=True, kw_only=True)
class BoP(Hull):
    """A Bézier curve of policies, with three anchors as its control points.

    Attributes:
        beta: The weight of the penalty on the anchors' cosine similarity.
    """

    @cached_property
    def domain(self) -> Domain:
        return Curve(3)
