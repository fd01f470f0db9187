"""What defines a task with known physics: its parameters, its named variants and its simulator."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from polyspan.arrays import Array
from polyspan.envs.faults import Fault
from polyspan.envs.ranges import Range, checked_range, read_ranges
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError
from polyspan.settings import Bounds, checked

MAX_FACTOR = 1_000_000
FITTED_FACTOR = Range(0.05, 20)


@dataclass(frozen=True)
class Parameter:
    """A number of a family's physics that a task can change: a multiplier or an offset."""

    description: str
    stock: float = 1.0  # the value that changes nothing: 1 for a multiplier, 0 for an offset
    bounds: Bounds = Bounds(0, MAX_FACTOR, open_low=True)  # noqa: RUF009
    fitted: Range | None = FITTED_FACTOR  # where `calibrate` looks by default; None leaves it out

    def checked(self, name: str, value: Any) -> float | Range:
        """A number or a range within the bounds. A pair or a table of two ends is a range."""
        hint = Annotated[float, self.bounds]
        if isinstance(value, list | tuple):
            ends = [checked(f"each end of {name}", end, hint) for end in value]
            if len(ends) != 2 or ends[0] >= ends[1]:
                raise InputError(f"a range of {name} is a low end and a higher one, not {ends}")
            return Range(*ends)
        if isinstance(value := read_ranges(value), Range):
            return checked_range(name, value, hint)
        return float(checked(name, value, hint))

    def combined(self, one: Any, other: Any) -> Any:
        """Two changes as one: multipliers multiply, and offsets add up.

        Each is a number or a range, or else neither is a range and they may be arrays.
        """
        if not (isinstance(one, Range) or isinstance(other, Range)):
            return one * other if self.stock else one + other
        if self.stock in (one, other):
            return other if one == self.stock else one
        ends = [self.combined(a, b) for a in _ends(one) for b in _ends(other)]
        return Range(min(ends), max(ends)) if min(ends) < max(ends) else ends[0]


def _ends(value: float | Range) -> tuple[float, ...]:
    return (value.low, value.high) if isinstance(value, Range) else (value,)


@dataclass(frozen=True)
class Variant:
    """A named change to a task, for the `variants` of `Equations` or a `Robot`.

    Attributes:
        factors: Multipliers on the task's physics, by name.
        faults: Faults of its sensors and actuators.
    """

    factors: Mapping[str, float] = field(default_factory=dict)
    faults: tuple[Fault, ...] = ()


def scaled(factor: str, *values: float) -> dict[str, Variant]:
    """Variants that change one factor, named like `gravity-x0.5`."""
    return {f"{factor.replace('_', '-')}-x{value:g}": Variant({factor: value}) for value in values}


class Replay(NamedTuple):
    """What S systems did in N segments of T steps each. NaN marks an unstable simulation."""

    observations: Array  # (S, T, width, N), after each step
    rewards: Array  # (S, T, N)
    states: Array  # (S, state_size, N), after the last step


class Family(ABC):
    """A stock task with all of its variants. Defining one imports no optional dependency."""

    id: str
    factors: Mapping[str, str]  # each factor's name, and what it multiplies
    variants: Mapping[str, Variant]
    may_be_zero: tuple[str, ...] = ()  # the other factors must be positive
    trials = 10  # K, the episodes that the benchmark allows for adapting
    sampled = False  # whether the benchmark samples its actions

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """Everything that a task of this family can change. By default, its factors."""
        return {
            name: Parameter(text, bounds=Bounds(0, MAX_FACTOR, name not in self.may_be_zero))
            for name, text in self.factors.items()
        }

    @abstractmethod
    def open(self, factors: Mapping[str, Array], variant: str | None, num_envs: int) -> VecEnv:
        """Open a vector env. `factors` has every parameter, with the variant's changes included.

        They are all numbers, or all arrays (num_envs,).
        """

    @property
    def state_size(self) -> int:
        """The numbers in a state. It is 0 if no state can be set, so that `replay` cannot work."""
        return 0

    def state_of(self, observations: Array) -> Array | None:
        """The states (state_size, n) that give `observations` (width, n), or None if unknown."""
        return None

    def observe_states(self, states: Array) -> Array:
        """The observations (width, n) of `states` (state_size, n)."""
        raise NotImplementedError(f"the state of {self.id} cannot be set")

    def replay(self, systems: Mapping[str, Array], states: Array, actions: Array) -> Replay:
        """Run N segments of T steps on each of S systems, with no faults and no episode ends.

        Args:
            systems: Values (S,) of some parameters. The others have their stock values.
            states: Where the segments start: (state_size, N) or (S, state_size, N).
            actions: (T, action width, N) or (S, T, action width, N). T may be 0.
        """
        raise NotImplementedError(f"the state of {self.id} cannot be set")
