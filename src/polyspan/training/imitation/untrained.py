"""A new policy, whose normaliser suits the states that a controller reaches."""

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.coding import Decoder, Encoder
from polyspan.policy.domains import Simplex
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import Space
from polyspan.seeds import stream
from polyspan.training.collect.scaling import Scaling, Sums
from polyspan.training.config import Settings
from polyspan.training.networks import Builder


def untrained_policy(
    settings: Settings, observation_space: Space, action_space: Space, observations: Array
) -> Policy:
    """`observations` are flat, with a row for each step."""
    network, decoder = settings.network, Decoder(action_space)
    step = network.step(observation_space, decoder.distribution)
    features = Encoder(observation_space)(observations.T)
    sums = Sums.start(np, features).plus(np, features, np.array(True))
    scaling = Scaling.start(step.features, settings.normalise_observations)
    scaling = scaling.plus(np, sums, len(observations)).refreshed(np, step.picture)
    rng = stream(settings.seed, "weights")
    builder = Builder(network, step.input_size, step.distribution, rng, picture=step.picture)
    domain = Simplex(1)
    return Policy(
        actor=builder.actor(1),
        activation=network.activation,
        normaliser=scaling.normaliser,
        observation_space=observation_space,
        action_space=action_space,
        domain=domain,
        point=domain.centre,
        probes=np.zeros((step.input_size, 0), np.float32),
        history_length=network.history,
        convolutions=network.convolutions,
    )
