"""The residual mode: a policy adds a bounded correction to the action of a user's controller.

The network sees the observation and the controller's action. The controller is never stored.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.coding import FLOAT_LIMIT, integer_rows
from polyspan.policy.spaces import Space

Act = Callable[[Array, Array, Array | None], Array]  # as in `agent`


class Base(Protocol):
    """The part of an `Agent` that a residual policy needs."""

    def start_episodes(
        self, observation_space: Space, action_space: Space, seeds: Sequence[int]
    ) -> Act: ...


class Sample(NamedTuple):
    """The start of one of the controller's episodes, by which it can be recognised."""

    observations: Array  # (steps, width)
    actions: Array


@dataclass(frozen=True, eq=False)
class Residual:
    """What makes a policy a correction to a controller.

    Attributes:
        bound: The largest correction of each action, in the action's units, as a column.
        stateful: Whether the controller has a `reset`, or acts on earlier observations.
        sample: Some of the controller's observations and actions.
        controller: The controller, or None in a policy that was loaded from a file.
        batched: The same controller, if it can act in many episodes with one call.
    """

    bound: Array
    stateful: bool
    sample: Sample
    controller: Base | None = None
    batched: Base | None = None
    # The controller's episode under way in `Policy.act` or `predict`, if there is one.
    _episode: list[Act] = field(default_factory=list, init=False, repr=False)

    @cached_property
    def correction_space(self) -> Space:
        return Space.leaf("Box", -self.bound[:, 0], self.bound[:, 0], np.float64)

    @staticmethod
    def input_space(observation_space: Space, action_space: Space) -> Space:
        return Space.container("Tuple", {0: observation_space, 1: action_space})

    def needed_controller(self) -> Base:
        """The controller, in the form that takes a batch if it has one."""
        if self.controller is None:
            raise InputError(
                "this residual policy adds a correction to your controller, which its file does "
                "not hold. Give the controller again, with ps.with_controller(policy, controller) "
                "or --controller, or give its action, as in act(observation, controller_action=...)"
            )
        return self.batched or self.controller

    def inputs(
        self,
        observation_space: Space,
        action_space: Space,
        observations: Array,
        controller_action: Any,
        first_step: bool,
    ) -> Array:
        """The flat `observations` (width, envs), then the controller's actions inside their bounds.

        With no `controller_action`, the controller is asked.
        """
        if first_step and self.stateful:
            self._episode.clear()
        if controller_action is None:
            actions = self._asked(observation_space, action_space, observations)
        elif observations.shape[1] == 1 and action_space.kind == "Box":
            actions = action_space.flatten(controller_action)[:, None]  # a bare number will do
        else:
            actions = action_space.columns(controller_action)[0]
        if actions.shape[1] != observations.shape[1]:
            raise InputError(
                f"there are {observations.shape[1]} observations, but {actions.shape[1]} actions "
                "of the controller"
            )
        if not np.isfinite(actions).all():
            raise InputError("the controller's action holds a NaN or an infinity")
        return np.concatenate([observations, action_space.clip(actions)])

    def _asked(self, observation_space: Space, action_space: Space, observations: Array) -> Array:
        controller, count = self.needed_controller(), observations.shape[1]
        if self.stateful and count > 1:
            raise InputError(
                "the controller has state, so it takes one observation at a time; for a batch, "
                "run a controller for each environment and pass their actions as controller_action"
            )
        if not self._episode:
            self._episode.append(controller.start_episodes(observation_space, action_space, [0]))
        [act], running = self._episode, np.ones(count, bool)
        if self.batched:
            return act(observations, running, None)
        return np.hstack([act(column[:, None], running[:1], None) for column in observations.T])

    def tensors(self) -> dict[str, Array]:
        arrays = {"bound": self.bound, **self.sample._asdict()}
        return {f"residual.{name}": array for name, array in arrays.items()}

    @classmethod
    def from_tensors(
        cls,
        tensors: Mapping[str, Array],
        stateful: bool,
        observation_space: Space,
        action_space: Space,
    ) -> Self:
        """Raises a ValueError or a KeyError if they do not suit the spaces."""
        sample = Sample(*(tensors[f"residual.{name}"] for name in Sample._fields))
        steps = max(len(sample.actions), 1)
        shapes = [(steps, space.width) for space in (observation_space, action_space)]
        if [each.shape for each in sample] != shapes:
            raise ValueError("the sample of its controller does not fit its spaces")
        return cls(checked_bound(tensors["residual.bound"], action_space), stateful, sample)


def checked_bound(given: Any, action_space: Space) -> Array:
    """A column, from one number, a flat list or a value of the action space."""
    if integer_rows(action_space).any():
        raise InputError(
            "the residual mode adds to an action, so it needs floating-point actions, not "
            f"{action_space}; leave out residual to start from a copy of the controller"
        )
    width = action_space.width
    wanted = f"a number, or one for each of the {width} actions" if width > 1 else "a number"
    refusal = InputError(
        f"residual is the largest correction, in the action's units. It must be {wanted}, "
        f"finite, not negative and not all zero; it is {given!r:.80}"
    )
    try:
        values = action_space.flatten(given) if isinstance(given, Mapping) else np.asarray(given)
    except ValueError:
        raise refusal from None
    if values.dtype.kind not in "fiu" or values.size not in (1, width):
        raise refusal
    bound = np.broadcast_to(values.ravel(), width).astype(float)
    if not (((bound >= 0) & (bound < FLOAT_LIMIT)).all() and bound.any()):
        raise refusal
    return bound[:, None]
