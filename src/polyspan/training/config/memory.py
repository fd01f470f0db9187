"""Refusing a run that would not fit in memory, before it takes any."""

import itertools
import os

from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError
from polyspan.policy.coding import Decoder
from polyspan.policy.picture import Picture
from polyspan.training.algorithms import SAC
from polyspan.training.config.settings import Settings

ASSUMED_MEMORY = 16e9  # where the system does not say


def check_memory(settings: Settings, envs: VecEnv) -> None:
    algo, network, anchors = settings.algo, settings.network, settings.method.domain.anchors
    step = network.step(envs.observation_space, Decoder(envs.action_space).distribution)
    features, outputs, dense = step.input_size, step.distribution.size, step.perceptron_size
    samples = algo.num_envs * (algo.rollout_steps or envs.limit or 1000)
    widths = (dense, *network.actor, outputs), (dense, *network.critic, 1)
    actor, critic = (sum(a * b for a, b in itertools.pairwise(each)) for each in widths)
    actor += 3 * step.memory * dense
    convolved = _convolved(step.picture) if step.picture else 0
    actor_units = sum(network.actor) + convolved + 8 * step.memory
    critic_units = sum(network.critic) + convolved
    # Bytes: a rollout is held raw, normalised and packed; a weight with its gradient and moments.
    per_input = 16 if step.picture and step.picture.in_bytes else 60
    rollout = samples * (per_input * features + 32 * outputs + 4 * algo.epochs + 8 * critic_units)
    activations = 12 * samples // algo.minibatches * (anchors * actor_units + critic_units)
    needed = rollout + activations + 32 * (anchors * actor + critic)
    memory = _physical_memory()
    if isinstance(algo, SAC):
        # The buffer is copied when it grows and when it is stored. Minibatches come in blocks.
        rows = min(algo.buffer_size, settings.steps or algo.buffer_size)
        replay = 4 * (2 * features + outputs + 2) * (3 * rows + 3 * algo.block * algo.batch_size)
        needed += 48 * critic + 12 * algo.batch_size * (anchors * actor_units + 4 * critic_units)
        if needed <= memory < needed + replay:
            raise InputError(
                f"replaying {rows:,} steps of {features:,} inputs would need about "
                f"{replay / 1e9:,.0f} GB, and this machine has {memory / 1e9:.0f} GB. Lower "
                "algo.buffer_size or algo.batch_size"
            )
    if needed > memory:
        raise InputError(
            f"training would need about {needed / 1e9:,.0f} GB, and this machine has "
            f"{memory / 1e9:.0f} GB: a rollout is {samples:,} steps of {features:,} inputs and "
            f"{outputs:,} outputs, and the networks have {anchors * actor + critic:,} weights. "
            "Use a smaller space, rollout or network"
        )


def _convolved(picture: Picture) -> int:
    """How many numbers go into the convolutions' products for one sample, and come out of them."""
    pairs = zip(picture.weight_shapes, picture.sizes[1:], strict=True)
    return sum(sum(shape) * height * width for shape, (_, height, width) in pairs)


def _physical_memory() -> float:
    if not hasattr(os, "sysconf"):
        return ASSUMED_MEMORY
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
