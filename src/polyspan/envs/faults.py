"""Changes that need no access to a simulator's insides, so they apply to any environment.

A fault names sensors and actuators by their position in the flat observation or action.
"""

import functools
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.fault import Fault as Fault
from polyspan.envs.fault import PerPosition
from polyspan.envs.ranges import Range
from polyspan.errors import InputError
from polyspan.policy.spaces import Space
from polyspan.settings import Bounds, Registry

Positions = tuple[Annotated[int, Bounds(0)], ...] | None  # None stands for all


@dataclass(frozen=True)
class SensorFault(Fault):
    def observation_space(self, space: Space) -> Space:
        _check(self, "sensor", space)
        return space


@dataclass(frozen=True)
class DeadSensors(SensorFault):
    """The sensors read zero.

    Attributes:
        sensors: Their positions in the flat observation. None means all.
    """

    sensors: Positions = None

    def sense(self, observations: Array, noise: Array) -> Array:
        return observations * _by_row(0.0, self.sensors, len(observations), others=1.0)


@dataclass(frozen=True)
class NoisySensors(SensorFault):
    """Normal noise is added to the sensors at each step.

    Attributes:
        std: Its standard deviation, in the sensors' units. One number, or a list with one for each
            position.
        sensors: Their positions in the flat observation. None means all.
    """

    noisy = True
    range_names, harmless = {"std": "noise"}, {"std": 0}
    std: Annotated[PerPosition, Bounds(0)]
    sensors: Positions = None

    def sense(self, observations: Array, noise: Array) -> Array:
        return observations + noise * _by_row(self.std, self.sensors, len(observations))


@dataclass(frozen=True)
class BiasedSensors(SensorFault):
    """The sensors have a constant error.

    Attributes:
        offset: What is added to each reading. One number, or a list with one for each position.
        sensors: Their positions in the flat observation. None means all.
    """

    range_names, harmless = {"offset": "bias"}, {"offset": 0}
    offset: PerPosition
    sensors: Positions = None

    def sense(self, observations: Array, noise: Array) -> Array:
        return observations + _by_row(self.offset, self.sensors, len(observations))


@dataclass(frozen=True)
class DroppedSensors(SensorFault):
    """The sensors lose readings at random, and then read zero.

    Attributes:
        probability: That a reading is lost. One number, or a list with one for each position.
        sensors: Their positions in the flat observation. None means all.
    """

    noisy = True
    range_names, harmless = {"probability": "dropout"}, {"probability": 0}
    probability: Annotated[PerPosition, Bounds(0, 1)]
    sensors: Positions = None

    def sense(self, observations: Array, noise: Array) -> Array:
        # The fractional part of a standard normal number is uniform to within 1e-8.
        uniform = noise - noise.__array_namespace__().floor(noise)
        kept = 1 - _by_row(self.probability, self.sensors, len(observations))
        return observations * (uniform <= kept)


@dataclass(frozen=True)
class WeakActuators(Fault):
    """The actuators deliver a multiple of what is asked, within their bounds.

    Attributes:
        gain: That multiple. A negative one is a reversed motor. One number, or a list with one for
            each position.
        actuators: Their positions in the flat action. None means all.
    """

    range_names, harmless = {"gain": "gain"}, {"gain": 1}
    gain: PerPosition
    actuators: Positions = None

    def check_actions(self, space: Space) -> None:
        _check(self, "actuator", space)

    def drive(self, actions: Array) -> Array:
        return actions * _by_row(self.gain, self.actuators, len(actions), others=1.0)


@dataclass(frozen=True)
class BentActuators(Fault):
    """The actuators respond with another slope on one side of a knot.

    Several of these make any piecewise-linear response, such as a dead band or a saturation.

    Attributes:
        slope: The share of the command beyond the knot that is delivered.
        knot: The command at which the response bends.
        below: Change the slope below the knot, and not above it.
        actuators: Their positions in the flat action. None means all.
    """

    range_names, harmless = {"slope": "slope"}, {"slope": 1}
    slope: Annotated[PerPosition, Bounds(0)]
    knot: PerPosition = 0.0
    below: bool = False
    actuators: Positions = None

    def check_actions(self, space: Space) -> None:
        _check(self, "actuator", space)

    def drive(self, actions: Array) -> Array:
        excess = actions - _by_row(self.knot, self.actuators, len(actions))
        slope = _by_row(self.slope, self.actuators, len(actions), others=1.0)
        return actions + (slope - 1) * excess * (excess < 0 if self.below else excess > 0)


@dataclass(frozen=True)
class DeadActuators(Fault):
    """The actuators deliver zero, or the nearest value within their bounds.

    Attributes:
        actuators: Their positions in the flat action. None means all.
    """

    actuators: Positions = None

    def check_actions(self, space: Space) -> None:
        _check(self, "actuator", space)

    def drive(self, actions: Array) -> Array:
        return actions * _by_row(0.0, self.actuators, len(actions), others=1.0)


@dataclass(frozen=True)
class DelayedActuators(Fault):
    """Actions arrive late. Until the first arrives, every actuator is at zero.

    Attributes:
        steps: How late.
    """

    range_names, harmless = {"steps": "delay"}, {"steps": 0}
    steps: Annotated[int | Range, Bounds(0, 1000)] = 1

    @property
    def lag(self) -> Any:
        return self.steps


@dataclass(frozen=True)
class Distractors(Fault):
    """Added features that are fixed random mixes of the observation, until they break.

    Train with them working, and test with them broken.

    Attributes:
        count: How many features are added.
        broken: Replace them with noise.
        std: The standard deviation of that noise.
    """

    noisy = True
    range_names = {"std": "distractor_noise"}
    count: Annotated[int, Bounds(1, 10_000)] = 4
    broken: bool = False
    std: Annotated[float | Range, Bounds(0)] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if "count" in self.ranges:
            raise InputError("count cannot be a range, since it sets the size of the observation")

    def observation_space(self, space: Space) -> Space:
        if space.kind != "Box" or len(space.shape) != 1:
            raise InputError(f"distractors need a one-dimensional Box observation, not {space}")
        wide = (np.inf,) * self.count
        low, high = (*space.low, *np.negative(wide)), (*space.high, *wide)
        return Space.box(low, high, np.result_type(space.dtype, np.float32))

    def sense(self, observations: Array, noise: Array) -> Array:
        xp, width = observations.__array_namespace__(), len(observations)
        if self.broken:
            added = noise[width:] * _by_row(self.std, None, self.count)
        else:
            added = _projection(self.count, width) @ observations
        return xp.concatenate([observations, added])


@functools.lru_cache(8)
def _projection(count: int, width: int) -> Array:
    # Sines of whole numbers are as good as random here, and no library version can change them.
    return np.sin(np.arange(1, count * width + 1) ** 2).reshape(count, width) * (2 / width) ** 0.5


def _by_row(value: Any, positions: Positions, width: int, others: float = 0.0) -> Array:
    """A setting that broadcasts over (width, num_envs), with `others` outside `positions`."""
    if isinstance(value, (int, float, tuple)):
        for_all = positions is None and not isinstance(value, tuple)
        return value if for_all else _column(value, positions, width, others)
    if value.ndim < 2:
        value = value.reshape(1, -1)
    if positions is None:
        return value
    xp, chosen = value.__array_namespace__(), _column(1.0, positions, width, 0.0) > 0
    if len(value) > 1:
        value = value[_column(tuple(range(len(value))), positions, width, 0.0)[:, 0].astype(int)]
    return xp.where(chosen, value, others)


@functools.lru_cache(256)
def _column(value: Any, positions: Positions, width: int, others: float) -> Array:
    column = np.full((width, 1), others)
    column[slice(None) if positions is None else list(positions), 0] = value
    return column


def _check(fault: Fault, what: str, space: Space) -> None:
    """Refuse a fault whose positions or settings do not fit `space`."""
    name, positions = FAULTS.name(fault), getattr(fault, f"{what}s")
    positions = range(space.width) if positions is None else positions
    for position in positions:
        if position >= space.width:
            raise InputError(f"there is no {what} {position}; valid: 0 to {space.width - 1}")
        if not space.continuous[position]:
            raise InputError(f"{name} needs Box values, but {what} {position} of {space} is not")
    for setting in fault.range_names:
        if isinstance(value := getattr(fault, setting), tuple) and len(value) != len(positions):
            raise InputError(
                f"{name} has {len(value)} numbers in {setting} for {len(positions)} {what}s; give "
                f"one number, one for each {what}, or a range such as Range(0, 1)"
            )


FAULTS: Registry[Fault] = Registry(
    "fault",
    Fault,
    {
        "dead-sensors": DeadSensors,
        "noisy-sensors": NoisySensors,
        "biased-sensors": BiasedSensors,
        "dropped-sensors": DroppedSensors,
        "weak-actuators": WeakActuators,
        "bent-actuators": BentActuators,
        "dead-actuators": DeadActuators,
        "delayed-actuators": DelayedActuators,
        "distractors": Distractors,
    },
)
