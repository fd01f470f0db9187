"""The one policy step: (parameters, carry, observation) → (carry, decision).

Training and acting both run these lines, in JAX or in NumPy. The carry is all that a policy
remembers of its episode, with a column for each environment, and is zero when an episode starts.
A policy with neither a history nor a memory has a carry with no rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.policy.distribution import Distribution
from polyspan.policy.picture import Picture

# From the inputs to the parameters of the action distribution, and the next memory if there is one.
Network = Callable[[Array], tuple[Array, Array | None]]


class Decision(NamedTuple):
    inputs: Array  # (inputs, envs): what the network saw
    outputs: Array  # (outputs, envs): the parameters of the action distribution
    samples: Array  # (actions, envs): in the network's units, and not yet clipped


@dataclass(frozen=True)
class PolicyStep:
    """The carry holds the last `history` observations and actions, then the GRU's `memory`.

    The latest pair of an observation and an action comes first.
    """

    features: int  # how many numbers an encoded observation has
    distribution: Distribution
    history: int = 0
    memory: int = 0  # how many numbers the GRU keeps
    picture: Picture | None = None  # the part of the features that convolutions read

    @cached_property
    def history_size(self) -> int:
        return self.history * (self.features + self.distribution.size)

    @cached_property
    def carry_size(self) -> int:
        return self.history_size + self.memory

    @property
    def input_size(self) -> int:
        return self.features + self.carry_size

    @property
    def perceptron_size(self) -> int:
        """How many inputs the perceptron has, which comes after any convolutions."""
        return self.picture.width_after(self.input_size) if self.picture else self.input_size

    def start(self, num_envs: int) -> Array:
        """The carry at the start of an episode."""
        return np.zeros((self.carry_size, num_envs), np.float32)

    def inputs(self, xp: Namespace, carry: Array, features: Array) -> Array:
        """What the network sees: the normalised observation, then the carry."""
        return xp.concatenate([features, carry]) if self.carry_size else features

    def __call__(
        self,
        xp: Namespace,
        network: Network,
        carry: Array,
        features: Array,
        noise: Array | None = None,
        masks: Array | None = None,
    ) -> tuple[Array, Decision]:
        """Act on the normalised observations `features`. With no noise, on the likeliest action."""
        inputs = self.inputs(xp, carry, features)
        outputs, memory = network(inputs)
        outputs = self.distribution.masked(xp, outputs, masks)
        samples = self.distribution.sample(xp, outputs, noise)
        carry = self.remember(xp, carry, features, samples, memory)
        return carry, Decision(inputs, outputs, samples)

    def remember(
        self,
        xp: Namespace,
        carry: Array,
        features: Array,
        samples: Array,
        memory: Array | None = None,
    ) -> Array:
        """The carry once the action `samples` has been taken, with the GRU's new `memory`."""
        if not self.history:
            return carry if memory is None else memory
        actions = self.distribution.as_inputs(xp, samples)
        history = xp.concatenate([features, actions, carry])[: self.history_size]
        return history if memory is None else xp.concatenate([history, memory])
