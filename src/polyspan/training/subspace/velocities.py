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
from polyspan.training.finetuning import with_input_gains
from polyspan.training.transitions import Transitions


def with_velocity_anchors(policy: Policy, sample: Transitions, tempo: float) -> Policy:
    """A line whose middle is exactly the single `policy`, and which stands there."""
    faster = with_input_gains(policy, 1 + tempo * _velocity_scores(policy, sample))

    def ends(middle: Array, higher: Array) -> Array:
        return np.concatenate([middle - (higher - middle), higher])  # neither subtraction rounds

    actor = jax.tree.map(ends, policy.actor, faster)
    return replace(policy, actor=actor, domain=Simplex(2), point=np.full(2, 0.5))


def _velocity_scores(policy: Policy, sample: Transitions) -> Array:
    """Each feature's squared correlation with the noise, as a share of the highest."""
    changes = (sample.next_inputs - sample.inputs)[: policy.step.features].astype(float)
    noise = policy.decoder.distribution.surprise(sample.outputs, sample.actions)
    norms = np.outer(np.square(changes).sum(axis=1), np.square(noise).sum(axis=1))
    explained = ((changes @ noise.T) ** 2 / (norms + 1e-30)).sum(axis=1)
    return explained / (explained.max() + 1e-30)
