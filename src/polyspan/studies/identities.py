"""Which environment each task of a study is, as seen from the process that started the study."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from polyspan.envs.identity import Record, identify
from polyspan.envs.tasks import Task
from polyspan.studies.failures import described
from polyspan.studies.fingerprint import task_code
from polyspan.studies.sources import digest

StoredName = Callable[[str, Record], str | None]


@dataclass(frozen=True, eq=False)
class Identity:
    task: Task
    steps: int | None  # of the training ahead, which sets how many steps `identify` takes
    name: str  # a digest of the task's code and arguments, a hyphen, and one of its record
    modules: frozenset[str]
    record: Record = field(default_factory=dict)
    failure: tuple[str, str] | None = None  # the error and the traceback, if its steps raised


def identity_of(task: Task, steps: int | None, stored_name: StoredName) -> Identity:
    """`stored_name` finds the name under which an earlier run knew the same environment."""
    code, modules = task_code(task, _classes(task))
    try:
        record, _ = identify(task, steps)
    except Exception as error:  # as in a worker, this fails the task's jobs and no others
        return Identity(task, steps, code, frozenset(modules), failure=described(error, [task]))
    name = stored_name(code, record) or f"{code}-{digest(json.dumps(record).encode())}"
    return Identity(task, steps, name, frozenset(modules), record)


def _classes(task: Task) -> list[type]:
    """Those of a Gymnasium environment and of its wrappers."""
    if task.family:
        return []
    bare = task.without(physics=False, faults=True)
    with (bare.drawn(1) if bare.varies else bare).open(1) as envs:
        return [type(layer) for layer in envs.layers]
