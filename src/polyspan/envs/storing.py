"""A task's arguments and faults as JSON, with `HIDDEN` in place of each text."""

from typing import Any

from polyspan.envs.description import Description
from polyspan.envs.faults import FAULTS
from polyspan.envs.ranges import Range, leaves
from polyspan.redaction import HIDDEN, stored


def stored_kwargs_and_faults(task: Description) -> dict[str, Any]:
    faults = [FAULTS.table(fault) for fault in task.faults]
    return {
        "kwargs": {name: stored_value(value) for name, value in task.kwargs.items()},
        "faults": [
            {k: v if k == "name" else stored_value(v) for k, v in f.items()} for f in faults
        ],
    }


def stored_value(value: Any) -> Any:
    if isinstance(value, Range):
        return value.to_json()
    if isinstance(value, list | tuple):
        return [stored_value(item) for item in value]
    return stored(value)


def has_hidden_text(value: Any) -> bool:
    """Whether a stored value lacks a text, which the user must then give again."""
    return any(leaf == HIDDEN for _, leaf in leaves({"": value}))
