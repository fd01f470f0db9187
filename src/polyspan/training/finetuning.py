"""How a fine-tuning starts from a trained policy."""

from dataclasses import replace

import numpy as np

from polyspan.policy.network import Actor
from polyspan.policy.policy import Policy
from polyspan.training.networks import MLP

# A trained policy's σ may have collapsed, and it could then find nothing new. Fine-tuning starts
# with a log σ of at least a new network's less this.
NARROWEST = 0.7


def starting_weights(start: Policy, network: MLP) -> Actor:
    """The member at the policy's point. It takes the same likeliest actions as before."""
    member = with_more_inputs(start, network.history).member
    return member._replace(log_std=np.maximum(member.log_std, network.log_std - NARROWEST))


def with_more_inputs(policy: Policy, history: int) -> Policy:
    """The same members, with weights of zero for a longer history and for constant features.

    The normaliser hides a feature that was constant in training. With its weights at zero, a
    fine-tuning can scale it and learn from it, and these members still act as they did.
    """
    old, new = policy.step, replace(policy.step, history=history)
    seen = policy.normaliser.scale[:, 0] != 0
    past_step = np.concatenate([seen, np.ones(old.distribution.size, bool)])
    used = np.concatenate([seen, np.tile(past_step, old.history)])
    added = (0, new.input_size - old.input_size)
    first, *rest = policy.actor.layers
    first = first._replace(weight=np.pad(first.weight * used, ((0, 0), (0, 0), added)))
    actor = policy.actor._replace(layers=(first, *rest))
    probes = np.pad(policy.probes, (added, (0, 0)))
    return replace(policy, actor=actor, probes=probes, history_length=history)
