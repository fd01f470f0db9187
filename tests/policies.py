"""Policies of random weights for any spaces, built with no environment and no JAX."""

from itertools import pairwise

import numpy as np

import polyspan as ps
from polyspan.policy.coding import Decoder, Encoder
from polyspan.policy.network import Actor, Layer
from polyspan.policy.normaliser import Normaliser
from polyspan.policy.step import PolicyStep


def built(
    observation_space, action_space, domain=None, *, hidden=(8,), activation="tanh", history=0
):
    """Its normaliser suits observations that fill their bounds, or are of order one."""
    domain, rng = domain or ps.Simplex(2), np.random.default_rng(0)
    encoder, distribution = Encoder(observation_space), Decoder(action_space).distribution
    size = PolicyStep(encoder.size, distribution, history).input_size

    def normal(*shape):
        return rng.standard_normal((domain.anchors, *shape), np.float32)

    layers = tuple(
        Layer(normal(outputs, inputs) / inputs**0.5, normal(outputs) / 4)
        for inputs, outputs in pairwise((size, *hidden, distribution.size))
    )
    mean, scale = rng.normal(0, 0.1, (encoder.size, 1)), rng.uniform(1, 2, (encoder.size, 1))
    ranges, continuous = Decoder(observation_space), observation_space.continuous
    half_range = np.where(ranges.scale > 0, ranges.scale, 1)[continuous]
    rows = slice(encoder.num_continuous)
    mean[rows] = ranges.centre[continuous] + mean[rows] * half_range
    scale[rows] /= half_range
    return ps.Policy(
        Actor(layers, normal(distribution.num_continuous) / 10 - 0.5),
        activation,
        Normaliser(mean, scale, np.array(10.0)),
        observation_space,
        action_space,
        domain,
        domain.centre,
        rng.standard_normal((size, 16), np.float32),
        history_length=history,
    )
