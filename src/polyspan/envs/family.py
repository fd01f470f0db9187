"""What defines a task with known physics: its factors, its named variants and its simulator."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from polyspan.arrays import Array
from polyspan.envs.faults import Fault
from polyspan.envs.vec_env import VecEnv


@dataclass(frozen=True)
class Variant:
    """A named change to a task: multipliers on its factors, and faults."""

    factors: Mapping[str, float] = field(default_factory=dict)
    faults: tuple[Fault, ...] = ()


def scaled(factor: str, *values: float) -> dict[str, Variant]:
    """Variants that change one factor, named like `gravity-x0.5`."""
    return {f"{factor.replace('_', '-')}-x{value:g}": Variant({factor: value}) for value in values}


class Family(ABC):
    """A stock task with all of its variants. Defining one imports no optional dependency."""

    id: str
    factors: Mapping[str, str]  # each factor's name, and what it multiplies
    variants: Mapping[str, Variant]
    may_be_zero: tuple[str, ...] = ()  # the other factors must be positive
    trials = 10  # K, the episodes that the benchmark allows for adapting
    sampled = False  # whether the benchmark samples its actions

    @abstractmethod
    def open(self, factors: Mapping[str, Array], variant: str | None, lanes: int) -> VecEnv:
        """Open a batch. `factors` has every factor, with the variant's own multiplied in.

        They are all numbers, or all arrays with a number for each lane.
        """
