"""Settings objects that check their own fields, and how tables and files become them."""

import dataclasses
import difflib
import functools
import math
import numbers
import pkgutil
import tomllib
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from polyspan.errors import InputError

T = TypeVar("T")
MAX_SETTINGS_BYTES = 1_000_000
LARGEST = 1e300  # anything beyond counts as infinite


@dataclass(frozen=True)
class Bounds:
    """The values that a number may take: `Annotated[int, Bounds(1, 64)]`."""

    low: float = -math.inf
    high: float = math.inf
    open_low: bool = False

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high and not (self.open_low and value == self.low)

    def __str__(self) -> str:
        low = f"{'above' if self.open_low else 'at least'} {self.low:,}"
        return low if self.high == math.inf else f"{low} and at most {self.high:,}"


Fraction = Annotated[float, Bounds(0, 1)]
Positive = Annotated[float, Bounds(0, open_low=True)]
Weight = Annotated[float, Bounds(0)]
Seed = Annotated[int, Bounds(0, 2**63 - 1)]
Episodes = Annotated[int, Bounds(1, 1_000_000)]


@dataclass(frozen=True)
class Checked:
    """A frozen dataclass whose values must fit their annotations."""

    def __post_init__(self) -> None:
        hints = _hints(type(self))  # type: ignore[arg-type]
        for field in dataclasses.fields(self):
            value = checked(field.name, getattr(self, field.name), hints[field.name])
            object.__setattr__(self, field.name, value)


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def checked(name: str, value: Any, hint: Any) -> Any:
    """Return `value` as the annotation `hint` describes it, or refuse it by `name`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        value = checked(name, value, arguments[0])
        if isinstance(arguments[1], Bounds) and not arguments[1].holds(value):
            raise InputError(f"{name} must be {arguments[1]}, not {value!r}")
    elif origin in (typing.Union, types.UnionType) and arguments[1:] == (type(None),):
        return None if value is None else checked(name, value, arguments[0])
    elif origin is Literal:
        return choose(value, arguments, name)
    elif origin is tuple and arguments[-1] is Ellipsis:
        if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
            raise InputError(f"{name} must be a list, not {value!r}")
        return tuple(checked(f"each of {name}", item, arguments[0]) for item in value)
    elif hint in (int, float):
        number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (number and abs(value) < LARGEST) or (hint is int and value != int(value)):
            kind = "a whole number" if hint is int else "a finite number"
            raise InputError(f"{name} must be {kind}, not {value!r}")
        return hint(value)
    elif hint in (bool, str) and not isinstance(value, hint):
        kind = "true or false" if hint is bool else "text"
        raise InputError(f"{name} must be {kind}, not {value!r}")
    return value


def choose(name: object, valid: Iterable[str], what: str) -> str:
    """Return the valid name that was meant, whatever its letter case, or list them all."""

    def plain(text: object) -> str:
        return str(text).strip().casefold().replace("_", "-")

    if name in (options := list(valid)):  # two names may differ only in their letter case
        return options[options.index(name)]
    names = {plain(option): option for option in options}
    if plain(name) in names:
        return names[plain(name)]
    near = difflib.get_close_matches(plain(name), names, n=1, cutoff=0.7)
    hint = f" (did you mean {names[near[0]]!r}?)" if near else ""
    listed = ", ".join(names.values()) or "none"
    raise InputError(f"unknown {what} {name!r}{hint}; valid: {listed}")


def with_valid_keys(table: object, valid: Iterable[str], what: str) -> dict[str, Any]:
    """Return `table` with its keys spelled as in `valid`."""
    if not isinstance(table, Mapping):
        raise InputError(f"expected a table of {what}s, not {table!r}")
    names = list(valid)
    result: dict[str, Any] = {}
    for key, value in table.items():
        name = choose(key, names, what)
        if name in result:
            raise InputError(f"the {what} {name!r} is given twice")
        result[name] = value
    return result


def build(kind: type[T], table: object, what: str) -> T:
    """Make the dataclass `kind` from a table of some of its fields."""
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    values = with_valid_keys(table, fields, f"{what} setting")
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"{what} needs the setting {name!r}")
    return kind(**values)


class Registry(typing.Generic[T]):
    """The named kinds of one plug-in, such as the algorithms.

    A plug-in is given as a name, as `module:Object`, as a table with a `name` beside its
    settings, or as the settings object itself.
    """

    def __init__(self, what: str, base: type[Any], kinds: Mapping[str, type[T]]) -> None:
        self.what, self.base, self.kinds = what, base, dict(kinds)

    def make(self, given: object) -> T:
        if isinstance(given, self.base):
            return typing.cast(T, given)
        table = self.table(given)
        if "name" not in table:
            raise InputError(f"the {self.what} needs a name; valid: {', '.join(self.kinds)}")
        name = table.pop("name")
        found = self.kinds[name] if name in self.kinds else import_object(name)
        if isinstance(found, self.base):
            found, table = type(found), fields_of(found) | table
        if not (isinstance(found, type) and issubclass(found, self.base)):
            raise InputError(f"{name} is not a subclass or an instance of {self.base.__name__}")
        return typing.cast(T, build(found, table, name))

    def table(self, given: object) -> dict[str, Any]:
        """Spell any form of plug-in as a table."""
        if isinstance(given, self.base):
            return {"name": self.name(given), **fields_of(given)}
        if isinstance(given, type) and issubclass(given, self.base):
            raise InputError(f"the {self.what} must be an object, such as {given.__name__}()")
        table = given if isinstance(given, Mapping) else {"name": given}
        table = {"name" if str(key).lower() == "name" else key: v for key, v in table.items()}
        if "name" in table and not (isinstance(table["name"], str) and ":" in table["name"]):
            table["name"] = choose(table["name"], self.kinds, self.what)
        return table

    def name(self, plugin: object) -> str:
        kind = type(plugin)
        names = (name for name, known in self.kinds.items() if known is kind)
        return next(names, f"{kind.__module__}:{kind.__qualname__}")


def fields_of(settings: Any) -> dict[str, Any]:
    """A dataclass's values as they are, where `dataclasses.asdict` would copy and convert them."""
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values within nested tables, under dotted keys such as `algo.epochs`."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def import_object(name: str) -> Any:
    """Import what the user named as `module:Object`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        module, _, rest = name.rpartition(":")
        hint = ""
        if module.endswith(".py"):
            hint = f". Name a module and not its file, as in {Path(module).stem}:{rest}"
        raise InputError(f"cannot import {name}: {error}{hint}") from error


def read_toml(path: Path) -> dict[str, Any]:
    """Read a settings or study file."""
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_SETTINGS_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
        if not text.strip():  # what a failed copy leaves, and not a wish for the defaults
            raise InputError(f"{path} is empty")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
