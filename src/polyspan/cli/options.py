"""The options that several commands share."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import OmitArgPrefixes, UseAppendAction, arg

import polyspan as ps
from polyspan.cli.words import factor_of, pairs
from polyspan.errors import InputError


def shown_as(metavar: str, **more: Any) -> Any:
    """An option whose default is not worth showing in the help."""
    return arg(metavar=metavar, help_behavior_hint="", **more)


PolicyPath = Annotated[Path, shown_as("POLICY")]
Env = Annotated[str | None, shown_as("[ENV]")]
Name = Annotated[str | None, shown_as("NAME")]
Number = Annotated[int | None, shown_as("N")]
File = Annotated[Path | None, shown_as("FILE")]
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

    def applied(self, env: "str | ps.Task") -> "ps.Task":
        faults = [{"name": words[0]} | pairs([words[1:]]) for words in self.fault if words]
        changed = ps.task(env, variant=self.variant, faults=faults, kwargs=pairs(self.kwargs))
        return changed.scaled({name: factor_of(value) for name, value in pairs(self.scale).items()})

    def for_testing(self, policy: "ps.Policy", env: str | None) -> "ps.Task":
        """`env` with these changes, or else the policy's training task with them for its own."""
        if env is not None:
            return self.applied(env)
        trained = ps.Task.from_json(policy.origin.get("env", {}))
        physics = bool(self.variant or self.scale)
        return self.applied(trained.without(physics=physics, faults=bool(self.fault)))


ChangeOptions = Annotated[Changes, OmitArgPrefixes, arg(name="environment")]
UNCHANGED = Changes()


def check_new(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} already exists; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)


def folder_name(env: str) -> str:
    return re.sub(r"[^\w-]+", "-", env)
