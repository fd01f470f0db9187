"""From episodes and the controller's actions in them to what a network is fitted to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.coding import Decoder
from polyspan.policy.policy import Policy
from polyspan.training.result import PROBES


class Labelled(NamedTuple):
    """One episode, with a row for each step."""

    observations: Array
    actions: Array  # the controller's
    masks: Array | None


class Examples(NamedTuple):
    """Episodes one after another, with a column for each step."""

    inputs: Array  # the network's
    labels: Array  # the controller's actions, as samples of the policy's distribution
    masks: Array | None
    firsts: Array  # (1, steps): whether an episode starts here


def examples_of(policy: Policy, episodes: Sequence[Labelled]) -> Examples:
    """A history holds the controller's own earlier actions, whoever ran the episode.

    The controller's action is then a function of the inputs even if it has an integrator, whose
    value its last action carries. The copy's earlier actions would say nothing of that value.
    """
    lengths = np.array([len(each.actions) for each in episodes])
    starts, step = np.cumsum(lengths) - lengths, policy.step
    observations = np.vstack([each.observations for each in episodes]).T
    features = policy.normaliser(np, policy.encoder(observations))
    labels = _samples(policy.decoder, np.vstack([each.actions for each in episodes]).T)
    carries, memory = step.start(lengths.sum()), None
    for age in range(lengths.max() - 1 if step.carry_size else 0):
        now = starts[lengths > age + 1] + age
        if step.memory:
            inputs = step.inputs(np, carries[:, now], features[:, now])
            memory = policy.member.run(np, policy.activation, step.picture, inputs)[1]
        carries[:, now + 1] = step.remember(
            np, carries[:, now], features[:, now], labels[:, now], memory
        )
    masks = [each.masks for each in episodes if each.masks is not None]
    return Examples(
        inputs=step.inputs(np, carries, features),
        labels=labels,
        masks=np.vstack(masks).T if masks else None,
        firsts=np.isin(np.arange(lengths.sum()), starts)[None],
    )


def actions_on(policy: Policy, examples: Examples) -> Array:
    """The policy's likeliest actions (steps, width) for the examples' inputs."""
    distribution = policy.step.distribution
    outputs, _ = policy.member.run(np, policy.activation, policy.step.picture, examples.inputs)
    samples = distribution.sample(np, distribution.masked(np, outputs, examples.masks))
    return policy.decoder(np, samples).T


def probes_of(examples: Examples) -> Array:
    """Some of the inputs, evenly spread, for a policy to keep."""
    return examples.inputs[:, np.linspace(0, examples.inputs.shape[1] - 1, PROBES).astype(int)]


def _samples(decoder: Decoder, actions: Array) -> Array:
    """The inverse of `decoder`."""
    scale = np.where(decoder.scale > 0, decoder.scale, 1)
    return ((actions - decoder.centre) / scale)[np.argsort(decoder.order)].astype(np.float32)
