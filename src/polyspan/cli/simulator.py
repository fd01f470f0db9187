"""The options that describe a simulator, apart from those that describe the real system."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import OmitArgPrefixes, arg

import polyspan as ps
from polyspan.cli.options import Changes, File, Words, shown_as
from polyspan.errors import InputError

Logs = Annotated[Words, shown_as("FILE ...")]


@dataclass(frozen=True)
class Simulator:
    """The simulator that is fitted to the logs, and in which a new anchor is trained."""

    simulator: Annotated[Words, shown_as("[ENV]")] = ()
    """An id or module:Name. With no value, the task that the policy was trained on."""
    unknown: Annotated[Words, shown_as("NAME=LOW:HIGH ...")] = ()
    """What to fit: factors, constructor's arguments, delay, gain or bias. A number fixes one."""
    simulator_kwargs: Annotated[Words, shown_as("KEY=VALUE ...")] = ()
    """Arguments for its constructor."""
    simulator_fault: Annotated[Words, shown_as("NAME [KEY=VALUE ...]")] = ()
    """A fault that it has, written as for --fault."""
    simulator_model: File = None
    """Your own MuJoCo model for it."""

    def first(self, policy: object, real: str | None = None) -> "ps.Task | None":
        """The simulator for a new search of `policy`, on the environment `real` if it is named."""
        if not self.simulator:
            return self.again()
        if env := self._env():
            return self._made(env)
        if not isinstance(policy, ps.Policy):
            raise InputError(f"name the simulator for the controller {policy}: --simulator ENV")
        from polyspan.adaptation.simulated.source import with_stored_changes

        trained = policy.origin.get("env", {})
        name = trained.get("id")
        # Code is imported only if the user has named it, here as the real system.
        if not name or (name != real and (":" in name or trained.get("registered"))):
            raise InputError(
                f"the policy was trained on {trained.get('name', 'an unknown environment'):.200}, "
                "which needs your own code; name it, as in --simulator module:Name"
            )
        return self.with_unknowns(with_stored_changes(self._changes().applied(name), trained))

    def again(self) -> "ps.Task | None":
        """The simulator of a stored search, if the user names it."""
        if env := self._env():
            return self._made(env)
        if self != Simulator(self.simulator):
            raise InputError("the simulator's options need --simulator ENV")
        return None

    def _env(self) -> str | None:
        names = [word for group in self.simulator for word in group]
        if len(names) > 1:
            raise InputError(
                f"--simulator takes one environment, not {len(names)} words; put the command's "
                "other arguments before it, and ranges after --unknown"
            )
        return names[0] if names else None

    def _changes(self) -> Changes:
        return Changes(
            fault=self.simulator_fault, kwargs=self.simulator_kwargs, model=self.simulator_model
        )

    def _made(self, env: str) -> "ps.Task":
        return self.with_unknowns(self._changes().applied(env))

    def with_unknowns(self, task: "ps.Task") -> "ps.Task":
        """A name that is no setting, fault or factor of the task is a constructor's argument."""
        from polyspan.envs.task_settings import FAULT_OF

        unknown = Changes(kwargs=self.unknown).arguments()
        if not unknown:
            return task
        if task.family:
            return task.at(unknown)
        family = task.physics_family
        known = {*task.settings, *FAULT_OF, *(family.parameters if family else ())}
        arguments = {name: value for name, value in unknown.items() if name not in known}
        others = {name: value for name, value in unknown.items() if name in known}
        return ps.task(task, kwargs=arguments).at(others)


SimulatorOptions = Annotated[Simulator, OmitArgPrefixes, arg(name="simulation")]
NO_SIMULATOR = Simulator()


def log_files(logs: Words) -> list[Path] | None:
    """The files that `--log` names, or None if it is not given."""
    if logs and not all(logs):
        raise InputError("--log needs at least one file")
    return [Path(word) for group in logs for word in group] or None
