"""The one policy step: (parameters, carry, observation) → (carry, decision).

Training and acting both run these lines, in JAX or in NumPy. The carry is all that a policy
remembers of its episode, with a column for each environment, and is zero when an episode starts.
A policy with no history has a carry with no rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.policy.distribution import Distribution


class Decision(NamedTuple):
    inputs: Array  # (inputs, envs): what the network saw
    outputs: Array  # (outputs, envs): the parameters of the action distribution
    samples: Array  # (actions, envs): in the network's units, and not yet clipped


@dataclass(frozen=True)
class PolicyStep:
    """The carry holds the last `history` observations and actions, the latest pair first."""

    features: int  # how many numbers an encoded observation has
    distribution: Distribution
    history: int = 0

    @property
    def carry_size(self) -> int:
        return self.history * (self.features + self.distribution.size)

    @property
    def input_size(self) -> int:
        return self.features + self.carry_size

    def start(self, num_envs: int) -> Array:
        """The carry at the start of an episode."""
        return np.zeros((self.carry_size, num_envs), np.float32)

    def inputs(self, xp: Namespace, carry: Array, features: Array) -> Array:
        """What the network sees: the normalised observation, then the carry."""
        return xp.concatenate([features, carry]) if self.history else features

    def __call__(
        self,
        xp: Namespace,
        network: Callable[[Array], Array],
        carry: Array,
        features: Array,
        noise: Array | None = None,
    ) -> tuple[Array, Decision]:
        """Act on the normalised observations `features`. With no noise, on the likeliest action."""
        inputs = self.inputs(xp, carry, features)
        outputs = network(inputs)
        samples = self.distribution.sample(xp, outputs, noise)
        return self.remember(xp, carry, features, samples), Decision(inputs, outputs, samples)

    def remember(self, xp: Namespace, carry: Array, features: Array, samples: Array) -> Array:
        """The carry once the action `samples` has been taken."""
        if not self.history:
            return carry
        actions = self.distribution.as_inputs(xp, samples)
        return xp.concatenate([features, actions, carry])[: self.carry_size]
