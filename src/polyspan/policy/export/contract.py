"""What a program that runs an exported policy has to know about it."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.domains import DOMAINS, Domain
from polyspan.policy.export.sample import sample_step
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import LEAVES, Space
from polyspan.redaction import scrubbed

FORMAT = 1
POINT, MASK, STATE, NEXT_STATE = "point", "mask", "state", "next_state"
CONTROLLER = "controller_action"
MASK_MEANING = "for each option of each discrete action in turn, 1 if it is allowed and else 0"


@dataclass(frozen=True, eq=False, repr=False)
class Contract:
    """Each part of an observation or an action is a tensor whose first axis is the batch."""

    observations: Mapping[str, Space]
    actions: Mapping[str, Space]
    controller_actions: Mapping[str, Space]  # the further inputs of a residual policy
    residual_bound: Array | None  # the largest correction of each number of the action
    subspace: bool  # whether the point is an input too
    batch: int | None  # its size, if that is fixed
    float32: bool  # whether every tensor is float32, whatever its space
    history_length: int
    memory_size: int  # of the GRU, or 0
    state_size: int  # how many numbers one environment's history and memory have together
    mask_size: int  # how many options the discrete actions have, or 0 if there is no mask
    domain: Domain
    point: Array
    env: str
    wrappers: tuple[str, ...]  # of the training environment, innermost first
    sample_inputs: Mapping[str, Array]
    sample_outputs: Mapping[str, Array]  # what the policy answers
    trial: int | None  # its number, if a search handed the policy out

    @classmethod
    def of(cls, policy: Policy, subspace: bool, batch: int | None, float32: bool) -> "Contract":
        inputs, outputs = _sample(policy, batch or 1, float32)
        inputs |= {POINT: policy.point.astype(np.float32)} if subspace else {}
        env = scrubbed(policy.origin).get("env", {})
        trial = policy.origin.get("trial")
        return cls(
            observations=_named(policy.observation_space, "observation"),
            actions=_named(policy.action_space, "action"),
            controller_actions=_named(policy.action_space, CONTROLLER) if policy.residual else {},
            residual_bound=policy.residual.bound[:, 0] if policy.residual else None,
            subspace=subspace,
            batch=batch,
            float32=float32,
            history_length=policy.history_length,
            memory_size=policy.step.memory,
            state_size=policy.step.carry_size,
            mask_size=policy.masked * sum(policy.decoder.distribution.discrete_sizes),
            domain=policy.domain,
            point=policy.point,
            env=env.get("name", "an unknown environment"),
            wrappers=tuple(env.get("wrappers", ())),
            sample_inputs=inputs,
            sample_outputs=outputs,
            trial=trial if type(trial) is int else None,
        )

    def dtype(self, leaf: Space) -> str:
        return "float32" if self.float32 else leaf.dtype

    @property
    def inputs(self) -> dict[str, Space]:
        """The parts of all that the network observes."""
        return {**self.observations, **self.controller_actions}

    @property
    def mask_dtype(self) -> str:
        return "float32" if self.float32 else "bool"

    @property
    def state_meaning(self) -> str:
        history = [f"a history of length {self.history_length}"] * bool(self.history_length)
        memory = [f"a GRU's memory of {self.memory_size} numbers"] * bool(self.memory_size)
        return ", then ".join(history + memory)

    def shape(self, *axes: int) -> list[int | str]:
        return [self.batch or "batch", *axes]

    def to_json(self) -> dict[str, Any]:
        def ports(leaves: Mapping[str, Space], state: str) -> dict[str, Any]:
            tensors = {
                name: leaf.to_json() | {"shape": self.shape(*leaf.shape), "dtype": self.dtype(leaf)}
                for name, leaf in leaves.items()
            }
            if self.state_size:
                tensors[state] = {"shape": self.shape(self.state_size), "dtype": "float32"}
            return tensors

        bound = self.residual_bound
        mask = {"shape": self.shape(self.mask_size), "dtype": self.mask_dtype}
        point = {POINT: {"shape": [self.domain.size], "dtype": "float32"}} if self.subspace else {}
        return {
            "format": FORMAT,
            "inputs": ports(self.inputs, STATE) | ({MASK: mask} if self.mask_size else {}) | point,
            "outputs": ports(self.actions, NEXT_STATE),
            "history_length": self.history_length,
            "memory_size": self.memory_size,
            "residual_bound": None if bound is None else bound.tolist(),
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

    def lines(self) -> list[str]:
        """The contract for people."""
        fixed = "" if self.subspace else f", the point {_shown(self.point.round(4))}"
        lines = self._interface()
        if self.residual_bound is not None:
            lines.append(
                f"The action is {CONTROLLER}, clipped to the action's bounds, plus a correction "
                f"of at most {_shown(self.residual_bound)} either way"
            )
        return [
            *lines,
            f"Trained on {self.env}",
            f"Inside: the normaliser, the action bounds{fixed}",
            f"Training wrappers that are not inside: {', '.join(self.wrappers) or 'none'}",
            "Sample inputs",
            *self._sample_lines(self.sample_inputs),
            "Sample outputs",
            *self._sample_lines(self.sample_outputs),
        ]

    def _sample_lines(self, sample: Mapping[str, Array]) -> list[str]:
        return [f"  {name} = {_shown(value)}" for name, value in sample.items()]

    def _interface(self) -> list[str]:
        def port(name: str, dtype: str, axes: tuple[int, ...], meaning: object) -> str:
            return f"  {name}: {dtype}[{', '.join(map(str, self.shape(*axes)))}], {meaning}"

        inputs, outputs = (
            [port(name, self.dtype(leaf), leaf.shape, leaf) for name, leaf in leaves.items()]
            for leaves in (self.inputs, self.actions)
        )
        if self.state_size:
            meaning = f"zeros when an episode starts, and then the last step's {NEXT_STATE}"
            inputs.append(port(STATE, "float32", (self.state_size,), meaning))
            outputs.append(port(NEXT_STATE, "float32", (self.state_size,), self.state_meaning))
        if self.mask_size:
            inputs.append(port(MASK, self.mask_dtype, (self.mask_size,), MASK_MEANING))
        if self.subspace:
            meaning = f"in {self.domain}, for the whole batch"
            inputs.append(f"  {POINT}: float32[{self.domain.size}], {meaning}")
        return ["Inputs", *inputs, "Outputs (the likeliest action)", *outputs]

    def __repr__(self) -> str:
        return "\n".join(self.lines())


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


def _sample(policy: Policy, rows: int, float32: bool) -> tuple[dict[str, Array], dict[str, Array]]:
    """The inputs and the outputs of an episode's first step, each repeated in so many rows."""

    def tensors(space: Space, value: Any, name: str) -> dict[str, Array]:
        leaves = Space.container("Dict", _named(space, name))
        parts = leaves.unflatten(space.columns(value)[0].repeat(rows, axis=1))
        return {key: part.astype(np.float32) if float32 else part for key, part in parts.items()}

    step = sample_step(policy, float32)
    inputs = tensors(policy.observation_space, step.observation, "observation")
    outputs = tensors(policy.action_space, step.action, "action")
    if policy.residual:
        inputs |= tensors(policy.action_space, step.controller_action, CONTROLLER)
    if step.next_state is not None:
        outputs[NEXT_STATE] = step.next_state.repeat(rows, axis=0)
        inputs[STATE] = np.zeros_like(outputs[NEXT_STATE])
    if step.mask is not None:
        inputs[MASK] = np.tile(step.mask.astype(np.float32 if float32 else bool), (rows, 1))
    return inputs, outputs


def _shown(array: Array) -> str:
    text = np.array2string(array, sys.maxsize, separator=",", threshold=200, formatter={"all": str})
    return " ".join(text.replace(",", ", ").split())
