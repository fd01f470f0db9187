"""The interface of a fault, and the checks of its settings."""

import copy
import dataclasses
import functools
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, cast

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.ranges import Range, checked_range, read_ranges
from polyspan.errors import InputError
from polyspan.policy.spaces import Space
from polyspan.redaction import HIDDEN, is_range_table, stored
from polyspan.settings import checked, fields_of

PerPosition = float | Range | tuple[float, ...]  # one value for all positions, or one for each


@dataclass(frozen=True)
class Fault:
    """The base class of the faults, which stand between a policy and an environment.

    Its methods take and return arrays with a column for each environment, and change nothing unless
    they are overridden. A subclass's fields are checked against their annotations, and a number may
    be given as a `Range`.
    """

    noisy: ClassVar[bool] = False  # whether `sense` needs its noise
    range_names: ClassVar[Mapping[str, str]] = {}  # a setting's name in `Task.ranges`, if another
    harmless: ClassVar[Mapping[str, float]] = {}  # the value of a setting that changes nothing

    def __post_init__(self) -> None:
        for name, hint in _hints(cast(type, type(self))).items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, _checked_setting(name, value, hint))
            except InputError:
                if self.compilable or isinstance(value, Range) or HIDDEN not in str(stored(value)):
                    raise
                # The usual message would repeat the value, which may be a password.
                raise InputError(f"{name} does not fit its annotation, {hint}") from None

    def observation_space(self, space: Space) -> Space:
        """The space of what `sense` returns."""
        return space

    def check_actions(self, space: Space) -> None:
        """Refuse an action space that the fault cannot act on."""

    def sense(self, observations: Array, noise: Array) -> Array:
        """What the policy sees. `noise` is standard normal, in the shape of the result."""
        return observations

    def drive(self, actions: Array) -> Array:
        """What the actuators do."""
        return actions

    @property
    def lag(self) -> Any:
        """The steps that an action takes to arrive."""
        return 0

    @property
    def max_lag(self) -> int:
        """The longest `lag` within the ranges, which is the length of the queue of actions."""
        lows = {name: each.number(each.low) for name, each in self.ranges.items()}
        highs = {name: each.number(each.high) for name, each in self.ranges.items()}
        return int(max(np.max(self.at(lows).lag), np.max(self.at(highs).lag)))

    @property
    def ranges(self) -> dict[str, Range]:
        """The settings that are ranges."""
        return {name: value for name, value in fields_of(self).items() if isinstance(value, Range)}

    @property
    def compilable(self) -> bool:
        """Whether its methods also run on JAX arrays, and with a setting for each env.

        That is known only of the built-in classes, and not of their subclasses.
        """
        return type(self).__module__ == "polyspan.envs.faults"

    def at(self, settings: Mapping[str, Any]) -> Self:
        """A copy with these settings, unchecked.

        If the fault is `compilable`, a setting may be an array (num_envs,) or, with a number for
        each position, (positions, num_envs).
        """
        changed = copy.copy(self)
        for name, value in settings.items():
            object.__setattr__(changed, name, value)
        return changed


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _checked_setting(name: str, value: Any, hint: Any) -> Any:
    annotated = typing.get_origin(hint) is Annotated
    kind, *bounds = typing.get_args(hint) if annotated else (hint,)
    if kind not in (int, float, int | Range, float | Range, PerPosition):
        return checked(name, value, hint)
    number: Any = int if kind in (int, int | Range) else float
    number = Annotated[number, *bounds] if bounds else number
    if isinstance(value, Range) or is_range_table(value):
        return checked_range(name, read_ranges(value), number)
    if kind == PerPosition and isinstance(value, list | tuple | np.ndarray):
        return checked(name, value, tuple[number, ...])
    return checked(name, value, number)
