"""Finding out which wrappers change observations or actions, by watching the steps of training.

Nothing is run for this purpose, so it suits a real machine too.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from polyspan.envs.users.layers import intercept, remote_wrappers
from polyspan.envs.users.spaces import from_gymnasium
from polyspan.envs.wrapper_names import NEVER_NEEDED, changing_by_name
from polyspan.errors import InputError
from polyspan.policy.spaces import Space

WATCHED_STEPS = 1000


class WrapperWatch:
    """Compares what goes into each wrapper of one environment with what comes out."""

    def __init__(self, layers: Sequence[Any], closing: ExitStack) -> None:
        self.unwatched = remote_wrappers(layers[0])
        self.watches = []
        undo = closing.enter_context(ExitStack())
        ends = [_spaces(layers[0]), _spaces(layers[-1])]
        for wrapper in layers[1:]:
            if type(wrapper).__name__ in NEVER_NEEDED:
                continue
            inner, outer = _spaces(wrapper.env), _spaces(wrapper)
            if inner and outer and _same_layout(inner, outer):
                self.watches.append(_Watch(wrapper, inner, outer, undo))
            elif _same_layout(*ends):  # otherwise the spaces show that the wrapper is missing
                self.unwatched.append(type(wrapper).__name__)

    def changing(self) -> list[dict[str, Any]]:
        """A wrapper that has not been seen at work counts as changing."""
        return changing_by_name(self.unwatched) + [
            {"name": watch.name, "sets_bounds": watch.sets_bounds}
            for watch in self.watches
            if watch.changes or not watch.steps
        ]


Spaces = tuple[Space, Space]  # of observations and of actions


class _Watch:
    def __init__(self, wrapper: Any, inner: Spaces, outer: Spaces, undo: ExitStack) -> None:
        self.name, self.inner, self.outer = type(wrapper).__name__, inner, outer
        self.sets_bounds = not inner[0].matches(outer[0])
        self.changes, self.steps = False, 0
        self.passed: list[Any] = []  # the actions and observations of the inner layer's steps
        intercept(wrapper.env, "step", self._inner_step, undo)
        intercept(wrapper, "step", self._outer_step, undo)

    def _inner_step(self, step: Callable[..., Any], action: Any) -> Any:
        return step(action) if self._done else _recorded(step, action, self.inner, self.passed)

    def _outer_step(self, step: Callable[..., Any], action: Any) -> Any:
        if self._done:
            return step(action)
        self.passed.clear()
        given: list[Any] = []
        result = _recorded(step, action, self.outer, given)
        same = [len(each) for each in given] == [len(each) for each in self.passed] and all(
            np.allclose(one, other, rtol=1e-6, atol=1e-30, equal_nan=True)
            for one, other in zip(given, self.passed, strict=True)
        )
        self.changes, self.steps = not same, self.steps + 1
        return result

    @property
    def _done(self) -> bool:
        return self.changes or self.steps >= WATCHED_STEPS


def _recorded(step: Callable[..., Any], action: Any, spaces: Spaces, record: list[Any]) -> Any:
    record.append(_numbers(spaces[1], action))
    result = step(action)
    record.append(_numbers(spaces[0], result[0]))
    return result


def _numbers(space: Space, value: Any) -> Any:
    """A copy, since a wrapper may work in place. It is empty if the value misfits its space."""
    try:
        return space.flatten(value).astype(float)
    except InputError:
        return ()


def _spaces(layer: Any) -> Spaces | None:
    """None for spaces that a policy cannot use, such as those of an image or of text."""
    try:
        return (
            from_gymnasium(getattr(layer, "observation_space", None), "observation"),
            from_gymnasium(getattr(layer, "action_space", None), "action"),
        )
    except InputError:
        return None


def _same_layout(one: Spaces | None, other: Spaces | None) -> bool:
    if not (one and other):
        return False
    return one[0].matches(other[0], bounds=False) and one[1].matches(other[1])
