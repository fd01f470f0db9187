"""The interface behind which a policy and a user's controller are alike for the episode runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import Space
from polyspan.seeds import stream

NOISE_BLOCK = 64  # steps of action noise that an episode draws at once

# (observations, running, masks) → actions. All are flat, with a column for each episode; `running`
# says which episodes have not ended, and `masks` is None if every action is always allowed.
Act = Callable[[Array, Array, Array | None], Array]


class Agent(ABC):
    """Whatever chooses the actions of episodes."""

    side_by_side = False  # whether it can run several episodes at once
    policy: Policy | None = None  # one whose spaces and wrappers the environment must have
    wrappers: Sequence[str] = ()  # with no policy: those that it is known to be trained behind

    def check_spaces(self, observation_space: Space, action_space: Space) -> None:  # noqa: B027
        """Refuse an environment that it is known not to suit."""

    @abstractmethod
    def start_episodes(
        self,
        observation_space: Space,
        action_space: Space,
        seeds: Sequence[int],
        sample: bool = False,
    ) -> Act:
        """Forget earlier episodes, and give the function that acts in one for each seed."""


class PolicyAgent(Agent):
    """A policy at its point, or with each column of `points` in an equal block of the episodes."""

    policy: Policy

    def __init__(self, policy: Policy, points: Array | None = None) -> None:
        self.policy, self.points = policy, points
        self.side_by_side = not policy.residual or policy.residual.batched is not None

    def start_episodes(
        self,
        observation_space: Space,
        action_space: Space,
        seeds: Sequence[int],
        sample: bool = False,
    ) -> Act:
        policy, resting = self.policy, observation_space.nearest_zero
        members = policy.member if self.points is None else policy.members(self.points)
        rngs = [stream(seed, "actions") for seed in seeds] if sample else []
        carry = policy.step.start(len(seeds))
        noises: list[Array] = []
        controller = policy.residual and policy.residual.needed_controller()
        base = controller and controller.start_episodes(observation_space, action_space, seeds)

        def act(observations: Array, running: Array, masks: Array | None) -> Array:
            nonlocal carry
            if rngs and not noises:
                draws = [policy.decoder.distribution.noise(rng, NOISE_BLOCK, 1) for rng in rngs]
                noises.extend(np.concatenate(draws, axis=2)[::-1])
            seen: Array = np.where(running, observations, resting)  # an ended one may hold a NaN
            if base:
                seen = np.concatenate([seen, base(seen, running, None)])
            noise = noises.pop() if rngs else None
            carry, actions = policy.flat_step(members, carry, seen, noise, masks)
            return actions

        return act
