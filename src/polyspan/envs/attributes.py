"""The settings that an environment holds, read without running it.

They show a change that a few steps would not reach, such as a bonus at a distant goal. An
attribute that the environment itself changes is state, not a setting. One that its constructor
fetched from outside, such as a clock reading or a port, differs for the same environment.
"""

import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import math
import os
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

Leaves = Iterator[tuple[str, Any]]
MAX_DEPTH = 4
MAX_NAMED, MAX_READ = 32, 4096  # plain values in one setting; more than MAX_NAMED share a digest
BOOKKEEPING = {  # what Gymnasium keeps on environments and wrappers
    *("env", "spec", "render_mode", "metadata", "_metadata", "_action_space", "_observation_space"),
    *("_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs", "_disable_render_order_enforcing"),
}
STORES = ("STORE_SUBSCR", "STORE_SLICE")
MUTATORS = ("append", "extend", "insert", "add", "update", "pop", "remove", "clear", "fill")
NO_SETTINGS = {"numpy", "gymnasium", "sys", "os", "time"}  # what is read from these is no setting
LIBRARIES = {"gymnasium", "polyspan", *sys.stdlib_module_names}


def settings_of(layers: Sequence[Any], *, unused: bool) -> dict[str, Any]:
    """The settings of an environment and of its wrappers, by name.

    If they are `unused`, their lists and arrays are still as the constructor left them.
    """
    methods = [method for layer in layers for method in _methods(type(layer))]
    codes = [each.__code__ for each in methods if each.__name__ != "__init__"]
    assigned, mutated = (set().union(*(_changed(c, how) for c in codes)) for how in (False, True))

    def is_state(name: str, value: Any) -> bool:
        names = set(name.split("."))
        return bool(names & assigned or (names & mutated and not _immutable(value)))

    found: dict[str, Any] = {}
    for name, value in _outer_values(methods):
        is_entry_of_state = "." in name and name.partition(".")[0] in mutated
        if not (is_state(name, value) or is_entry_of_state) and (unused or _immutable(value)):
            found |= plain_values(name, value)
    for index, layer in enumerate(layers):
        prefix = f"{type(layer).__name__}[{index}]." if index else ""
        constructors = [m for m in _methods(type(layer)) if m.__name__ == "__init__"]
        arguments = {name for each in constructors for name in inspect.signature(each).parameters}
        derived = {name for each in constructors for name in _derived(each.__code__)}
        for name, value in (_class_numbers(type(layer)) | vars(layer)).items():
            if is_state(name, value) or name in BOOKKEEPING:
                continue
            if name.lstrip("_") in arguments:
                found |= plain_values(prefix + name, value)
            elif name in derived or name not in vars(layer):
                if _immutable(value) or unused:
                    found |= plain_values(prefix + name, value)
            elif unused and not isinstance(value, int | np.integer) and _is_setting(value):
                found |= plain_values(prefix + name, value)  # perhaps read from a data file
    return found


def plain_values(name: str, value: Any) -> dict[str, Any]:
    """The plain values inside `value`, each under a dotted name. Text becomes a checksum."""
    found = dict(islice(_leaves(name, value, 0), MAX_READ))
    return found if len(found) <= MAX_NAMED else {name: _digest(repr(found).encode())}


def _digest(data: bytes) -> dict[str, str]:
    return {"digest": hashlib.sha256(data).hexdigest()[:8]}


def _leaves(name: str, value: Any, depth: int) -> Leaves:
    parts: Mapping[Any, Any] = {}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple) and value and {type(item) for item in value} <= {int, float}:
        value = np.array(value, float)
    match value:
        case enum.Enum():
            yield name, value.name
        case None | bool() | int():
            yield name, value
        case float():
            yield name, value if math.isfinite(value) else str(value)
        case str() | os.PathLike():
            yield name, {"text": checksum(str(value)), "word": _is_word(str(value))}
        case np.ndarray() if value.dtype.kind in "fiub":
            with np.errstate(over="ignore"):  # float32 hides another processor's rounding
                rounded = value.astype(np.float32)
            yield name, _digest(rounded.tobytes())
        case types.FunctionType():
            numbers = [each for each in value.__code__.co_consts if _is_setting(each)]
            parts = {"name": value.__name__, "constants": numbers, **dict(_outer_values([value]))}
        case functools.partial():
            parts = {"function": value.func, "arguments": value.args, **value.keywords}
        case Mapping():
            parts = {
                checksum(key) if isinstance(key, str) else index: item
                for index, (key, item) in enumerate(value.items())
            }
        case list() | tuple():
            parts = dict(enumerate(value))
        case types.SimpleNamespace():
            parts = vars(value)
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            parts = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    if depth < MAX_DEPTH:
        for key, part in parts.items():
            yield from _leaves(f"{name}.{key}", part, depth + 1)


def checksum(text: str) -> str:
    """Two bytes: enough to notice a change, and too few to recover a password from."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:4]


def _is_word(text: str) -> bool:
    return text.replace("-", "").replace("_", "").isalpha()


def _immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_immutable, value))
    return value is None or isinstance(value, int | float | str | np.generic)


def _is_setting(value: Any) -> bool:
    """Whether this is a number that someone chose, unlike a process id or a clock reading."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "f"
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        return False
    return bool(value != os.getpid() and -1e30 < value < 1e30 and float(f"{value:.7g}") == value)


def _methods(kind: type) -> list[types.FunctionType]:
    functions = [member for base in kind.__mro__ for member in vars(base).values()]
    functions += [m.__func__ for m in functions if isinstance(m, staticmethod | classmethod)]
    functions += [m.fget for m in functions if isinstance(m, property)]
    return [inspect.unwrap(each) for each in functions if isinstance(each, types.FunctionType)]


def _class_numbers(kind: type) -> dict[str, Any]:
    members = {name: value for base in kind.__mro__[::-1] for name, value in vars(base).items()}
    return {k: v for k, v in members.items() if _is_setting(v) and not k.startswith("__")}


def _outer_values(functions: Sequence[types.FunctionType]) -> Leaves:
    """The values that the user's functions read from their closures and from their modules."""
    for function in functions:
        if str(function.__module__).partition(".")[0] in LIBRARIES:
            continue
        scope, code = function.__globals__, function.__code__
        keys = [*code.co_names, *(each for each in code.co_consts if isinstance(each, str))]
        seen = {name: scope[name] for name in code.co_names if name in scope}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            seen[name] = cell.cell_contents if cell != types.CellType() else None
        for name, value in seen.items():
            yield from _parts_read(name, value, keys, 0)


def _parts_read(name: str, value: Any, keys: Sequence[str], depth: int) -> Leaves:
    """Of a table, a module or an object, only the entries that the code names.

    The others may be about anything, such as whether to resume.
    """
    if isinstance(value, str) and not _is_word(value):
        return
    if _is_setting(value) or isinstance(value, str | tuple | list):
        yield name, value
    elif depth < MAX_DEPTH and str(_home(value)).partition(".")[0] not in NO_SETTINGS:
        table = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for key in filter(table.__contains__, keys):
            # The key of a table is the user's text, so it is not shown.
            part = checksum(key) if table is value else key
            yield from _parts_read(f"{name}.{part}", table[key], keys, depth + 1)


def _home(value: Any) -> str:
    return value.__name__ if isinstance(value, types.ModuleType) else type(value).__module__


def _changed(code: types.CodeType, in_place: bool) -> set[str]:
    """The attributes and variables that a method assigns, or those that it may change in place."""
    kinds = {f"{'LOAD' if in_place else 'STORE'}_{place}" for place in ("ATTR", "GLOBAL", "DEREF")}
    names = set()
    for line in _lines(code):
        if not in_place or any(op.opname in STORES or op.argval in MUTATORS for op in line):
            names |= {op.argval for op in line if op.opname in kinds}
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return names.union(*(_changed(each, in_place) for each in inner))


def _derived(constructor: types.CodeType) -> set[str]:
    """The attributes that a constructor sets from its arguments, or without calling anything."""
    variables, names = set(constructor.co_varnames[1:]), set()
    for line in _lines(constructor):
        loads = [op.argval for op in line if op.opname.startswith("LOAD_FAST")]
        calls = any(op.opname.startswith("CALL") for op in line)
        if not calls or any(variables.intersection(np.atleast_1d(each)) for each in loads):
            names |= {op.argval for op in line if op.opname == "STORE_ATTR"}
    return names


def _lines(code: types.CodeType) -> list[list[dis.Instruction]]:
    lines: dict[int | None, list[dis.Instruction]] = {}
    for op in dis.get_instructions(code):
        lines.setdefault(op.positions.lineno if op.positions else None, []).append(op)
    return list(lines.values())
