"""What keeps SAC from spoiling a trained policy while its new critics know little.

Such a policy visits only good states, and the critics guess the value of all others. Wherever
they guess too high, the actor would follow, and would have to learn the task anew.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array
from polyspan.policy.network import Actor
from polyspan.training.algorithms.sac import SAC
from polyspan.training.model import Model
from polyspan.training.sac.replay import Replay

TEMPERATURE_SHARE = 0.1  # of the usual first α, which would push the actions towards the centre
RATE_SHARE = 0.3  # of the learning rate, for the actor
FIRST_WEIGHT, FADING_UPDATES = 10.0, 3000  # the penalty's weight falls by e over so many updates


class Restraint(NamedTuple):
    start: Actor  # the member that the fine-tuning began from
    weight: Array  # of the penalty
    highest_value: Array  # for the critics' targets: the best reward so far, at every step

    @classmethod
    def of(cls, algo: SAC, start: Actor, replay: Replay) -> "Restraint":
        weight = FIRST_WEIGHT * np.exp(-replay.count * algo.updates_per_step / FADING_UPDATES)
        reward = replay.highest_reward * replay.reward_scale
        value = reward / (1 - algo.gamma) if algo.gamma < 1 else np.inf
        return cls(start, np.float32(weight), np.float32(value))

    def penalty(self, model: Model, inputs: Array, points: Array, outputs: Array) -> Array:
        """On the squared distance of the likeliest actions from those of the start."""
        before, _ = model.acting(jnp, self.start, points)(points, inputs)
        new, old = (model.distribution.expected(jnp, each) for each in (outputs, before))
        return self.weight * ((new - old) ** 2).sum(axis=0).mean()
