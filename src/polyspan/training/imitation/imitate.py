"""`imitate`: a policy that acts like a user's controller."""

from collections.abc import Mapping
from typing import Annotated, Any

from polyspan.envs.tasks import Environment, task
from polyspan.policy.attaching import as_controller
from polyspan.policy.loading import AnyController
from polyspan.policy.policy import Policy
from polyspan.settings import Bounds, checked
from polyspan.training.algorithms.base import Algorithm
from polyspan.training.imitation.start import from_controller
from polyspan.training.networks import MLP

Steps = Annotated[int, Bounds(1, 10_000_000)] | None


def imitate(
    controller: AnyController,
    simulator: Environment,
    *,
    steps: int | None = None,
    network: MLP | Mapping[str, Any] | None = None,
    algo: str | Algorithm | Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Policy:
    """Copy a controller into a policy, which can be trained further, adapted and exported.

    The copy runs in the simulator, and learns what the controller would have done in the states
    that it reaches (DAgger). If the controller's actions depend on earlier observations, as with an
    integrator, the copy gets a history.

    Args:
        controller: A function of the observation, an object with `predict`, the name of one as
            `module:object`, an ONNX file, or a policy.
        simulator: An id, a `Task` or a function that makes an environment. With ranges, the copy
            learns on all of those systems. Half of its episodes have a small random signal on top
            of the actions, except on an environment object.
        steps: How many steps to learn from, in whole episodes. The default is 80,000, or fewer
            if an observation has over 500 numbers. Measuring the fidelity takes half as many again.
        network: The copy's layers, as for `train`.
        algo: The algorithm that later training of the copy takes by default.
        seed: The same seed gives the same copy.
        progress: Show the progress and the fidelity, on standard error.

    Returns:
        A policy with one anchor. Its `fidelity` compares it with the controller on fresh episodes.

    Warns:
        ImitationWarning: If the copy is not `faithful`.
    """
    steps, given = checked("steps", steps, Steps), dict(network=network, algo=algo, seed=seed)
    how: dict[str, Any] = dict(steps=steps, progress=progress)
    return from_controller(as_controller(controller), task(simulator), [given], **how)
