"""Soft actor-critic (Haarnoja et al., 2018). Its learner is in `training/sac/`."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from polyspan.policy.distribution import Distribution
from polyspan.settings import Bounds, Fraction, Positive, Weight
from polyspan.training.algorithms.base import Algorithm, Envs, Loss, NewPolicy, Rate, Steps


@dataclass(frozen=True, kw_only=True)
class SAC(Algorithm):
    """Ascend Q(s, a) - α·log π(a|s) on transitions from a replay buffer.

    It needs continuous actions. It takes far fewer steps of the environment than PPO, and far
    more computation for each.

    Attributes:
        updates_per_step: Gradient steps of each network for each step of an environment.
        batch_size: Transitions in a gradient step.
        buffer_size: How many of the latest transitions are replayed.
        warm_up: Steps before the actor begins to learn, or a tenth of the budget if that is less.
        n_steps: Rewards that a critic's target sums before it bootstraps.
        tau: The share by which the target critics move towards the critics in each update.
        temperature: The first α, in units of the rewards' root mean square.
        target_entropy: The entropy that α is tuned to, for each number of an action.
    """

    off_policy = True

    num_envs: Envs = 4
    rollout_steps: Steps = 16
    gamma: Fraction = 0.99
    max_grad_norm: Weight = 0.0
    updates_per_step: Annotated[float, Bounds(0, 100, open_low=True)] = 1.0
    batch_size: Annotated[int, Bounds(1, 16_384)] = 256
    buffer_size: Annotated[int, Bounds(1, 10**9)] = 1_000_000
    warm_up: Annotated[int, Bounds(0, 10**9)] = 1000
    n_steps: Annotated[int, Bounds(1, 100)] = 1
    tau: Rate = 0.02
    temperature: Positive = 0.1
    target_entropy: Annotated[float, Bounds(-8, 0.5)] = -1.0

    # These are no settings here: there are no advantages to scale, and α weighs the entropy.
    normalise_advantages: ClassVar[bool] = False  # type: ignore[misc]
    entropy_bonus: ClassVar[float] = 0.0  # type: ignore[misc]

    # For a block of up to so many updates, the actor and the critics each learn from the other as
    # it was when the block began. Their two programs are then independent, and run on two cores.
    block: ClassVar[int] = 32

    def loss(self, new: NewPolicy, state: Any) -> Loss:
        """The actions are fresh samples of `new`, their advantages are Q, and `state` is α."""
        return new.batch.mean(state * new.log_probabilities - new.batch.advantages), {}

    def refusal(self, distribution: Distribution) -> str | None:
        if distribution.discrete_sizes:
            return "needs continuous actions"
        return None if all(distribution.bounded) else "needs actions with finite bounds"
