"""Keeping a user's text arguments out of shared files and off the screen.

Any text given to a constructor may be a password, whatever its name. So only what is known to be
harmless is shown: numbers, flags, None, and lists of them. Tables are hidden whole, since their
keys are text.
"""

import math
import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

HIDDEN = "<hidden>"
LONGEST_LIST = 40  # characters of a list in a task's name

_SCALAR = rf"(?>-?\d+(?:\.\d+)?(?:e[-+]\d+)?|-?inf|nan|True|False|None|\.\.\.|{HIDDEN})"
_LIST = rf"[\[(](?:{_SCALAR},? ?)*+[\])]"
_HARMLESS = rf"(?:{_SCALAR}|[\[(](?:(?:{_SCALAR}|{_LIST}),? ?)*+[\])])(?=[, )])"
_FIRST_TEXT_ARGUMENT = re.compile(rf"=(?!{_HARMLESS})")


def stored(value: Any) -> Any:
    """`value` for a JSON record, with `HIDDEN` in place of each part that is not kept."""
    if value is None:
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float | np.floating) and math.isfinite(value):
        return float(value)
    if isinstance(value, list | tuple):
        return [stored(item) for item in value]
    return HIDDEN


def shown(value: Any) -> str:
    """`value` as it appears in a task's name."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        value = value.tolist() if value.size < LONGEST_LIST else [0] * LONGEST_LIST
    if isinstance(value, float | np.floating):
        return repr(float(value))
    text = repr(stored(value)).replace(repr(HIDDEN), HIDDEN)
    if isinstance(value, tuple):
        text = f"({text[1:-1]}{',' * (len(value) == 1)})"
    too_long = len(text) > LONGEST_LIST or _FIRST_TEXT_ARGUMENT.match(f"={text})")
    return "[...]" if too_long and isinstance(value, list | tuple) else text


def is_range_table(value: Any) -> bool:
    """Whether `value` is a range as files spell it: `{low = 0.5, high = 2}`, perhaps `whole`."""
    return isinstance(value, Mapping) and value.keys() - {"whole"} == {"low", "high"}


def scrubbed(origin: Mapping[str, Any]) -> dict[str, Any]:
    """A policy's `origin` without the text arguments that version 0.3.0 stored in it."""
    clean = dict(origin)
    if isinstance(origin.get("env"), Mapping):
        clean["env"] = scrubbed_task(origin["env"])
    if isinstance(origin.get("adapted_to"), str):
        clean["adapted_to"] = scrubbed_name(origin["adapted_to"])
    if isinstance(origin.get("start"), Mapping):
        clean["start"] = scrubbed(origin["start"])
    return clean


def scrubbed_task(record: Mapping[str, Any]) -> dict[str, Any]:
    """The same for one record that `Task.to_json` wrote."""
    clean = dict(record)
    if isinstance(record.get("name"), str):
        clean["name"] = scrubbed_name(record["name"])
    if isinstance(record.get("kwargs"), Mapping):
        clean["kwargs"] = {name: _argument(value) for name, value in record["kwargs"].items()}
    if isinstance(record.get("faults"), list):
        clean["faults"] = [
            {key: value if key == "name" else _argument(value) for key, value in fault.items()}
            for fault in record["faults"]
            if isinstance(fault, Mapping)
        ]
    return clean


def scrubbed_name(name: str) -> str:
    """A task's name, cut at its first text argument, since nothing marks where that text ends."""
    found = _FIRST_TEXT_ARGUMENT.search(name)
    return f"{name[: found.end()]}{HIDDEN})" if found else name


def _argument(value: Any) -> Any:
    if is_range_table(value):
        return {key: stored(end) for key, end in value.items()}
    return [_argument(item) for item in value] if isinstance(value, list) else stored(value)
