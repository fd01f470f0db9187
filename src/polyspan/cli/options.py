"""The options that several commands share, and how their words become values."""

import json
import math
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import OmitArgPrefixes, UseAppendAction, arg

from polyspan.errors import InputError

if TYPE_CHECKING:
    from polyspan.envs.tasks import Task


def shown_as(metavar: str, **more: Any) -> Any:
    """An option whose default is not worth showing in the help."""
    return arg(metavar=metavar, help_behavior_hint="", **more)


Name = Annotated[str | None, shown_as("NAME")]
Words = Annotated[tuple[tuple[str, ...], ...], UseAppendAction]  # `--x a b --x c`


@dataclass(frozen=True)
class Changes:
    """What is changed about the environment."""

    variant: Name = None
    """A named variant of a built-in task; `polyspan tasks` lists them."""
    scale: Annotated[Words, shown_as("FACTOR=X ...")] = ()
    """Multiply a built-in task's physics, as in gravity=0.5."""
    fault: Annotated[Words, shown_as("NAME [KEY=VALUE ...]")] = ()
    """Add a sensor or actuator fault, as in: --fault noisy-sensors std=0.1 sensors=[0,2]"""
    kwargs: Annotated[Words, shown_as("KEY=VALUE ...")] = ()
    """Arguments for the environment's constructor, as in enable_wind=true."""

    def applied(self, env: "str | Task") -> "Task":
        from polyspan.envs.tasks import task

        faults = [{"name": words[0]} | pairs([words[1:]]) for words in self.fault if words]
        changed = task(env, variant=self.variant, faults=faults, kwargs=pairs(self.kwargs))
        return changed.scaled(pairs(self.scale))


ChangeOptions = Annotated[Changes, OmitArgPrefixes, arg(name="environment")]
UNCHANGED = Changes()


def pairs(groups: Iterable[Iterable[str]]) -> dict[str, Any]:
    """`KEY=VALUE` words as a table."""
    table: dict[str, Any] = {}
    for word in (word for words in groups for word in words):
        key, equals, text = word.partition("=")
        if not (key and equals):
            raise InputError(f"expected KEY=VALUE, not {word!r}")
        if key in table:
            raise InputError(f"{key} is given twice")
        table[key] = _value(text.strip())
    return table


def _value(text: str) -> Any:
    """A TOML value, a number, or else the text itself."""
    if text.lower() in ("true", "false", "none"):
        return {"true": True, "false": False}.get(text.lower())
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        try:
            return float(text)  # such as .5
        except ValueError:
            return text


def print_json(report: Mapping[str, Any] | list[Any]) -> None:
    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(plain(report), indent=2))
