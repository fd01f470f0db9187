"""The environment as a residual policy sees it in training, with the controller inside."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import cloudpickle
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.vec_env import Snapshot, Step, VecEnv
from polyspan.envs.wrapper import VecEnvWrapper
from polyspan.errors import InputError, SimulationError
from polyspan.policy.agent import Act
from polyspan.policy.batching import same_actions
from polyspan.policy.policy import Policy
from polyspan.policy.residual import Residual, Sample
from polyspan.policy.spaces import Space
from polyspan.policy.user_controller import UserController

RUNNING = np.ones(1, bool)


class ResidualVecEnv(VecEnvWrapper):
    """It adds the controller's action to the observation, and takes a correction as its action."""

    def __init__(self, inner: VecEnv, residual: Residual) -> None:
        super().__init__(inner)
        self.residual, self.spaces = residual, (inner.observation_space, inner.action_space)
        self.observation_space = residual.input_space(*self.spaces)
        self.action_space = residual.correction_space
        self.restorable = inner.restorable and not residual.stateful
        self.actions = inner.action_space.nearest_zero.repeat(self.num_envs, axis=1)

        controller = cast(UserController, residual.needed_controller())
        self.controllers = [controller] * self.num_envs
        if residual.stateful and self.num_envs > 1:
            self.controllers = _copies(controller, self.num_envs, self.spaces, residual.sample)
        self.acts = [each.start_episodes(*self.spaces, [0]) for each in self.controllers]

    def reset(self, indices: Array, seeds: Sequence[int] | None = None) -> Array:
        observations = super().reset(indices, seeds)
        for index in indices.tolist() if self.residual.stateful else ():
            self.acts[index] = self.controllers[index].start_episodes(*self.spaces, [0])
        self._ask(indices, observations)
        return np.concatenate([observations, self.actions[:, indices]])

    def step(self, actions: Array, active: Array) -> Step:
        step = super().step(self.inner.action_space.clip(self.actions + actions), active)
        # The critic needs the controller's action at a time limit, but not in a terminal state.
        moved = np.flatnonzero(step.valid & ~step.terminated)
        self._ask(moved, step.observations[:, moved])
        return step._replace(observations=np.concatenate([step.observations, self.actions]))

    def snapshot(self) -> Snapshot:
        if not self.restorable:
            return {}
        return self.inner.snapshot() | {"controller_actions": self.actions.copy()}

    def restore(self, snapshot: Snapshot) -> None:
        self.inner.restore({k: v for k, v in snapshot.items() if k != "controller_actions"})
        self.actions[:] = snapshot["controller_actions"]

    def joined(self, correction: Policy) -> Policy:
        """The residual policy, from the `correction` that was trained on this."""
        seen, actions = self.spaces
        return replace(
            correction, observation_space=seen, action_space=actions, residual=self.residual
        )

    def _ask(self, indices: Array, observations: Array) -> None:
        """The controller never sees a NaN. The caller reports those of the simulator."""
        finite = np.isfinite(observations).all(axis=0)
        indices, observations = indices[finite], observations[:, finite]
        if self.residual.batched and len(indices):
            self.actions[:, indices] = self.acts[0](observations, finite[finite], None)
        else:
            for index, column in zip(indices.tolist(), observations.T, strict=True):
                self.actions[:, index] = self.acts[index](column[:, None], RUNNING, None)[:, 0]
        if not np.isfinite(self.actions).all():
            raise SimulationError(
                f"the controller {self.residual.controller} gave a NaN or an infinity"
            )


def _copies(
    controller: UserController, count: int, spaces: tuple[Space, Space], sample: Sample
) -> list[UserController]:
    """One for each environment. Refuses a controller whose copies would share their state."""
    if type(controller) is not UserController:  # an ONNX model keeps its state with each episode
        return [controller] * count
    remedy = "Keep all of its state in an object with `reset`, or train with algo.num_envs=1"
    try:
        data = cloudpickle.dumps(controller.given)  # unlike `deepcopy`, it copies a closure too
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"the controller {controller} has state, so each of the {count} environments needs a "
            f"copy of it, but it cannot be copied ({error}). {remedy}"
        ) from error
    copies = [UserController(cloudpickle.loads(data), controller.name) for _ in range(count)]
    alone = copies[0].actions_for(*spaces, sample.observations)
    one, other = (each.start_episodes(*spaces, [0]) for each in copies[:2])
    if not same_actions(_beside_another(one, other, sample.observations), alone):
        raise InputError(
            f"copies of the controller {controller} disturb one another, as with state in a "
            f"global variable, so {count} environments cannot run side by side. {remedy}"
        )
    return copies


def _beside_another(one: Act, other: Act, observations: Array) -> Array:
    """The actions of `one`, while the `other` runs through the observations backwards."""
    actions = []
    for ours, theirs in zip(observations, observations[::-1], strict=True):
        other(theirs[:, None], RUNNING, None)
        actions.append(one(ours[:, None], RUNNING, None)[:, 0])
    return np.array(actions)
