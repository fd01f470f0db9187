"""What both formats need of a policy, worked out once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.domains import Domain
from polyspan.policy.network import Actor, Layer
from polyspan.policy.normaliser import Normaliser
from polyspan.policy.picture import Picture
from polyspan.policy.policy import Policy


def anchor_weights(domain: Domain, point: Sequence[Any]) -> list[Any]:
    """The weight of each anchor, where `point` holds any objects that have +, -, * and **."""
    return list(domain.mix(np, np.array(point, object).reshape(domain.size, 1))[:, 0])


def exported_actor(policy: Policy, subspace: bool) -> Actor:
    """The weights that the likeliest action needs: no row gives a standard deviation."""
    actor = policy.actor if subspace else policy.member
    *hidden, last = actor.layers
    size = policy.decoder.distribution.size
    return actor._replace(layers=(*hidden, Layer(last.weight[:, :size], last.bias[:, :size])))


def pixel_moments(normaliser: Normaliser, picture: Picture) -> tuple[Array, Array]:
    """The mean and the scale (channels, height, width), or (channels, 1, 1) if that says it all."""
    mean, scale = (picture.planes(each)[..., 0] for each in (normaliser.mean, normaliser.scale))
    if all((each == each[:, :1, :1]).all() for each in (mean, scale)):
        return mean[:, :1, :1], scale[:, :1, :1]
    return mean, scale
