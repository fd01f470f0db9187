"""What a program that runs an exported model has to know about it."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.domains import DOMAINS, Domain
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import LEAVES, Space

FORMAT = 1
POINT = "point"


@dataclass(frozen=True, eq=False, repr=False)
class Contract:
    """Each part of an observation or an action is a tensor whose first axis is the batch."""

    observations: Mapping[str, Space]
    actions: Mapping[str, Space]
    subspace: bool  # whether the point is an input too
    domain: Domain
    point: Array
    env: str
    wrappers: tuple[str, ...]  # of the training environment, innermost first
    sample_inputs: Mapping[str, Array]
    sample_outputs: Mapping[str, Array]  # what `act` answers
    trial: int | None  # its number, if a search handed the policy out

    @classmethod
    def of(cls, policy: Policy, subspace: bool) -> "Contract":
        observations = _named(policy.observation_space, "observation")
        actions = _named(policy.action_space, "action")
        observation = policy.observation_space.unflatten(_telling_observation(policy))
        inputs = _split(observations, policy.observation_space.columns(observation)[0])
        outputs = _split(actions, policy.action_space.columns(policy.act(observation))[0])
        inputs |= {POINT: policy.point.astype(np.float32)} if subspace else {}
        env = policy.origin.get("env", {})
        trained = env.get("name", "an unknown environment"), tuple(env.get("wrappers", ()))
        where = subspace, policy.domain, policy.point
        return cls(
            observations, actions, *where, *trained, inputs, outputs, policy.origin.get("trial")
        )

    def to_json(self) -> dict[str, Any]:
        def ports(leaves: Mapping[str, Space]) -> dict[str, Any]:
            return {
                name: leaf.to_json() | {"shape": ["batch", *leaf.shape]}
                for name, leaf in leaves.items()
            }

        point = {POINT: {"shape": [self.domain.size], "dtype": "float32"}} if self.subspace else {}
        return {
            "format": FORMAT,
            "inputs": ports(self.observations) | point,
            "outputs": ports(self.actions),
            "domain": DOMAINS.table(self.domain),
            "point": self.point.tolist(),
            "env": self.env,
            "wrappers": list(self.wrappers),
            "trial": self.trial,
            "sample": {
                "inputs": {name: value.tolist() for name, value in self.sample_inputs.items()},
                "outputs": {name: value.tolist() for name, value in self.sample_outputs.items()},
            },
        }

    def __repr__(self) -> str:
        def ports(leaves: Mapping[str, Space]) -> list[str]:
            return [
                f"  {name}: {leaf.dtype}[{', '.join(map(str, ('batch', *leaf.shape)))}], {leaf}"
                for name, leaf in leaves.items()
            ]

        def values(tensors: Mapping[str, Array]) -> list[str]:
            return [f"  {name} = {_shown(value)}" for name, value in tensors.items()]

        point = f"  {POINT}: float32[{self.domain.size}], in {self.domain}, for the whole batch"
        fixed = "" if self.subspace else f", the point {_shown(self.point.round(4))}"
        return "\n".join(
            [
                "Inputs",
                *ports(self.observations),
                *[point] * self.subspace,
                "Outputs (the likeliest action)",
                *ports(self.actions),
                f"Trained on {self.env}",
                f"Inside: the normaliser, the action bounds{fixed}",
                f"Training wrappers that are not inside: {', '.join(self.wrappers) or 'none'}",
                "Sample inputs",
                *values(self.sample_inputs),
                "Sample outputs",
                *values(self.sample_outputs),
            ]
        )


def _named(space: Space, name: str) -> dict[str, Space]:
    """The leaves in their order, under names like `observation.arm.0`."""
    if space.kind in LEAVES:
        return {name: space}
    leaves: dict[str, Space] = {}
    for key, part in zip(space.keys, space.parts, strict=True):
        for inner, leaf in _named(part, f"{name}.{key}").items():
            while inner in leaves:  # a key may itself hold a dot
                inner += "_"
            leaves[inner] = leaf
    return leaves


def _split(leaves: Mapping[str, Space], columns: Array) -> dict[str, Array]:
    return Space.container("Dict", leaves).unflatten(columns)


def _telling_observation(policy: Policy) -> Array:
    """One whose action lies inside its bounds if any does, since a saturated one hides errors.

    The first to be tried is unlike in each number, so that swapped ones show.
    """
    space, amounts = policy.observation_space, policy.encoder.num_continuous
    mean, scale = policy.normaliser.mean[:amounts], policy.normaliser.scale[:amounts]
    deviations = np.divide(1, scale, out=np.zeros(scale.shape), where=scale != 0)
    inputs = np.column_stack([np.sin(np.arange(1, amounts + 1)), policy.probes[:amounts]])
    columns = space.bounds[1].repeat(inputs.shape[1], axis=1)
    columns[space.continuous] = mean + inputs * deviations
    columns = columns.clip(*space.bounds)
    actions, (low, high) = (
        policy.flat_actions(policy.member, columns, None),
        policy.action_space.bounds,
    )
    inside = ((low < actions) & (actions < high))[policy.action_space.continuous]
    return columns[:, [inside.sum(axis=0).argmax()]]


def _shown(array: Array) -> str:
    text = np.array2string(array, sys.maxsize, separator=",", threshold=200, formatter={"all": str})
    return " ".join(text.replace(",", ", ").split())
