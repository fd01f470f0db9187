"""The options that several commands share, and how their words become values."""

import json
import math
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import OmitArgPrefixes, UseAppendAction, arg

from polyspan.errors import InputError

if TYPE_CHECKING:
    from polyspan.adaptation.trial import Trial
    from polyspan.envs.tasks import Task


def shown_as(metavar: str, **more: Any) -> Any:
    """An option whose default is not worth showing in the help."""
    return arg(metavar=metavar, help_behavior_hint="", **more)


PolicyPath = Annotated[Path, shown_as("POLICY")]
Name = Annotated[str | None, shown_as("NAME")]
Words = Annotated[tuple[tuple[str, ...], ...], UseAppendAction]  # `--x a b --x c`


@dataclass(frozen=True)
class Changes:
    """What is changed about the environment."""

    variant: Name = None
    """A named variant of a built-in task; `polyspan tasks` lists them."""
    scale: Annotated[Words, shown_as("FACTOR=X ...")] = ()
    """Multiply a built-in task's physics, as in gravity=0.5. To train on a range: mass=0.5:2."""
    fault: Annotated[Words, shown_as("NAME [KEY=VALUE ...]")] = ()
    """Add a sensor or actuator fault, as in: --fault noisy-sensors std=0.1 sensors=[0,2]"""
    kwargs: Annotated[Words, shown_as("KEY=VALUE ...")] = ()
    """Arguments for the environment's constructor, as in enable_wind=true."""

    def applied(self, env: "str | Task") -> "Task":
        from polyspan.envs.tasks import task

        faults = [{"name": words[0]} | pairs([words[1:]]) for words in self.fault if words]
        changed = task(env, variant=self.variant, faults=faults, kwargs=pairs(self.kwargs))
        return changed.scaled({name: _factor(value) for name, value in pairs(self.scale).items()})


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


def nested(
    dotted: Mapping[str, Any], spelled: Callable[[str], str], flags: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """`flags` and the `dotted` settings, with `algo.epochs` as `epochs` in the table `algo`.

    `spelled` gives the top-level key that was meant. A plain value beside dotted ones is the
    table's name, as in `algo=ppo algo.epochs=8`.
    """
    given: dict[str, dict[str, Any]] = {key: {"": value} for key, value in (flags or {}).items()}
    for key, value in dotted.items():
        head, dot, field = key.partition(".")
        fields = given.setdefault(spelled(head), {})
        if dot and not field:
            raise InputError(f"expected a setting's name after {key!r}")
        if field in fields:
            raise InputError(f"{key} is given twice")
        fields[field] = value
    for head, fields in given.items():
        if "" in fields and len(fields) > 1:
            plain = fields.pop("")
            for field, value in (plain if isinstance(plain, dict) else {"name": plain}).items():
                if field in fields:
                    raise InputError(f"{head}.{field} is given twice")
                fields[field] = value
    return {head: fields.get("", fields) for head, fields in given.items()}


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


def _factor(value: Any) -> Any:
    """`LOW:HIGH` is a range."""
    is_range = isinstance(value, str) and ":" in value
    return [_value(end) for end in value.split(":")] if is_range else value


def check_new(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} already exists; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)


def outcome(trial: "Trial") -> str:
    if trial.value is None:
        return "failed" if trial.failed else "vetoed" if trial.vetoed else "waiting"
    return f"{trial.value:.7g}"


def print_trials(trials: Sequence["Trial"], chosen: int | None, heading: str = "return") -> None:
    print(f"trial {heading:>10}  start  point")
    for trial in trials:
        marks = ["unadapted"] * (trial.number == 0) + ["chosen"] * (trial.number == chosen)
        point = " ".join(f"{z:.2f}" for z in trial.point)
        cells = f"{trial.number:>5} {outcome(trial):>10}  {trial.repeat:>5}  {point}"
        print(f"{cells}  {', '.join(marks)}".rstrip())


def print_json(report: Mapping[str, Any] | list[Any]) -> None:
    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(plain(report), indent=2))
