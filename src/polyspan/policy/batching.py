"""Asking a controller without state for many actions in one call, where it allows that."""

from collections.abc import Sequence

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.agent import Act, Agent
from polyspan.policy.spaces import Space
from polyspan.policy.user_controller import UserController, function_of


class BatchedController(Agent):
    """Stable-Baselines3's `predict` takes hardly longer for a batch than for one observation."""

    side_by_side = True

    def __init__(self, controller: UserController) -> None:
        self.controller, self.wrappers = controller, controller.wrappers

    def start_episodes(
        self,
        observation_space: Space,
        action_space: Space,
        seeds: Sequence[int],
        sample: bool = False,
    ) -> Act:
        def act(observations: Array, running: Array, masks: Array | None) -> Array:
            seen = np.where(running, observations, observations[:, [running.argmax()]])
            batch = observation_space.unflatten(seen)
            actions, _ = self.controller.given.predict(batch, deterministic=True)
            actions = action_space.columns(actions)[0]
            return np.where(np.isfinite(actions), action_space.clip(actions), np.nan)

        return act


def batched(
    controller: UserController,
    observation_space: Space,
    action_space: Space,
    observations: Array,
    actions: Array,
) -> BatchedController | None:
    """None unless one call of `predict` gives the known `actions` for the `observations`.

    Both have a row for each step.
    """
    if function_of(controller.given) is controller.given or len(observations) < 2:
        return None
    agent = BatchedController(controller)
    act = agent.start_episodes(observation_space, action_space, ())
    try:
        found = act(observations.T, np.ones(len(observations), bool), None).T
    except Exception:  # a `predict` that was written for one observation can fail in any way
        return None
    return agent if found.shape == actions.shape and same_actions(found, actions) else None


def same_actions(found: Array, known: Array) -> bool:
    """Whether two arrays (steps, width) of actions differ by no more than a solver's tolerance."""
    tolerance = 1e-3 * np.ptp(known, axis=0) + 1e-5 * np.abs(known).max(axis=0)
    return bool((np.abs(found - known).mean(axis=0) <= tolerance).all())
