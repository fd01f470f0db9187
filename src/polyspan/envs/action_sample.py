"""Knowing a controller again by what it does, since its code and weights may be anywhere."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.episodes import run_episodes
from polyspan.envs.tasks import Task
from polyspan.policy.spaces import Space
from polyspan.policy.user_controller import UserController

STEPS = 32
TOLERANCE = 1e-4  # of the largest action, since another machine may round differently


@dataclass(frozen=True, eq=False)
class ActionSample:
    """The first steps of one episode of a controller, with a row for each."""

    observation_space: Space
    action_space: Space
    observations: Array
    actions: Array
    masks: Array | None

    @classmethod
    def of(cls, controller: UserController, task: Task) -> Self | None:
        """None if the controller does not repeat itself, as one that draws its actions."""
        with task.open(1, randomise=True) as envs:
            [ran] = run_episodes(envs, controller, [0], cut_at=STEPS, record=True)
        observation_space, action_space = ran.spaces
        sample = cls(observation_space, action_space, ran.observations[:-1], ran.actions, ran.masks)
        return sample if ran.length and sample.matches(controller) else None

    def matches(self, controller: UserController) -> bool:
        spaces = self.observation_space, self.action_space
        controller.check_spaces(*spaces)
        actions = controller.actions_for(*spaces, self.observations, self.masks)
        return bool((abs(actions - self.actions) <= TOLERANCE * abs(self.actions).max()).all())

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": self.observation_space.to_json(),
            "action_space": self.action_space.to_json(),
            "observations": self.observations.tolist(),
            "actions": self.actions.tolist(),
            "masks": None if self.masks is None else self.masks.tolist(),
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        seen, taken = (Space.from_json(record[f"{x}_space"]) for x in ("observation", "action"))
        steps, masks = len(record["actions"]), record["masks"]
        return cls(
            seen,
            taken,
            np.array(record["observations"], float).reshape(steps, seen.width),
            np.array(record["actions"], float).reshape(steps, taken.width),
            None if masks is None else np.array(masks, bool).reshape(steps, -1),
        )
