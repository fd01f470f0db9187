"""A job's work as plain data, which changes whenever the result could."""

import dataclasses
import functools
import inspect
import json
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from polyspan.envs.attributes import checksum
from polyspan.envs.tasks import Task
from polyspan.settings import fields_of
from polyspan.studies.sources import digest


class PlainData:
    """Code that a worker can import goes by its name, and its module is noted in `modules`.

    Other code, such as a lambda or a class in a script, goes by its instructions and by the
    functions and classes that it refers to. With `values`, the data that it refers to counts too.
    """

    def __init__(self, *, values: bool, name_of: Callable[[Task], str] = str) -> None:
        self.modules: set[str] = set()
        self._values, self._name_of = values, name_of
        self._open: list[int] = []

    def of(self, value: Any) -> Any:
        """`value` as data for JSON, with a checksum in place of each text."""
        if value is None or type(value) in (bool, int, float):
            return value
        if id(value) in self._open:
            return "itself"
        self._open.append(id(value))
        try:
            return self._compound(value)
        finally:
            self._open.pop()

    def _compound(self, value: Any) -> Any:
        match value:
            case str():
                return f"text {checksum(value)}"
            case os.PathLike():
                return self.of(os.fspath(value))
            case bytes():
                return self.of(value.hex())
            case Task():
                return self._name_of(value)
            case types.ModuleType():
                self.modules.add(value.__name__)
                return value.__name__
            case type() | types.FunctionType():
                return self._code(value)
            case types.CodeType():
                return [digest(value.co_code), value.co_names, self.of(value.co_consts)]
            case np.ndarray() | np.generic() if value.dtype.kind in "fiub":
                return f"{value.dtype}{list(value.shape)} {digest(value.tobytes())}"
            case dict():
                return self.of(list(value.items()))
            case list() | tuple():
                return [self.of(item) for item in value]
            case set() | frozenset():
                return sorted(map(self.of, value), key=json.dumps)
            case functools.partial():
                return self.of((value.func, value.args, value.keywords))
            case types.MethodType():
                return self.of((value.__func__, value.__self__))
        if dataclasses.is_dataclass(value):
            return {"class": self._code(type(value)), **self._fields(value)}
        if code := _function_in(value):
            return self.of(code)
        counts = self._values and not _in_a_library(type(value))
        return [self._code(type(value)), counts and self.of(getattr(value, "__dict__", None))]

    def _fields(self, value: Any) -> dict[str, Any]:
        """Our own settings stay readable, so that a later study can say which has changed."""
        ours = type(value).__module__.startswith("polyspan.")
        fields: dict[str, Any] = {}
        for name, item in fields_of(value).items():
            if ours and isinstance(item, dict):
                fields[name] = {key: self.of(each) for key, each in item.items()}
            else:
                fields[name] = item if ours and isinstance(item, str) else self.of(item)
        return fields

    def _code(self, value: Any) -> str:
        bases = self.of(getattr(value, "__bases__", ()))
        if _importable(value):
            self.modules.add(value.__module__)
            return f"{value.__module__}:{value.__qualname__}"
        if isinstance(value, type):
            parts, members = [bases], vars(value)
            # Python, `abc` and `dataclasses` keep their own records in a class.
            used = [v for k, v in members.items() if not k.startswith("__") or callable(v)]
        else:
            names, scope = _names(value.__code__), value.__globals__
            self.modules.update(name for name in sys.modules if set(name.split(".")) <= names)
            parts = [self.of(value.__code__)]
            used = [scope[name] for name in sorted(names & scope.keys())]
            used += [cell.cell_contents for cell in value.__closure__ or ()]
            used += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        parts += [self.of(each) for each in used if self._values or _is_code(each)]
        return f"{value.__name__} {digest(json.dumps(parts).encode())}"


def task_code(task: Task, classes: list[type]) -> tuple[str, set[str]]:
    """A digest of how `task` is written, and the modules that it names.

    `classes` are those of its environment and wrappers. The values that their code reads are left
    to `identify`, which can tell a setting from a counter or a cache.
    """
    code, arguments = PlainData(values=False), PlainData(values=True)
    parts = [code.of([task.family or task.source, classes])]
    parts += arguments.of([task.variant, task.factors, task.faults, task.kwargs, task.model])
    if isinstance(task.source, str):
        code.modules.add(task.source.rpartition(":")[0] or "polyspan")
    return digest(json.dumps(parts).encode()), code.modules | arguments.modules


def _function_in(value: Any) -> Any:
    """The function behind a property or a decorator such as `functools.cache`, if it is one."""
    if isinstance(value, property):
        return value.fget
    if isinstance(value, functools.cached_property):
        return value.func
    return inspect.getattr_static(value, "__wrapped__", None) and value.__wrapped__


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, types.ModuleType) or bool(_function_in(value))


def _names(code: types.CodeType) -> set[str]:
    """The globals, attributes and modules that `code` and the functions inside it name."""
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return {part for name in code.co_names for part in name.split(".")}.union(*inner)


def _in_a_library(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    return standard or "-packages" in file


def _importable(value: Any) -> bool:
    if value.__module__ in sys.stdlib_module_names:
        return isinstance(value, type) or "<locals>" not in value.__qualname__
    module = sys.modules.get(value.__module__)
    if value.__module__ == "__main__" or getattr(module, "__spec__", None) is None:
        return False
    found = functools.reduce(
        lambda at, x: getattr(at, x, None), value.__qualname__.split("."), module
    )
    return found is value
