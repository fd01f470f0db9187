"""The first step of an episode, chosen so that wrong wiring on the target changes its action."""

from typing import Any, NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.policy import Policy


class SampleStep(NamedTuple):
    """Each is a batch of one, or None if the policy has no such input or output."""

    observation: Any
    controller_action: Any
    mask: Array | None
    action: Any
    next_state: Array | None


def sample_step(policy: Policy, float32: bool) -> SampleStep:
    column = _observation(policy)
    seen = policy.encoder.space.unflatten(column.astype(np.float32) if float32 else column)
    observation, controller_action = seen if policy.residual else (seen, None)
    mask = _mask(policy, observation) if policy.masked else None
    action = policy.start().act(observation, mask=mask, controller_action=controller_action)
    _, next_state = policy.correction.predict(seen, action_masks=mask)
    return SampleStep(observation, controller_action, mask, action, next_state)


def _mask(policy: Policy, observation: Any) -> Array:
    """It forbids what the policy would choose without it, so that a mask that is lost shows."""
    space, sizes = policy.action_space, policy.decoder.distribution.discrete_sizes
    action = space.columns(policy.predict(observation)[0])[0]
    chosen = (action - space.bounds[0])[~space.continuous, 0]
    return np.concatenate(
        [
            (np.arange(size) != index) | (size == 1)
            for size, index in zip(sizes, chosen, strict=True)
        ]
    )


def _observation(policy: Policy) -> Array:
    """One whose action lies inside its bounds if any does, since a clipped action hides errors.

    It is flat, and a residual policy's has the controller's action after it. The first candidate
    differs in each number, so that swapped numbers change the action.
    """
    space, count = policy.encoder.space, policy.encoder.num_continuous
    mean, scale = policy.normaliser.mean[:count], policy.normaliser.scale[:count]
    deviations = np.divide(1, scale, out=np.zeros(scale.shape), where=scale != 0)
    inputs = np.column_stack([np.sin(np.arange(1, count + 1)), policy.probes[:count]])
    columns = space.bounds[1].repeat(inputs.shape[1], axis=1)
    columns[space.continuous] = mean + inputs * deviations
    columns = columns.clip(*space.bounds)
    _, actions = policy.flat_step(policy.member, policy.step.start(inputs.shape[1]), columns, None)
    low, high = policy.action_space.bounds
    inside = ((low < actions) & (actions < high))[policy.action_space.continuous]
    return columns[:, [inside.sum(axis=0).argmax()]]
