"""The one check of a policy against an environment: its spaces and its wrappers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.vec_env import Statistics, Step, VecEnv, check_spaces
from polyspan.envs.wrapper import VecEnvWrapper
from polyspan.envs.wrapper_names import changing_by_name
from polyspan.errors import InputError
from polyspan.policy.agent import Agent
from polyspan.policy.coding import discrete_sizes
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import Space


def check_compatible(policy: Policy | Agent, envs: VecEnv) -> VecEnv:
    """Refuse environments that would give `policy` other inputs than it was trained on.

    Use the result in place of `envs`: it lists the parts of a `Dict` in the policy's order. Until
    `envs` is closed, each `NormalizeObservation` keeps the statistics that it had in training.
    """
    if isinstance(policy, Agent):
        policy.check_spaces(envs.observation_space, envs.action_space)
        if policy.policy is None:
            _check_wrappers({"env": {"wrappers": policy.wrappers}}, None, envs)
            return envs
        policy = policy.policy
    check_spaces(policy, envs, any_order=True)
    _check_wrappers(policy.origin, policy.observation_space, envs)
    pairs = (
        (policy.observation_space, envs.observation_space),
        (policy.action_space, envs.action_space),
    )
    in_order = all(ours.matches(theirs, bounds=False) for ours, theirs in pairs)
    return envs if in_order else ReorderedVecEnv(envs, policy)


def wrapper_effects(envs: VecEnv) -> dict[str, Any]:
    """What a policy's origin keeps under "wrapper_effects", once it has trained on `envs`."""
    statistics = [_pooled(each) for each in zip(*envs.running_statistics(), strict=True)]
    return {"changing": envs.changing_wrappers(), "statistics": statistics}


class ReorderedVecEnv(VecEnvWrapper):
    """Its flat values list the parts of each `Dict` in the order of a policy's spaces."""

    def __init__(self, inner: VecEnv, policy: Policy) -> None:
        super().__init__(inner)
        self.observation_space = inner.observation_space.ordered_like(policy.observation_space)
        self.action_space = inner.action_space.ordered_like(policy.action_space)
        self.observation_rows = inner.observation_space.rows_for(self.observation_space)
        self.action_rows = self.action_space.rows_for(inner.action_space)
        # Each row of a mask is an option of one discrete action, and moves with that action.
        discrete = self.action_rows[~inner.action_space.continuous]
        owners = discrete.repeat(discrete_sizes(inner.action_space).astype(int))
        self.mask_rows = owners.argsort(stable=True)

    def reset(self, indices: Array, seeds: Sequence[int] | None = None) -> Array:
        return super().reset(indices, seeds)[self.observation_rows]

    def step(self, actions: Array, active: Array) -> Step:
        step = super().step(actions[self.action_rows], active)
        return step._replace(observations=step.observations[self.observation_rows])

    def masks(self) -> Array | None:
        return None if (masks := super().masks()) is None else masks[self.mask_rows]


def _check_wrappers(origin: Mapping[str, Any], space: Space | None, envs: VecEnv) -> None:
    trained = origin.get("env", {}).get("wrappers", ())
    # A policy of version 0.3.0 has only the names of its wrappers.
    effects = origin.get("wrapper_effects") or {"changing": changing_by_name(trained)}
    needed = Counter(
        each["name"]
        for each in effects["changing"]
        if not (space and _shows_in_bounds(each, space, envs))
    )
    if missing := needed - Counter(envs.wrappers):
        names = list(missing)
        raise InputError(
            f"the policy was trained behind {' and '.join(names)}, which changes observations or "
            "actions, and this environment lacks it. Pass a function that wraps it in the same "
            f'way. If it needs no such wrapper, give it metadata = {{"includes": {names}}}'
        )
    if statistics := effects.get("statistics"):
        envs.freeze_statistics(statistics)
    elif "NormalizeObservation" in trained and any(
        each["count"] < 1 for env in envs.running_statistics() for each in env
    ):
        raise InputError(
            "the policy was trained behind NormalizeObservation, but does not hold its statistics, "
            "and this environment's are new. Pass the environment object that it was trained on, "
            "or train again; polyspan normalises observations by itself"
        )


def _shows_in_bounds(wrapper: Mapping[str, Any], ours: Space, envs: VecEnv) -> bool:
    """Whether `envs` declares the very bounds that this wrapper gave the observations."""
    theirs = envs.observation_space.ordered_like(ours)
    return bool(wrapper["sets_bounds"] and np.isfinite(ours.bounds).all() and ours.matches(theirs))


def _pooled(instances: Sequence[Statistics]) -> Statistics:
    counts, means, variances = (
        np.array([each[key] for each in instances], float) for key in ("count", "mean", "var")
    )
    mean = np.average(means, axis=0, weights=counts)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=counts)
    return {"count": counts.sum().item(), "mean": mean.tolist(), "var": variance.tolist()}
