"""A policy as one C99 header, which needs only math.h."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from polyspan import __version__
from polyspan.arrays import Array
from polyspan.policy.export.c_function import Function
from polyspan.policy.export.c_syntax import block, comment, identifier, loop, numbers, table
from polyspan.policy.export.contract import (
    CONTROLLER,
    FORMAT,
    MASK,
    MASK_MEANING,
    NEXT_STATE,
    POINT,
    STATE,
    Contract,
)
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import Space

FLOAT_BYTES = 4
# Allowances for what only the compiler knows. The slow tests hold them against a Cortex-M4 build.
CODE_BYTES_PER_LINE = 24
FRAME_BYTES = 256
TRIAL = re.compile(rb"^#define \w+_TRIAL (\d{1,18})\r?$", re.MULTILINE)


@dataclass(frozen=True, eq=False, repr=False)
class HeaderContract(Contract):
    """The parts of an observation lie one after another in one array, as do an action's."""

    prefix: str  # of every name in the header
    flash_bytes: int
    stack_bytes: int

    @property
    def function(self) -> str:
        state = [f"{self.prefix}_state *state"] if self.state_size else []
        point = ["const float *point"] if self.subspace else []
        controller = [f"const float *{CONTROLLER}"] if self.controller_actions else []
        mask = ["const unsigned char *mask"] if self.mask_size else []
        inputs = ["const float *observation", *controller, *mask, *point]
        parameters = ", ".join([*state, *inputs, "float *action"])
        return f"void {self.prefix}_act({parameters})"

    @property
    def ram_bytes(self) -> int:
        return self.stack_bytes + FLOAT_BYTES * self.state_size

    def to_json(self) -> dict[str, Any]:
        memory = {"flash_bytes": self.flash_bytes, "ram_bytes": self.ram_bytes}
        return super().to_json() | {"function": self.function} | memory

    def _sample_lines(self, sample: Mapping[str, Array]) -> list[str]:
        """In C the state is a struct that the caller never reads, and there is no batch axis."""
        shown = {
            name: value if name == POINT else value[0]
            for name, value in sample.items()
            if name not in (STATE, NEXT_STATE)
        }
        lines = super()._sample_lines(shown)
        return lines + [f"  state: as {self.prefix}_reset leaves it"] * (STATE in sample)

    def _interface(self) -> list[str]:
        lines = [self.function, "Inputs", *_layout("observation", self.observations)]
        lines += _layout(CONTROLLER, self.controller_actions)
        if self.mask_size:
            lines += [f"  {MASK}[{self.mask_size}]: {MASK_MEANING}"]
        if self.subspace:
            lines += [f"  point[{self.domain.size}]: in {self.domain}"]
        if self.state_size:
            lines += [
                f"  state: {self.state_meaning}, which each call updates. "
                f"Call {self.prefix}_reset(state) before each episode"
            ]
        state = f", and {FLOAT_BYTES * self.state_size:,} for each state" * bool(self.state_size)
        return [
            *lines,
            "Outputs (the likeliest action)",
            *_layout("action", self.actions),
            "A NaN, an infinity or an unknown discrete value in the inputs gives an action of NaNs"
            + ", as does a mask that allows no option" * bool(self.mask_size),
            f"Flash: up to {self.flash_bytes:,} bytes",
            f"RAM: up to {self.stack_bytes:,} bytes of stack{state}",
        ]


def build(policy: Policy, name: str, subspace: bool) -> tuple[str, HeaderContract]:
    """The header's text and its contract. `name` starts every name in it."""
    prefix = identifier(name)
    function = Function(policy, prefix, subspace)
    code = "\n".join(function.statements)
    contract = HeaderContract(
        **vars(Contract.of(policy, subspace, batch=1, float32=True)),
        prefix=prefix,
        flash_bytes=FLOAT_BYTES * sum(values.size for values in function.storage.tables.values())
        + CODE_BYTES_PER_LINE * code.count("\n"),
        stack_bytes=FLOAT_BYTES * sum(function.storage.arrays.values()) + FRAME_BYTES,
    )
    definitions = "\n\n".join(
        [
            "#include <math.h>",
            _macros(policy, contract),
            *(_state(contract) if contract.state_size else ()),
            *(table(name, values) for name, values in function.storage.tables.items()),
            block(f"static inline {contract.function}", code),
        ]
    )
    # With the content in the guard, another policy of the same name is a compile error. It would
    # otherwise be skipped in silence.
    guard = f"POLYSPAN_{hashlib.sha256(definitions.encode()).hexdigest()[:16].upper()}_H"
    title = f"A policy exported by polyspan {__version__}, in header format {FORMAT}."
    about = comment([title, "", *contract.lines()])
    return f"{about}\n#ifndef {guard}\n#define {guard}\n\n{definitions}\n\n#endif\n", contract


def stored_trial(path: Path) -> int | None:
    text = path.read_bytes()
    found = TRIAL.search(text) if b"#ifndef POLYSPAN_" in text else None
    return int(found[1]) if found else None


def _macros(policy: Policy, contract: HeaderContract) -> str:
    def initialiser(leaves: Mapping[str, Space]) -> str:
        return f"{{{numbers(np.concatenate([sample[name].ravel() for name in leaves]))}}}"

    sample = {**contract.sample_inputs, **contract.sample_outputs}
    values: dict[str, object] = {
        "OBSERVATION_SIZE": policy.observation_space.width,
        "ACTION_SIZE": policy.action_space.width,
        "FLASH_BYTES": contract.flash_bytes,
        "RAM_BYTES": contract.ram_bytes,
        "SAMPLE_OBSERVATION": initialiser(contract.observations),
        "SAMPLE_ACTION": initialiser(contract.actions),
    }
    if contract.controller_actions:
        values |= {"SAMPLE_CONTROLLER_ACTION": initialiser(contract.controller_actions)}
    if contract.mask_size:
        flags = ", ".join(str(int(flag)) for flag in sample[MASK].ravel())
        values |= {"MASK_SIZE": contract.mask_size, "SAMPLE_MASK": f"{{{flags}}}"}
    if contract.subspace:
        values |= {"POINT_SIZE": policy.domain.size, "POINT": f"{{{numbers(policy.point)}}}"}
    if contract.trial is not None:
        values |= {"TRIAL": contract.trial}
    prefix = contract.prefix.upper()
    return "\n".join(f"#define {prefix}_{name} {value}" for name, value in values.items())


def _state(contract: HeaderContract) -> list[str]:
    prefix, memory = contract.prefix, contract.memory_size
    sizes = {"history": contract.state_size - memory, "memory": memory}
    fields = [f"float {name}[{size}];" for name, size in sizes.items() if size]
    clear = [
        loop("i", 0, size, f"state->{name}[i] = 0.0f;") for name, size in sizes.items() if size
    ]
    return [
        f"{block('typedef struct', *fields)} {prefix}_state;",
        block(f"static inline void {prefix}_reset({prefix}_state *state)", *clear),
    ]


def _layout(array: str, leaves: Mapping[str, Space]) -> list[str]:
    """Where each part lies in the array."""
    lines, first = [], 0
    for name, leaf in leaves.items():
        if leaf.width:
            place = f"{first}..{first + leaf.width - 1}" if leaf.width > 1 else first
            lines.append(f"  {array}[{place}]: {'' if name == array else f'{name}, '}{leaf}")
        first += leaf.width
    return lines
