"""Refusing a run that would not fit in memory, before it takes any."""

import itertools
import os

from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError
from polyspan.policy.coding import Decoder, Encoder
from polyspan.training.config.settings import Settings

ASSUMED_MEMORY = 16e9  # where the system does not say


def check_memory(settings: Settings, envs: VecEnv) -> None:
    algo, network, anchors = settings.algo, settings.network, settings.method.domain.anchors
    features = Encoder(envs.observation_space).size
    outputs = Decoder(envs.action_space).distribution.size
    features += network.history * (features + outputs)
    samples = algo.num_envs * (algo.rollout_steps or envs.limit or 1000)
    widths = (features, *network.actor, outputs), (features, *network.critic, 1)
    actor, critic = (sum(a * b for a, b in itertools.pairwise(each)) for each in widths)
    # Bytes: a rollout is held raw, normalised and packed; a weight with its gradient and moments.
    rollout = samples * (60 * features + 32 * outputs + 4 * algo.epochs + 8 * sum(network.critic))
    activations = (
        12 * samples // algo.minibatches * (anchors * sum(network.actor) + sum(network.critic))
    )
    needed = rollout + activations + 32 * (anchors * actor + critic)
    if needed > (memory := _physical_memory()):
        raise InputError(
            f"training would need about {needed / 1e9:,.0f} GB, and this machine has "
            f"{memory / 1e9:.0f} GB: a rollout is {samples:,} steps of {features:,} inputs and "
            f"{outputs:,} outputs, and the networks have {anchors * actor + critic:,} weights. "
            "Use a smaller space (policies have no image network), rollout or network"
        )


def _physical_memory() -> float:
    if not hasattr(os, "sysconf"):
        return ASSUMED_MEMORY
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
