"""Noticing that a controller with no `reset` carries numbers from one episode into the next.

It only looks, since an extra call could itself change the controller, or drive a machine.
"""

import inspect
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

DEPTH = 2  # enough for `lambda observation: pid.update(observation[0])`
MOST_ITEMS = 100  # of one container; a larger array is taken for weights or a table


class KeptState:
    """Watches floating-point values, such as an integrator's. A counter or a log is no state."""

    def __init__(self, controller: Any) -> None:
        self.controller, self.last = controller, dict[str, bytes]()

    def changed(self) -> str | None:
        """The name of a value that has changed since the last call, if there is one."""
        before, self.last = self.last, dict(_floats_in(self.controller, "", DEPTH))
        return next((name for name, x in self.last.items() if before.get(name, x) != x), None)


def _floats_in(value: Any, name: str, depth: int) -> Iterator[tuple[str, bytes]]:
    if isinstance(value, float | np.floating | np.ndarray):
        if (array := np.asarray(value)).dtype.kind == "f" and array.size <= MOST_ITEMS:
            yield name, array.tobytes()
    elif depth:
        for key, part in islice(_parts_of(value).items(), MOST_ITEMS):
            yield from _floats_in(part, f"{name}.{key}".removeprefix("."), depth - 1)


def _parts_of(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict | list):
        return value if isinstance(value, dict) else dict(enumerate(value[:MOST_ITEMS]))
    if inspect.isfunction(value):
        code, scope = value.__code__, value.__globals__
        cells = zip(code.co_freevars, value.__closure__ or (), strict=True)
        used = {name: scope[name] for name in code.co_names if name in scope}
        return used | {name: _content(cell) for name, cell in cells} | vars(value)
    attributes = getattr(value, "__dict__", {})
    is_env = hasattr(type(value), "step") and hasattr(type(value), "unwrapped")
    return {} if inspect.ismodule(value) or is_env else attributes


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None
