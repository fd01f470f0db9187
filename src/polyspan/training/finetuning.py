"""How a fine-tuning starts from a trained policy."""

from dataclasses import replace

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.vec_env import VecEnv
from polyspan.policy.network import Actor, Layer
from polyspan.policy.policy import Policy
from polyspan.training.config import Settings
from polyspan.training.networks import MLP

# A trained policy's σ may have collapsed, and it could then find nothing new. Fine-tuning starts
# with a log σ of at least a new network's less this.
NARROWEST = 0.7
SHORT_EPISODE = 128  # steps


def starting_weights(start: Policy, network: MLP) -> Actor:
    """The member at the policy's point. It takes the same likeliest actions as before."""
    member = with_more_inputs(start, network.history).member
    return member._replace(log_std=np.maximum(member.log_std, network.log_std - NARROWEST))


def short_episodes(settings: Settings, envs: VecEnv) -> int | None:
    """The age at which to cut the episodes of a new anchor, if at all.

    On a changed system the old policy may soon get stuck, as a runner does on its back. If that
    does not end the episode, nearly all samples come from there, and the anchor learns to make the
    best of it. Only our own simulators can be reset in mid-episode.
    """
    may_cut = envs.restorable and settings.steps and settings.algo.rollout_steps
    return SHORT_EPISODE if may_cut and (envs.limit or 0) > 2 * SHORT_EPISODE else None


def with_more_inputs(policy: Policy, history: int) -> Policy:
    """The same members, with weights of zero for a longer history and for constant features.

    The normaliser hides a feature that was constant in training. With its weights at zero, a
    fine-tuning can scale it and learn from it, and these members still act as they did.
    """
    old, new = policy.step, replace(policy.step, history=history)
    added = new.input_size - old.input_size
    actor = with_input_gains(policy, policy.normaliser.scale[:, 0] != 0, added)
    probes = np.insert(policy.probes, [old.features + old.history_size] * added, 0, axis=0)
    return replace(policy, actor=actor, probes=probes, history_length=history)


def with_input_gains(policy: Policy, gains: Array, added: int = 0) -> Actor:
    """Anchors that see each feature times its gain (features,), in the history too.

    Pixels keep their size. `added` more inputs, with weights of zero, follow the history.
    """
    step, actor = policy.step, policy.actor
    past_step = np.concatenate([gains, np.ones(step.distribution.size)])
    gains = np.concatenate([gains, np.tile(past_step, step.history)])
    gains = step.picture.others(np, gains) if step.picture else gains

    def changed(layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        first, *rest = layers
        # What the GRU and the convolutions give comes before these inputs.
        weight = first.weight * np.append(np.ones(first.weight.shape[2] - len(gains)), gains)
        weight = np.pad(weight.astype(np.float32), ((0, 0), (0, 0), (0, added)))
        return first._replace(weight=weight), *rest

    return actor._replace(layers=changed(actor.layers), gru=actor.gru and changed(actor.gru))
