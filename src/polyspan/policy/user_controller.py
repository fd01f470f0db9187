"""A controller that the user brings: a function, or an object with `predict`."""

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.agent import Act, Agent
from polyspan.policy.controller import Controller
from polyspan.policy.kept_state import KeptState
from polyspan.policy.spaces import Space

# One flat observation (width, 1) and its mask (options,) → the action, as the controller gives it.
Decide = Callable[[Array, Array | None], Any]
MASK_NAMES = ("mask", "action_mask", "action_masks")


class UserController(Agent):
    """It may keep any state, and may not be copyable, so it runs one episode at a time."""

    def __init__(self, given: Any, name: str | None = None) -> None:
        self.given, self.name = given, name or name_of(given)
        self._call = function_of(given)
        self._is_predict = self._call is not given or getattr(given, "__name__", "") == "predict"
        self._keywords = _keywords(self._call)
        # The `reset` of `pid` also serves `pid.act` and `functools.partial(pid, ...)`.
        inner = given.func if isinstance(given, functools.partial) else given
        self._owner = inner.__self__ if inspect.ismethod(inner) else inner
        resets = (getattr(each, "reset", None) for each in (given, self._owner))
        self._reset = next(filter(callable, resets), None)
        # Whether it says that it has state: by a `reset`, or by a state that `predict` has given.
        self.has_state = self._reset is not None
        self.leaking: str | None = None  # a value that has changed, and that no `reset` clears
        self._kept = KeptState(self._owner)
        self._episodes = 0  # how often it has been reset

    def check_spaces(self, observation_space: Space, action_space: Space) -> None:
        """A Stable-Baselines3 model scales its actions to the bounds that it was trained with."""
        declared: Any = getattr(self._owner, "action_space", None)
        if not isinstance(declared, Space) and hasattr(declared, "low"):
            ours = Space.leaf("Box", declared.low, declared.high, declared.dtype)
            if not ours.matches(action_space):
                raise InputError(
                    f"the action space of the controller {self.name} is {ours}, but the "
                    f"environment's is {action_space}"
                )

    def start_episodes(
        self,
        observation_space: Space,
        action_space: Space,
        seeds: Sequence[int],
        sample: bool = False,
    ) -> Act:
        """Its actions are inside the space, or else NaN."""
        if len(seeds) != 1:
            raise ValueError("a user's controller runs one episode at a time")
        decide, step = self._start(observation_space, action_space, sample), 0
        episode = self._episodes

        def act(observations: Array, running: Array, masks: Array | None) -> Array:
            nonlocal step
            if episode != self._episodes:
                raise InputError(
                    f"the controller {self.name} has been reset for another episode since this one "
                    "began. It has only one state, so give each episode that runs at the same "
                    "time its own controller, with ps.with_controller or controller_action"
                )
            try:
                action = decide(observations, None if masks is None else masks[:, 0].copy())
            except Exception as error:
                error.add_note(f"It came from the controller {self.name}, at step {step}.")
                raise
            step += 1
            try:
                return tidy_action(action, action_space)
            except InputError as error:
                raise InputError(f"the controller {self.name} gave a bad action: {error}") from None

        return act

    def actions_for(
        self,
        observation_space: Space,
        action_space: Space,
        observations: Array,
        masks: Array | None = None,
    ) -> Array:
        """What it would have done at each row of one episode's flat `observations`, in order."""
        act, running = self.start_episodes(observation_space, action_space, [0]), np.ones(1, bool)
        actions = np.zeros((len(observations), action_space.width))
        for step, row in enumerate(observations):
            mask = None if masks is None else masks[step, :, None]
            actions[step] = act(row[:, None], running, mask)[:, 0]
        return actions

    def reset(self) -> None:
        """Call its `reset`, if it has one. That ends any episode under way."""
        if self._reset:
            self._reset()
            self._episodes += 1

    def _start(self, observation_space: Space, action_space: Space, sample: bool) -> Decide:
        self.reset()
        if not self._reset:
            self._warn_of_kept_state()
        state, first = None, True

        def decide(column: Array, mask: Array | None) -> Any:
            nonlocal state, first
            [observation] = observation_space.items(observation_space.unflatten(column))  # a copy
            offered: dict[str, Any] = {} if mask is None else dict.fromkeys(MASK_NAMES, mask)
            offered["deterministic"] = not sample
            if isinstance(self._owner, Controller):  # a user's `sample` may be a sampling time
                offered["sample"] = sample
            if self._is_predict:
                offered |= {"state": state, "episode_start": np.array([first])}
            result = self._call(observation, **{k: offered[k] for k in self._keywords & {*offered}})
            first = False
            if self._has_two_results(result, action_space):
                result, state = result
                self.has_state |= state is not None
            return result

        return decide

    def _has_two_results(self, result: Any, action_space: Space) -> bool:
        """Whether it is (action, state). `lambda obs: model.predict(obs)` gives that too."""
        if not (isinstance(result, tuple) and len(result) == 2):
            return False
        if self._is_predict:
            return "state" in self._keywords or result[1] is None or action_space.width != 2
        return result[1] is None

    def _warn_of_kept_state(self) -> None:
        if not self.leaking and (changed := self._kept.changed()):
            self.leaking = changed
            warnings.warn(
                f"The controller {self.name} has no `reset`, and its {changed!r} has changed "
                "since its last episode began. If it acts on that, one episode leaks into the "
                "next: give it a `reset`.",
                stacklevel=2,
            )

    def __str__(self) -> str:
        return self.name


def tidy_action(action: Any, space: Space) -> Array:
    """A column inside `space`, rounded to its dtypes, or of NaNs if the action is not finite."""
    if space.kind not in ("Dict", "Tuple") and isinstance(action, np.ndarray) and action.ndim == 1:
        action = action.reshape(space.shape) if action.size == space.width else action
    column = space.flatten(action).astype(np.float64)[:, None]
    if not np.isfinite(column).all():
        return np.full(column.shape, np.nan)
    inside = space.clip(column)
    if not space.continuous.all():
        wrong = (np.rint(inside) != column)[:, 0] & ~space.continuous
        if wrong.any():
            raise InputError(f"{column[wrong][0, 0]:g} is not in {space}")
    return space.columns(space.unflatten(inside))[0]


def function_of(given: Any) -> Any:
    """What gives the action: Stable-Baselines3's `predict`, or else the controller itself.

    A controller that can be called may have a `predict` of another kind, as a Kalman filter has.
    """
    if not callable(predict := getattr(given, "predict", None)):
        return given
    is_for_actions = not callable(given) or _keywords(predict) & {"deterministic", "episode_start"}
    return predict if is_for_actions else given


def name_of(given: Any) -> str:
    inner = given.func if isinstance(given, functools.partial) else given
    if inspect.ismethod(inner):
        return type(inner.__self__).__name__
    named = inspect.isroutine(inner) or inspect.isclass(inner)
    return inner.__name__.strip("<>") if named else type(inner).__name__


def _keywords(function: Any) -> set[str]:
    """The arguments that it can be given by name, after the observation."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a compiled function may have no signature
        return set()
    names = {each.name for each in parameters[1:] if each.kind is not each.POSITIONAL_ONLY}
    if getattr(function, "__name__", "") == "predict" and any(
        each.kind is each.VAR_KEYWORD for each in parameters
    ):
        names |= {"state", "episode_start", "deterministic"}
    return names
