"""Changes that need no access to a simulator's insides, so they apply to any environment.

A fault names sensors and actuators by their position in the flat observation or action.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.spaces import Space
from polyspan.settings import Bounds, Checked, Registry, Weight

Positions = tuple[Annotated[int, Bounds(0)], ...] | None  # None stands for all


@dataclass(frozen=True)
class Fault(Checked):
    """Each method maps columns to columns and, unless overridden, changes nothing."""

    noisy: ClassVar[bool] = False  # whether `sense` needs its noise

    def observation_space(self, space: Space) -> Space:
        """The space of what `sense` returns."""
        return space

    def check_actions(self, space: Space) -> None:
        """Refuse an action space that the fault cannot act on."""

    def sense(self, observations: Array, noise: Array) -> Array:
        """What the policy sees. `noise` is standard normal, in the shape of the result."""
        return observations

    def drive(self, actions: Array) -> Array:
        """What the actuators do."""
        return actions

    @property
    def lag(self) -> int:
        """The steps that an action takes to arrive."""
        return 0


@dataclass(frozen=True)
class SensorFault(Fault):
    def observation_space(self, space: Space) -> Space:
        _check(self, self.sensors, space, "sensor")  # type: ignore[attr-defined]
        return space


@dataclass(frozen=True)
class DeadSensors(SensorFault):
    """The sensors read zero."""

    sensors: Positions = None

    def sense(self, observations: Array, noise: Array) -> Array:
        return observations * ~_rows(self.sensors, observations)


@dataclass(frozen=True)
class NoisySensors(SensorFault):
    """Normal noise of standard deviation `std`, in the sensors' units, is added at each step."""

    noisy = True
    std: Weight
    sensors: Positions = None

    def sense(self, observations: Array, noise: Array) -> Array:
        return observations + self.std * noise * _rows(self.sensors, observations)


@dataclass(frozen=True)
class BiasedSensors(SensorFault):
    """The sensors read `offset` too much."""

    offset: float
    sensors: Positions = None

    def sense(self, observations: Array, noise: Array) -> Array:
        return observations + self.offset * _rows(self.sensors, observations)


@dataclass(frozen=True)
class WeakActuators(Fault):
    """The actuators deliver `gain` times what is asked, within their bounds."""

    gain: Weight
    actuators: Positions = None

    def check_actions(self, space: Space) -> None:
        _check(self, self.actuators, space, "actuator")

    def drive(self, actions: Array) -> Array:
        return actions * (1 + (self.gain - 1) * _rows(self.actuators, actions))


@dataclass(frozen=True)
class DeadActuators(Fault):
    """The actuators deliver zero, or the nearest value within their bounds."""

    actuators: Positions = None

    def check_actions(self, space: Space) -> None:
        _check(self, self.actuators, space, "actuator")

    def drive(self, actions: Array) -> Array:
        return actions * ~_rows(self.actuators, actions)


@dataclass(frozen=True)
class DelayedActuators(Fault):
    """Actions arrive `steps` late. Until the first arrives, every actuator is at zero."""

    steps: Annotated[int, Bounds(0, 1000)] = 1

    @property
    def lag(self) -> int:
        return self.steps


@dataclass(frozen=True)
class Distractors(Fault):
    """`count` added features that are fixed random mixes of the state, or, once `broken`, noise.

    Train with them working and test with them broken.
    """

    noisy = True
    count: Annotated[int, Bounds(1, 10_000)] = 4
    broken: bool = False
    std: Weight = 1.0  # of the noise that replaces them

    def observation_space(self, space: Space) -> Space:
        if space.kind != "Box" or len(space.shape) != 1:
            raise InputError(f"distractors need a one-dimensional Box observation, not {space}")
        wide = (np.inf,) * self.count
        low, high = (*space.low, *np.negative(wide)), (*space.high, *wide)
        return Space.box(low, high, np.result_type(space.dtype, np.float32))

    def sense(self, observations: Array, noise: Array) -> Array:
        width = len(observations)
        if self.broken:
            return np.concatenate([observations, self.std * noise[width:]])
        return np.concatenate([observations, _projection(self.count, width) @ observations])


def _projection(count: int, width: int) -> Array:
    # Sines of whole numbers are as good as random here, and no library version can change them.
    return np.sin(np.arange(1, count * width + 1) ** 2).reshape(count, width) * (2 / width) ** 0.5


def _rows(positions: tuple[int, ...] | None, columns: Array) -> Array:
    rows = np.zeros((len(columns), 1), bool)
    rows[slice(None) if positions is None else list(positions)] = True
    return rows


def _check(fault: Fault, positions: tuple[int, ...] | None, space: Space, what: str) -> None:
    for position in range(space.width) if positions is None else positions:
        if position >= space.width:
            raise InputError(f"there is no {what} {position}; valid: 0 to {space.width - 1}")
        if not space.continuous[position]:
            name = FAULTS.name(fault)
            raise InputError(f"{name} needs Box values, but {what} {position} of {space} is not")


FAULTS: Registry[Fault] = Registry(
    "fault",
    Fault,
    {
        "dead-sensors": DeadSensors,
        "noisy-sensors": NoisySensors,
        "biased-sensors": BiasedSensors,
        "weak-actuators": WeakActuators,
        "dead-actuators": DeadActuators,
        "delayed-actuators": DelayedActuators,
        "distractors": Distractors,
    },
)
