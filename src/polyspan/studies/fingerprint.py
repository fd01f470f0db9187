"""A job's work as plain data, which changes whenever the result could."""

import copyreg
import dataclasses
import dis
import functools
import json
import pkgutil
import sys
import types
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.settings import choose, fields_of, flattened
from polyspan.studies.sources import CATALOGUES, GYMNASIUM, digest

# What Python, `abc` and `dataclasses` keep on a class.
BOOKKEEPING = {
    *("__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__orig_bases__"),
    *("__parameters__", "_abc_impl", "__dataclass_fields__", "__dataclass_params__", "__repr__"),
}


class Description:
    """Code that a worker can import goes by its name, and its module is noted in `modules`.

    Other code, such as a lambda or a class in a script, goes by its instructions and by the
    values that it refers to.
    """

    def __init__(self, work: object) -> None:
        self.modules: set[str] = set()
        self.specs: dict[str, EnvSpec] = {}  # a worker lacks what the user's script has registered
        self._open: list[int] = []
        self.settings = {
            key: json.dumps(value, sort_keys=True, ensure_ascii=False)
            for key, value in flattened(self._plain(work))
        }

    def _plain(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._open:
            return f"itself, {len(self._open) - self._open.index(id(value))} levels up"
        self._open.append(id(value))
        try:
            return self._compound(value)
        finally:
            self._open.pop()

    def _compound(self, value: Any) -> Any:
        match value:
            case types.ModuleType():
                self.modules.add(value.__name__)
                return value.__name__
            case type() | types.FunctionType():
                return self._code(value)
            case types.CodeType():
                return self._plain((value.co_code, value.co_names, value.co_consts))
            case bytes():
                return digest(value)
            case np.ndarray() if value.dtype != object:
                return f"{value.dtype}{list(value.shape)} {digest(value.tobytes())}"
            case dict() | types.MappingProxyType():
                if not all(isinstance(key, str) for key in value):
                    return self._plain(list(value.items()))
                return {key: self._plain(item) for key, item in value.items()}
            case list() | tuple():
                return [self._plain(item) for item in value]
            case set() | frozenset():
                return sorted((self._plain(item) for item in value), key=json.dumps)
            case property():
                return self._plain((value.fget, value.fset))
            case staticmethod() | classmethod():
                return self._plain(value.__func__)
            case functools.cached_property():
                return self._plain(value.func)
            case Task():
                return self._fields(value) | {"source": self._source(value)}
        return self._fields(value) if dataclasses.is_dataclass(value) else self._pickled(value)

    def _fields(self, value: Any) -> dict[str, Any]:
        return {"class": self._plain(type(value))} | self._plain(fields_of(value))

    def _source(self, task: Task) -> Any:
        if task.family is task.source:  # the user's equations, which may have settings
            return self._plain(task.source)
        if task.family:
            return self._plain(type(task.family))
        self.modules.add(GYMNASIUM)
        if not isinstance(task.source, str):
            return self._plain(task.source)
        module, _, name = task.source.rpartition(":")
        spec = gymnasium.spec(choose(name, gymnasium.registry, "environment"))
        if isinstance(spec.entry_point, str):
            spec = dataclasses.replace(spec, entry_point=pkgutil.resolve_name(spec.entry_point))
        self.specs[spec.id] = spec
        self.modules |= {module} - {""}
        self.modules |= {each.entry_point.partition(":")[0] for each in spec.additional_wrappers}
        return self._plain(spec)

    def _code(self, value: Any) -> Any:
        bases = [self._plain(base) for base in getattr(value, "__bases__", ())]
        if _importable(value):
            self.modules.add(value.__module__)
            return f"{value.__module__}:{value.__qualname__}"
        self.modules |= CATALOGUES
        if isinstance(value, type):
            parts = [bases, {k: v for k, v in vars(value).items() if k not in BOOKKEEPING}]
        else:
            names = self._globals_and_imports(value.__code__)
            used = {name: value.__globals__[name] for name in names if name in value.__globals__}
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = [value.__code__, value.__defaults__, value.__kwdefaults__, used, cells]
        content = json.dumps(self._plain(parts), sort_keys=True)
        return f"{value.__name__} {digest(content.encode())}"

    def _globals_and_imports(self, code: types.CodeType) -> list[str]:
        """Return the global names that `code` reads, and note the modules that it imports."""
        names, module = [], ""
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.append(instruction.argval)
            elif instruction.opname == "IMPORT_NAME":
                self.modules.add(module := instruction.argval)
            elif instruction.opname == "IMPORT_FROM":
                self.modules.add(f"{module}.{instruction.argval}")
            elif isinstance(instruction.argval, types.CodeType):
                names += self._globals_and_imports(instruction.argval)
        # After `import package.module`, the code names the package alone.
        self.modules |= {name for name in sys.modules if _spelled_out(name, code.co_names)}
        return names

    def _pickled(self, value: Any) -> Any:
        """Any other object goes by what pickling would keep of it."""
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        except TypeError as error:
            if isinstance(value, types.MemberDescriptorType):  # one of a class's __slots__
                return value.__name__
            raise InputError(
                f"a study sends your objects to other processes, but {error}; "
                "create it inside the function that makes the environment"
            ) from None
        if isinstance(recipe, str):  # the name of a global, such as a built-in function
            self.modules.add(getattr(value, "__module__", None) or "builtins")
            return [recipe, self._plain(getattr(value, "__wrapped__", None))]
        return self._plain([list(part) if isinstance(part, Iterator) else part for part in recipe])


def _spelled_out(module: str, names: tuple[str, ...]) -> bool:
    return "." in module and all(part in names for part in module.split("."))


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
