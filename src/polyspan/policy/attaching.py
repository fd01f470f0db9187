"""Giving a residual policy its controller again."""

import warnings
from dataclasses import replace

from polyspan.errors import InputError
from polyspan.policy.batching import batched, same_actions
from polyspan.policy.loading import AnyController, as_agent
from polyspan.policy.policy import Policy, as_policy
from polyspan.policy.user_controller import UserController
from polyspan.storage import PathLike


def with_controller(policy: Policy | PathLike, controller: AnyController) -> Policy:
    """Join a residual policy to the controller that it corrects, which its file does not hold.

    The controller is reset, and tried on up to 100 observations that the policy has kept.

    Args:
        policy: A residual policy, its file or its run folder.
        controller: A function, an object with `predict`, `module:object` or an ONNX file.

    Returns:
        The same policy, which now gives the controller's action plus its correction.

    Warns:
        UserWarning: If the controller acts otherwise than the one that the policy was trained with.
    """
    policy, controller = as_policy(policy), as_controller(controller)
    if not policy.residual:
        raise InputError("only a residual policy takes a controller; this one acts by itself")
    residual, spaces = policy.residual, (policy.observation_space, policy.action_space)
    controller.check_spaces(*spaces)
    observations, actions = residual.sample
    if not same_actions(found := controller.actions_for(*spaces, observations), actions):
        warnings.warn(
            f"The controller {controller} acts otherwise than the one that this residual policy "
            "was trained with, so the corrections may not suit it.",
            stacklevel=2,
        )
    stateful = residual.stateful or controller.has_state
    at_once = None if stateful else batched(controller, *spaces, observations, found)
    residual = replace(residual, stateful=stateful, controller=controller, batched=at_once)
    return replace(policy, residual=residual)


def as_start(
    given: AnyController, controller: AnyController = None, residual: object = None
) -> Policy | UserController:
    """What to train from: a policy to fine-tune, or a controller to imitate or to correct.

    `controller` is that of a residual policy. With a `residual` bound, a policy is a controller.
    """
    agent = as_agent(given)
    if isinstance(agent, Policy) and residual is None:
        return agent if controller is None else with_controller(agent, controller)
    if isinstance(agent, Policy) and agent.residual:
        raise InputError("this residual policy has its own bound already, so leave out residual")
    if controller is not None:
        raise InputError("only a residual policy takes a controller; this one acts by itself")
    return as_controller(agent)


def as_controller(given: AnyController) -> UserController:
    """A policy, too, can be the controller that is imitated or corrected."""
    agent = as_agent(given)
    return agent if isinstance(agent, UserController) else UserController(agent)
