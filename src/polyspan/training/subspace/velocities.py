"""Two anchors that cost no training: the policy, seeing its velocities as lower and as higher.

A heavier, longer or lighter mechanism mostly does the same thing at another pace. A force changes
velocities within a step and positions only later, so the velocities are the inputs whose changes
follow the exploration noise, whatever they are called.
"""

from dataclasses import replace

import jax
import numpy as np

from polyspan.arrays import Array
from polyspan.policy.domains import Simplex
from polyspan.policy.policy import Policy
from polyspan.training.transitions import Transitions


def with_velocity_anchors(policy: Policy, sample: Transitions, tempo: float) -> Policy:
    """A line whose middle is exactly the single `policy`, and which stands there."""
    step, actor = policy.step, jax.tree.map(lambda x: x.repeat(2, axis=0), policy.actor)
    scores = _velocity_scores(policy, sample)
    past_step = np.concatenate([scores, np.zeros(step.distribution.size)])
    gains = 1 + tempo * np.concatenate([scores, np.tile(past_step, step.history)])
    first, *rest = actor.layers
    weight = policy.actor.layers[0].weight
    higher = (weight * gains).astype(np.float32)
    lower = weight - (higher - weight)  # neither subtraction rounds
    actor = actor._replace(layers=(first._replace(weight=np.concatenate([lower, higher])), *rest))
    return replace(policy, actor=actor, domain=Simplex(2), point=np.full(2, 0.5))


def _velocity_scores(policy: Policy, sample: Transitions) -> Array:
    """Each feature's squared correlation with the noise, as a share of the highest."""
    changes = (sample.next_inputs - sample.inputs)[: policy.step.features].astype(float)
    noise = policy.decoder.distribution.surprise(sample.outputs, sample.actions)
    norms = np.outer(np.square(changes).sum(axis=1), np.square(noise).sum(axis=1))
    explained = ((changes @ noise.T) ** 2 / (norms + 1e-30)).sum(axis=1)
    return explained / (explained.max() + 1e-30)
