"""Naming a policy or a controller, and the options for improving one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import OmitArgPrefixes, arg

import polyspan as ps
from polyspan.cli.options import Words, shown_as
from polyspan.cli.words import pairs
from polyspan.errors import InputError

if TYPE_CHECKING:
    from polyspan.policy.agent import Agent

PolicyOrController = Annotated[str, shown_as("POLICY")]
ControllerName = Annotated[str | None, shown_as("MODULE:OBJECT")]


@dataclass(frozen=True)
class Training:
    """How a policy is trained in the simulator."""

    residual: Annotated[tuple[float, ...], shown_as("BOUND ...")] = ()
    """Learn only a correction to POLICY's action, of at most this size: one, or one for each."""
    algo: Annotated[Words, shown_as("NAME [KEY=VALUE ...]")] = ()
    """The algorithm, and any of its settings. For a slow simulator: --algo sac"""

    def options(self) -> dict[str, Any]:
        if len(self.algo) > 1 or not all(self.algo):
            raise InputError("--algo takes one name, and then any settings, as in: sac gamma=0.9")
        algo = {"name": self.algo[0][0]} | pairs([self.algo[0][1:]]) if self.algo else None
        bounds = self.residual[0] if len(self.residual) == 1 else self.residual or None
        return {"residual": bounds, "algo": algo}


TrainingOptions = Annotated[Training, OmitArgPrefixes, arg(name="training")]
DEFAULT_TRAINING = Training()


def opened(policy: str, controller: str | None = None) -> "ps.Policy | Agent":
    """What POLICY names. A residual policy gets the `controller` that it corrects."""
    from polyspan.policy.loading import as_agent

    if controller is None:
        return as_agent(policy)
    from polyspan.policy.attaching import with_controller

    return with_controller(policy, controller)
