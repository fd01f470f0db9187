"""The numbers of a task that can be set or given a range, and the names that they go by."""

import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from polyspan.envs.family import Family, Parameter
from polyspan.envs.faults import (
    BiasedSensors,
    DelayedActuators,
    DroppedSensors,
    Fault,
    NoisySensors,
    WeakActuators,
)
from polyspan.envs.ranges import Range, leaves
from polyspan.errors import InputError
from polyspan.redaction import is_range_table
from polyspan.settings import choose, fields_of

# The fault that `Task.at` adds for each of these names, if the task has none.
FAULT_OF = {
    name: kind
    for kind in (DelayedActuators, WeakActuators, BiasedSensors, NoisySensors, DroppedSensors)
    for name in kind.range_names.values()
}


class Setting(NamedTuple):
    """One number or range of a task, and where it is."""

    kind: Literal["factor", "kwarg", "fault"]
    key: str  # the factor, the argument (dotted if it is nested), or the fault's field
    value: Any
    fault: int = -1  # the fault's index in the task's `faults`

    def converted(self, new: Any) -> Any:
        """`new` as a Python number, which is an `int` if it replaces whole numbers."""
        if isinstance(new, np.generic | np.ndarray):
            new = new.tolist()
        if not (isinstance(new, float) and np.isfinite(new)):
            return new
        if isinstance(self.value, Range):
            return self.value.number(new)
        return int(new) if isinstance(self.value, int) and new.is_integer() else new


def named_settings(
    kwargs: Mapping[str, Any], factors: Mapping[str, Any], faults: Sequence[Fault]
) -> dict[str, Setting]:
    """A name that is taken gets a suffix, as in `gain_2`. It does not depend on the values."""
    found = [(n, Setting("kwarg", n, value)) for n, value in leaves(kwargs) if _is_numeric(value)]
    found += [(name, Setting("factor", name, value)) for name, value in factors.items()]
    for index, fault in enumerate(faults):
        found += [
            (fault.range_names.get(key, key), Setting("fault", key, value, index))
            for key, value in fields_of(fault).items()
            if key in fault.range_names or _is_numeric(value)
        ]
    named: dict[str, Setting] = {}
    for wanted, setting in found:
        name, count = wanted, 1
        while name in named:
            count += 1
            name = f"{wanted}_{count}"
        named[name] = setting
    return named


def checked_factors(
    given: Mapping[str, Any], parameters: Mapping[str, Parameter], owner: str
) -> dict[str, float | Range]:
    """By their exact names. TOML reads `mass.torso = 2` as a nested table, so those count too."""
    factors: dict[str, float | Range] = {}
    for key, value in given.items():
        is_table = isinstance(value, Mapping) and value
        if is_table and not (is_range_table(value) and key in parameters):
            found = checked_factors({f"{key}.{k}": v for k, v in value.items()}, parameters, owner)
        else:
            name = key if key in parameters else choose(key, parameters, f"{owner} factor")
            found = {name: parameters[name].checked(name, value)}
        if twice := found.keys() & factors.keys():
            raise InputError(f"the factor {min(twice)!r} is given twice")
        factors |= found
    return factors


def equal(one: Any, other: Any) -> bool:
    """`==` that also compares arrays, families and partials by what they hold."""
    if one is other:
        return True
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.array_equal(one, other)
    if type(one) is type(other):
        if isinstance(one, Family):
            return equal(one.__getstate__(), other.__getstate__())
        if isinstance(one, functools.partial):
            return equal(*((each.func, each.args, each.keywords) for each in (one, other)))
        if isinstance(one, dict):
            return one.keys() == other.keys() and all(equal(one[key], other[key]) for key in one)
        if isinstance(one, list | tuple):
            return len(one) == len(other) and all(map(equal, one, other))
    return bool(one == other)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, numbers.Real | Range) and not isinstance(value, bool)
