"""The name of a task, for people. It holds no text argument; see `polyspan.redaction`."""

import functools
import inspect
import sys
from typing import Any

from polyspan.envs.family import Family, Parameter
from polyspan.envs.faults import FAULTS, Fault
from polyspan.envs.randomisation import WithRng
from polyspan.envs.ranges import Range
from polyspan.redaction import shown


def source_name(source: Any) -> str:
    """The id, class or function that a task was made from."""
    if isinstance(source, str):
        return source
    if isinstance(source, Family):
        return source.id
    if isinstance(source, functools.partial | WithRng):
        first = source.args[:1] if isinstance(source, functools.partial) else ()
        return _registered_id(first) or source_name(source.func)
    if inspect.ismethod(source):
        return f"{source_name(source.__self__)}.{source.__name__}"
    if inspect.isclass(source) or inspect.isroutine(source):
        return _lambda_name(source) if source.__name__ == "<lambda>" else source.__name__
    inner = getattr(source, "unwrapped", source)
    if type(inner).__name__ == "SyncVectorEnv":
        return source_name(inner.envs[0])
    return type(inner).__name__


def factor_label(name: str, value: float | Range, parameter: Parameter) -> str:
    written = str(value) if isinstance(value, Range) else f"{value:g}"
    sign = "×" if parameter.stock else "" if written.startswith("-") else "+"
    return f"{name} {sign}{written}"


def argument_label(name: str, value: Any) -> str:
    return f"{name}={value if isinstance(value, Range) else shown(value)}"


def fault_label(fault: Fault) -> str:
    table = FAULTS.table(fault)
    name = table.pop("name")
    return " ".join([name, *(argument_label(k, v) for k, v in table.items() if v is not None)])


def _lambda_name(function: Any) -> str:
    """A lambda has no name, so it goes by the registered id or the environment class in it."""
    used = inspect.getclosurevars(function)
    values = [*used.nonlocals.values(), *used.globals.values()]
    modules = [vars(value) for value in values if inspect.ismodule(value)]
    values += [module[name] for module in modules for name in sorted(used.unbound & module.keys())]
    found = _registered_id([*function.__code__.co_consts, *values]) or _env_class(values)
    return f"lambda: {found}" if found else "lambda"


def _registered_id(values: Any) -> str | None:
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    return next((value for value in values if isinstance(value, str) and value in registry), None)


def _env_class(values: list[Any]) -> str | None:
    if (gymnasium := sys.modules.get("gymnasium")) is None:
        return None
    envs = (each for each in values if inspect.isclass(each) and issubclass(each, gymnasium.Env))
    return next((each.__name__ for each in envs if not issubclass(each, gymnasium.Wrapper)), None)
