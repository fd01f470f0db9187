"""The options that several commands share."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import OmitArgPrefixes, UseAppendAction, arg

import polyspan as ps
from polyspan.cli.words import pairs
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
    """Multiply the task's physics, as in gravity=0.5. For a range: mass=0.5:2."""
    fault: Annotated[Words, shown_as("NAME [KEY=VALUE ...]")] = ()
    """Add a sensor or actuator fault, as in: --fault noisy-sensors std=0.1 sensors=[0,2]"""
    kwargs: Annotated[Words, shown_as("KEY=VALUE ...")] = ()
    """Arguments for the environment's constructor, as in enable_wind=true or leak=0.02:0.5."""
    model: File = None
    """Your own MuJoCo model, in place of the robot's."""

    def applied(self, env: "str | ps.Task") -> "ps.Task":
        return self._changed(ps.task(env, kwargs=self.arguments(), model=self.model))

    def for_testing(self, policy: object, env: str | None) -> "ps.Task":
        """`env` with these changes, or else the policy's training task with them for its own."""
        if env is not None:
            return self.applied(env)
        if not isinstance(policy, ps.Policy):
            raise InputError(f"name the environment in which to run the controller {policy}")
        record = policy.origin.get("env", {})
        trained = ps.Task.from_json(record, kwargs=self.arguments(), model=self.model)
        physics = bool(self.variant or self.scale)
        return self._changed(trained.without(physics=physics, faults=bool(self.fault)))

    def _changed(self, task: "ps.Task") -> "ps.Task":
        faults = [{"name": w[0]} | pairs([w[1:]], private=True) for w in self.fault if w]
        return ps.task(task, variant=self.variant, faults=faults).scaled(pairs(self.scale))

    def arguments(self) -> dict[str, Any]:
        from polyspan.envs.ranges import read_ranges

        arguments = pairs(self.kwargs, private=True)
        for key, value in arguments.items():
            try:
                arguments[key] = read_ranges(value)
            except InputError:
                raise InputError(
                    f"{key} is no valid range; write a low end and a higher one, as in "
                    f"{key}=0.5:2, or put text in quotes, as in '{key}=\"16:9\"'"
                ) from None
        return arguments


ChangeOptions = Annotated[Changes, OmitArgPrefixes, arg(name="environment")]
UNCHANGED = Changes()


def check_new(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} already exists; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)


def folder_name(env: str) -> str:
    return re.sub(r"[^\w-]+", "-", env)
