"""A table of ranges in a study: a method's `ranges`, or the simulator's `unknown`."""

from collections.abc import Mapping
from typing import Any

from polyspan.envs.ranges import Range, read_ranges
from polyspan.envs.task_settings import FAULT_OF
from polyspan.envs.tasks import Task, task
from polyspan.errors import InputError
from polyspan.settings import flattened


def ranges_in(table: Any, what: str) -> dict[str, Range]:
    """Each value is a `Range`, a pair, or a table with `low` and `high`."""
    if not isinstance(table, Mapping):
        raise InputError(f"{what} must be a table of ranges, not {type(table).__name__}")
    ranges = {}
    for name, value in flattened({name: read_ranges(each) for name, each in table.items()}):
        is_pair = isinstance(value, list | tuple) and len(value) == 2
        if not (is_pair or isinstance(value, Range)):
            raise InputError(f"{what}.{name} must be a range, such as {{low = 0.5, high = 2}}")
        ranges[name] = Range(*value) if is_pair else value
    return ranges


def with_ranges(trained: Task, ranges: Mapping[str, Range]) -> Task:
    """A name that means nothing else is an argument of the constructor, if the task has one."""
    if trained.family or not ranges:
        return trained.at(ranges) if ranges else trained
    physics = trained.physics_family
    known = {*trained.settings, *FAULT_OF, *(physics.parameters if physics else ())}
    kwargs = {name: each for name, each in ranges.items() if name not in known}
    return task(trained, kwargs=kwargs).at({n: each for n, each in ranges.items() if n in known})
