"""What a search or a monitor begins with: a policy, or a controller and its stand-in."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from polyspan.errors import InputError
from polyspan.policy.agent import Agent
from polyspan.policy.loading import AnyController, as_agent
from polyspan.policy.policy import Policy

if TYPE_CHECKING:  # a search by returns needs none of these, and the imports would slow its start
    from polyspan.adaptation.own_controller import OwnController
    from polyspan.envs.tasks import Task

NO_SIMULATOR = (
    "adapting the controller {} needs a simulator (simulator=..., or --simulator), in which "
    "polyspan copies it and trains the copy; a controller has no members to search among. "
    "Without one, you can evaluate, record and watch it, and a Monitor with trials=0 raises alarms"
)


@dataclass(frozen=True)
class Start:
    policy: Policy
    own: "OwnController | None" = None  # the controller that the policy's first anchor stands for

    @classmethod
    def by_returns(cls, given: AnyController, residual: Any, algo: Any) -> "Start":
        """For a search with no simulator."""
        if isinstance(given, Start):
            return given
        if not isinstance(policy := as_agent(given), Policy):
            raise InputError(NO_SIMULATOR.format(policy))
        check_no_training(residual, algo)
        return cls(policy)

    @classmethod
    def in_simulator(
        cls,
        given: Policy | Agent,
        simulator: "Task",
        residual: Any,
        progress: bool,
        **settings: Any,
    ) -> "Start":
        """A controller is imitated here, for training with these `settings`."""
        if isinstance(given, Policy) and residual is None:
            return cls(given)
        from polyspan.adaptation.own_controller import OwnController
        from polyspan.training.imitation.start import starting_policy

        own = OwnController.of(given, simulator)
        options: dict[str, Any] = dict(residual=residual, settings=settings, progress=progress)
        start = cls(starting_policy(own.agent, simulator, **options), own)
        start.reset_controller()
        return start

    def reset_controller(self) -> None:
        """The user runs the same object on the system, so no simulated state may stay in it."""
        if self.own:
            self.own.agent.reset()

    def in_place_of(self, policy: Policy) -> AnyController:
        """What the user runs for this member."""
        return self.own.in_place_of(policy) if self.own else policy


def check_no_training(residual: Any, algo: Any) -> None:
    for name, value in (("residual", residual), ("algo", algo)):
        if value is not None:
            raise InputError(f"{name} is for training in a simulator; pass simulator=... too")
