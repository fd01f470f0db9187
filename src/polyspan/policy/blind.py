"""A policy that ignores its observations, as the lower end of a scale of returns."""

from typing import TypeVar

import numpy as np

from polyspan.policy.coding import Decoder, Encoder
from polyspan.policy.domains import Simplex
from polyspan.policy.network import Actor, Layer
from polyspan.policy.normaliser import Normaliser
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import Space

P = TypeVar("P", bound=Policy)


def blind_policy(kind: type[P], observation_space: Space, action_space: Space, log_std: float) -> P:
    """Its sampled discrete actions are uniform, and its continuous ones normal about the centre."""
    inputs, outputs = Encoder(observation_space).size, Decoder(action_space).distribution
    layer = Layer(np.zeros((1, outputs.size, inputs)), np.zeros((1, outputs.size)))
    actor = Actor((layer,), np.full((1, outputs.num_continuous), log_std))
    spaces, probes = (observation_space, action_space), np.zeros((inputs, 0))
    return kind(actor, "tanh", Normaliser.identity(inputs), *spaces, Simplex(1), np.ones(1), probes)
