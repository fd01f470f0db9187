"""What an algorithm must say, and the settings that all of them share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar

import jax.numpy as jnp

from polyspan.arrays import Array
from polyspan.policy.distribution import Distribution
from polyspan.settings import Bounds, Checked, Fraction, Weight
from polyspan.training.transitions import Samples

Envs = Annotated[int, Bounds(1, 65_536)]
Steps = Annotated[int, Bounds(1, 1_000_000)]
Passes = Annotated[int, Bounds(1, 4096)]
Rate = Annotated[float, Bounds(0, 1, open_low=True)]
Loss = tuple[Array, dict[str, Array]]  # what to minimise, and metrics to log


@dataclass(frozen=True)
class NewPolicy:
    """The policy being trained, on a minibatch that an earlier one collected."""

    distribution: Distribution
    batch: Samples
    outputs: Array

    @cached_property
    def log_probabilities(self) -> Array:
        """log π(a|s)"""
        return self.distribution.log_probability(jnp, self.outputs, self.batch.actions)

    @cached_property
    def log_ratios(self) -> Array:
        """log π(a|s) - log π_old(a|s), capped far beyond any useful value so that exp is finite."""
        return jnp.minimum(self.log_probabilities - self.batch.log_probabilities, 20)

    @cached_property
    def kl(self) -> Array:
        """KL(π_old ‖ π), averaged over the minibatch."""
        return self.batch.mean(self.distribution.kl(jnp, self.batch.outputs, self.outputs))


@dataclass(frozen=True, kw_only=True)
class Algorithm(Checked, ABC):
    """The base class of the algorithms, with the settings that all of them have.

    `train` takes an object exactly as it is. A name such as `"ppo"`, or a dictionary, starts from
    the defaults for the task instead, which may differ from those of the class.

    Attributes:
        num_envs: How many instances of the environment are stepped together.
        learning_rate: Adam's learning rate.
        anneal: Let the learning rate fall linearly to zero.
        gamma: The discount. A task with a short horizon learns faster with a smaller one.
        normalise_advantages: Standardise the advantages over each rollout.
        entropy_bonus: The weight of the entropy in the loss, which keeps the policy exploring.
        bound_penalty: The weight of a penalty on mean actions that lie outside the action bounds.
        max_grad_norm: The norm to which the actor's and the critic's gradients are each clipped.
            With 0, nothing is clipped.
    """

    num_envs: Envs = 16
    learning_rate: Rate = 1e-3
    anneal: bool = True
    gamma: Fraction = 0.997
    normalise_advantages: bool = True
    entropy_bonus: Weight = 0.0
    bound_penalty: Weight = 0.01
    max_grad_norm: Weight = 0.5

    off_policy: ClassVar[bool] = False  # whether it learns from a replay buffer, as SAC does

    # An algorithm turns any of these into a setting by annotating it.
    rollout_steps = 0  # which stands for one whole episode in each environment
    epochs = 1
    minibatches = 1
    gae_lambda = 1.0

    @property
    def has_critic(self) -> bool:
        return True

    @abstractmethod
    def loss(self, new: NewPolicy, state: Any) -> Loss:
        """The actor's loss on one minibatch."""

    def refusal(self, distribution: Distribution) -> str | None:
        """Why the algorithm cannot train these actions, if it cannot."""
        return None

    def init(self) -> Any:
        """What the algorithm carries from one update to the next."""
        return None

    def after_update(self, state: Any, metrics: dict[str, Array]) -> Any:
        return state
