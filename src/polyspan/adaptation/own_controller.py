"""The user's own controller, in a search or a monitor.

A search can only move among the members of a subspace. So a policy stands in for the controller:
its copy, or a residual policy that corrects nothing. Wherever that first member would run, on the
system or in the simulator, the controller itself runs. The stand-in is only where training starts.
"""

from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

from polyspan.adaptation.folder import Record
from polyspan.adaptation.members import member_of
from polyspan.adaptation.trial import Trial
from polyspan.envs.action_sample import ActionSample
from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.policy.attaching import as_controller
from polyspan.policy.loading import AnyController
from polyspan.policy.policy import Policy
from polyspan.policy.user_controller import UserController
from polyspan.settings import checked

STAND_IN = (1.0,)  # the member that stands for the controller


@dataclass(frozen=True)
class Absent:
    """In place of the controller of a stored search, so that results can still be told."""

    name: str

    def __call__(self, observation: Any = None) -> NoReturn:
        raise InputError(
            f"a folder does not hold your controller {self.name:.200}, and polyspan imports "
            "nothing that a folder names; give it again, as controller=... or --controller"
        )


@dataclass(frozen=True, eq=False)
class OwnController:
    agent: UserController
    name: str
    sample: ActionSample | None  # by which it is known when it is given again

    @classmethod
    def of(cls, given: AnyController, simulator: Task | None) -> Self:
        agent = as_controller(given)
        return cls(agent, agent.name, ActionSample.of(agent, simulator) if simulator else None)

    @property
    def is_absent(self) -> bool:
        return isinstance(self.agent.given, Absent)

    def require(self) -> None:
        """Refuse to go on without it."""
        if self.is_absent:
            self.agent.given()

    def stood_for_by(self, policy: Policy) -> bool:
        return member_of(policy) == STAND_IN

    def in_place_of(self, policy: Policy) -> AnyController:
        """What the user runs for this member: their own object, or else the policy."""
        return self.agent.given if self.stood_for_by(policy) else policy

    def in_trial(self, trial: Trial) -> Trial:
        if not self.stood_for_by(trial.member):
            return trial
        return replace(trial, policy=self.agent.given, stand_in=trial.member)

    def to_record(self) -> Record:
        return {"name": self.name, "sample": self.sample and self.sample.to_json()}

    @classmethod
    def from_record(cls, record: Record, agent: UserController | None) -> Self:
        """With the `agent` that the user gives again, if they do."""
        name, sample = checked("name", record["name"], str), record["sample"]
        agent = agent or UserController(Absent(name), name)
        return cls(agent, name, sample and ActionSample.from_json(sample))

    def check_is_the_same(self) -> None:
        if self.sample and not (self.is_absent or self.sample.matches(self.agent)):
            raise InputError(
                f"{self.agent.name} does not act like the controller {self.name:.200} with which "
                "the folder began, so the earlier results would not hold for it. Give that one, "
                "or begin again in a new folder"
            )
        self.agent.reset()  # the check has left state in it
