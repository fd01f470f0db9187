"""Sending an object to another process, together with the state of the code that it runs.

A new interpreter imports modules afresh, so it would miss whatever the caller has set in them,
such as `sim.GRAVITY = 3.7`, and the environments that the caller has registered. Importing this
module imports neither JAX nor Gymnasium.
"""

import contextlib
import dataclasses
import dis
import enum
import importlib.util
import io
import pickle
import pkgutil
import random
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from polyspan.envs.wrapper_names import subclasses

MAX_BYTES = 16_000_000  # of one value; a larger one is data, which a worker loads for itself
# Each process needs its own of these.
NOT_SENT = (ModuleType, random.Random, np.random.Generator, np.random.RandomState)
UNPICKLABLE = (pickle.PickleError, TypeError, ValueError, AttributeError, RuntimeError, OSError)
Place = tuple[str, str]  # the dotted name of a class or function in a module, or "", and attribute
State = dict[Place, bytes]


def pack(value: Any) -> bytes:
    """Pickle `value` with the state of the user's modules, and with Gymnasium's registry."""
    states = {module.__name__: _state_of(module) for module in _users_modules()}
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    specs = [_pickled(sendable_spec(spec)) for spec in registry.values()]
    return pickle.dumps((states, list(filter(None, specs)), cloudpickle.dumps(value)))


def unpack(data: bytes) -> Any:
    """Each module takes on the sender's state now, or as soon as something imports it."""
    states, specs, value = pickle.loads(data)
    sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, _Finder)]
    loaded = {name: states.pop(name) for name in list(states) if name in sys.modules}
    sys.meta_path.insert(0, finder := _Finder(states))
    for name, state in loaded.items():
        _apply(sys.modules[name], state)
    result = pickle.loads(value)
    for spec in specs:
        with contextlib.suppress(ImportError):  # this process may not need that id
            finder.specs.append(pickle.loads(spec))
    finder.register()
    return result


def sendable_spec(spec: Any) -> Any:
    """An `EnvSpec` that does not name the caller's script, which no worker runs."""
    name = spec.entry_point
    if isinstance(name, str) and name.startswith("__main__:"):
        with contextlib.suppress(AttributeError):  # making it will report that
            return dataclasses.replace(spec, entry_point=pkgutil.resolve_name(name))
    return spec


class _Finder:
    """An import hook that finds modules as usual, and gives each its state once it has run."""

    def __init__(self, states: dict[str, State]) -> None:
        self.states = states
        self.specs: list[Any] = []

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self.states:
            return None
        state = self.states.pop(name)  # so that the search below passes this hook by
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.states[name] = state
        loader: Any = spec and spec.loader
        if getattr(loader, "name", None) != name:  # only a loader of this one module may change
            return spec
        run = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            with warnings.catch_warnings(action="ignore"):  # the caller has seen them
                run(module)
            _apply(module, state)
            self.register()

        loader.exec_module = exec_module
        return spec

    def register(self) -> None:
        if self.specs:
            sys.modules["gymnasium"].registry.update({spec.id: spec for spec in self.specs})


def _users_modules() -> list[ModuleType]:
    """Those that are not installed, and the installed ones beside one that defines environments."""
    gymnasium = sys.modules.get("gymnasium")
    kinds = subclasses(gymnasium.Env) if gymnasium else []
    packages = {_package(kind.__module__) for kind in kinds} - {"gymnasium", "gymnasium.wrappers"}
    python = sysconfig.get_path("stdlib")
    found = []
    for name, module in list(sys.modules.items()):
        file = type(module) is ModuleType and vars(module).get("__file__")  # none that is lazy
        if not file or name.partition(".")[0] in ("__main__", "__mp_main__", "polyspan"):
            continue
        installed = file.startswith(python) or "site-packages" in file or "dist-packages" in file
        if (not installed or _package(name) in packages) and Path(file).suffix == ".py":
            found.append(module)
    return found


def _package(module: str) -> str:
    return module.rpartition(".")[0] or module


def _values(module: ModuleType) -> Iterator[tuple[Place, Any]]:
    running = _running_state(module)
    for name, value in list(vars(module).items()):
        if name.startswith("__") or name in running:
            continue
        yield ("", name), value
        if not isinstance(value, type | FunctionType) or value.__module__ != module.__name__:
            continue
        members = {name: value}
        if isinstance(value, type) and not issubclass(value, enum.Enum):
            for key, member in vars(value).items():
                members[f"{name}.{key}"] = member
                is_descriptor = hasattr(type(member), "__get__")
                if isinstance(member, FunctionType) or not (is_descriptor or key.startswith("__")):
                    yield (name, key), member
        for owner, member in members.items():
            if isinstance(member, FunctionType) and member.__defaults__:
                yield (owner, "__defaults__"), member.__defaults__


def _running_state(module: ModuleType) -> set[str]:
    """The globals that one function both reads and assigns, such as a counter or a connection."""
    values = list(vars(module).values())
    values += [each for kind in values if isinstance(kind, type) for each in vars(kind).values()]
    names: set[str] = set()
    for code in (each.__code__ for each in values if isinstance(each, FunctionType)):
        if dis.opmap["STORE_GLOBAL"] in code.co_code[::2]:
            uses = {(op.opname, op.argval) for op in dis.get_instructions(code)}
            names |= {n for op, n in uses if op == "STORE_GLOBAL" and ("LOAD_GLOBAL", n) in uses}
    return names


def _state_of(module: ModuleType) -> State:
    pickles = {place: _pickled(value) for place, value in _values(module)}
    return {place: data for place, data in pickles.items() if data}


def _pickled(value: Any) -> bytes | None:
    """None for what cannot travel, such as a lock or a connection. A worker makes its own."""
    if isinstance(value, NOT_SENT) or sys.getsizeof(value) > MAX_BYTES:
        return None
    file = io.BytesIO()
    try:
        _DataPickler(file).dump(value)
    except UNPICKLABLE:
        return None
    return file.getvalue() if file.tell() <= MAX_BYTES else None


class _DataPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A copy of something that must be closed would hold another process's handle."""
        if hasattr(type(value), "close") or hasattr(type(value), "__del__"):
            raise pickle.PicklingError(f"a {type(value).__name__} belongs to its process")
        return super().reducer_override(value)


def _apply(module: ModuleType, state: State) -> None:
    """Values that are equal stay as they are, since other objects may refer to them."""
    own = _state_of(module)
    for (owner, name), data in state.items():
        if own.get((owner, name)) != data:
            target = pkgutil.resolve_name(f"{module.__name__}:{owner}")
            setattr(target, name, pickle.loads(data))
