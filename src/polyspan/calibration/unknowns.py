"""The parameters to fit, their coordinates, and the system that each point stands for."""

import inspect
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.catalogue import resolved
from polyspan.envs.faults import (
    BentActuators,
    BiasedSensors,
    DelayedActuators,
    DroppedSensors,
    Fault,
    NoisySensors,
    SensorFault,
    WeakActuators,
)
from polyspan.envs.ranges import Range
from polyspan.envs.tasks import Task
from polyspan.policy.spaces import Space

DELAYS = Range(0, 5, whole=True)
GAINS = Range(-20, 20)
SLOPES = Range(0, 5)
KNOTS = (0.0, -0.2, 0.2, -0.6, 0.6)  # of the actuators' response, from -1 to 1 over their range
LARGEST_BIAS = 20  # in spreads of the signal


@dataclass(frozen=True)
class Unknown:
    """Its coordinate is 0 at `origin`, and is a logarithm if its range is above zero."""

    name: str
    range: Range
    stock: float  # the value before the fit
    unit: float = 1.0  # the change that moves a coordinate by 1, unless that is a logarithm
    fault: Fault | None = None  # the fault whose setting it is
    added: bool = False  # whether that fault is ours, and not yet in the task

    @property
    def origin(self) -> float:
        return min(max(self.stock, self.range.low), self.range.high)

    @property
    def logarithmic(self) -> bool:
        return self.range.low > 0 and not self.range.whole

    def coordinate(self, value: float) -> float:
        if self.logarithmic:
            return math.log(value / self.origin)
        return (value - self.origin) / self.unit

    def value(self, coordinate: float) -> float:
        if self.logarithmic:
            value = self.origin * math.exp(min(coordinate, 700))
        else:
            value = self.origin + coordinate * self.unit
        return self.range.number(min(max(value, self.range.low), self.range.high))


class System(NamedTuple):
    """What a `Task` comes to, without the checks that make one slow to build."""

    physics: dict[str, float]
    faults: tuple[Fault, ...]


class Unknowns(Sequence[Unknown]):
    """The ranges of a task. If it has none, a default set, most of which should not move."""

    def __init__(self, task: Task, sensors: Space, actuators: Space, spread: Array) -> None:
        """`spread` is each sensor's, which sets the scale of its bias."""
        self.source, self.sensors = task, sensors
        # Noise and dropout do not change a prediction. They are read from the errors instead.
        self.measured = [name for name in task.ranges if _is_random(_fault_of(task, name))]
        members = [_named(task, name) for name in task.ranges if name not in self.measured]
        self.sparse = not members
        if self.sparse:
            members = list(_default_factors(task))
            task = task.at({each.name: each.range for each in members})
            members += _default_faults(task, sensors, actuators, spread)
        self.members, self.template = members, task
        self.names = [each.name for each in members]
        self.low = np.array([each.coordinate(each.range.low) for each in members])
        self.high = np.array([each.coordinate(each.range.high) for each in members])
        self.whole = np.array([each.range.whole for each in members])
        self.of_sensors = np.array([isinstance(each.fault, SensorFault) for each in members])
        self.of_physics = np.array([each.fault is None for each in members])
        # The precision of a normal prior that is as wide as the range. It settles only what the
        # logs leave open.
        self.prior = 4 / (self.high - self.low).clip(max=6) ** 2 * ~self.whole

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: Any) -> Any:
        return self.members[index]

    def point(self, values: Mapping[str, float]) -> Array:
        """The point with these values, brought into their ranges, and the rest at their origins."""
        inside = (
            min(max(values.get(each.name, each.origin), each.range.low), each.range.high)
            for each in self.members
        )
        return np.array([each.coordinate(v) for each, v in zip(self, inside, strict=True)])

    def values(self, point: Array) -> dict[str, float]:
        return {each.name: each.value(x) for each, x in zip(self, point.tolist(), strict=True)}

    def system(self, point: Array) -> System:
        values = self.values(point) | self._quiet
        own = {name: values[name] for name in self.template.ranges}
        faults = self.template.faults_at(own) + self._added(values, checked=False)
        return System(self.template.physics_at(own), faults)

    def task(self, values: Mapping[str, float | Range]) -> Task:
        """The task with these values or ranges. A default parameter at stock is left out of it."""
        kept = [each for each in self if not (self.sparse and values[each.name] == each.stock)]
        own = {each.name: values[each.name] for each in kept if not each.added}
        task = self.source.at({n: values.get(n, low) for n, low in self._quiet.items()} | own)
        return replace(task, faults=task.faults + self._added(values, checked=True))

    @property
    def _quiet(self) -> dict[str, float]:
        return {name: self.source.ranges[name].low for name in self.measured}

    def _added(self, values: Mapping[str, Any], checked: bool) -> tuple[Fault, ...]:
        faults = []
        for each in self.members:
            if each.added and each.fault and values[each.name] != each.stock:
                setting = dict.fromkeys(each.fault.range_names, values[each.name])
                faults.append(replace(each.fault, **setting) if checked else each.fault.at(setting))
        return tuple(faults)


def with_unknown_delay(task: Task) -> Task | None:
    """The task with a range for a delay too, or None if it already says what its delay is."""
    if any(isinstance(fault, DelayedActuators) for fault in task.all_faults):
        return None
    return replace(task, faults=(*task.faults, DelayedActuators(DELAYS)))


def longest_delay(task: Task) -> int:
    """That of any system which `Unknowns` of this task can stand for."""
    return sum(fault.max_lag for fault in task.all_faults) + int(DELAYS.high)


def _fault_of(task: Task, name: str) -> Fault | None:
    setting = task.settings[name]
    return task.faults[setting.fault] if setting.kind == "fault" else None


def _is_random(fault: Fault | None) -> bool:
    return isinstance(fault, NoisySensors | DroppedSensors)


def _named(task: Task, name: str) -> Unknown:
    setting, given, fault = task.settings[name], task.ranges[name], _fault_of(task, name)
    stock = fault.harmless.get(setting.key) if fault else None
    if setting.kind == "factor" and task.physics_family:
        stock = task.physics_family.parameters[setting.key].stock
    elif setting.kind == "kwarg":
        stock = _default_argument(task.source, setting.key)
    stock = given.middle if stock is None else stock
    unit = 1.0 if given.whole else min((given.high - given.low) / 2, abs(stock) or math.inf)
    return Unknown(name, given, stock, max(unit, (given.high - given.low) / 40), fault)


def _default_argument(source: Any, name: str) -> float | None:
    """The number that the simulator's constructor takes when it is not given one, if any."""
    import gymnasium

    source, given = resolved(source), {}
    if isinstance(source, str) and (spec := gymnasium.registry.get(source.rpartition(":")[2])):
        source, given = spec.entry_point, spec.kwargs
        if isinstance(source, str):
            source = gymnasium.envs.registration.load_env_creator(source)
    parameter = inspect.signature(source).parameters.get(name) if callable(source) else None
    default = given.get(name, parameter and parameter.default)
    return float(default) if isinstance(default, numbers.Real) else None


def _default_factors(task: Task) -> Iterator[Unknown]:
    family = task.physics_family
    for name, parameter in family.parameters.items() if family else ():
        if family and not family.state_size and name not in family.factors:
            continue  # through reset and step alone, only a few parameters can be fitted
        stock = cast(float, task.factors.get(name, parameter.stock))  # no factor is a range
        around = parameter.fitted and parameter.combined(parameter.fitted, stock)
        if isinstance(around, Range):
            bounds = parameter.bounds
            around = Range(max(around.low, bounds.low), min(around.high, bounds.high))
            unit = abs(stock) if parameter.stock else (around.high - around.low) / 4
            yield Unknown(name, around, stock, unit)


def _default_faults(task: Task, sensors: Space, actuators: Space, spread: Array) -> list[Unknown]:
    def unknown(name: str, given: Range, fault: Fault, unit: float = 1.0) -> Unknown:
        while name in task.settings:
            name += "_2"
        (stock,) = fault.harmless.values()
        return Unknown(name, given, float(stock), unit, fault, added=True)

    def bias(name: str, positions: Sequence[int]) -> Unknown:
        unit = float(np.median(spread[list(positions)]))
        fault = BiasedSensors(0, None if len(positions) == sensors.width else tuple(positions))
        return unknown(name, Range(-LARGEST_BIAS * unit, LARGEST_BIAS * unit), fault, unit)

    found = [unknown("delay", DELAYS, DelayedActuators(0))]
    if motors := np.flatnonzero(actuators.continuous).tolist():
        positions = None if len(motors) == actuators.width else tuple(motors)
        found.append(unknown("gain", GAINS, WeakActuators(1, positions)))
    # A MuJoCo model has a parameter of its own for each motor.
    if len(motors) > 1 and not any(name.startswith("motor.") for name in task.ranges):
        found += [unknown(f"gain.{i}", GAINS, WeakActuators(1, (i,))) for i in motors]
    low, high = actuators.bounds[:, motors, 0]
    for knot in KNOTS if motors and np.isfinite(high - low).all() else ():
        knots = tuple(((low + high + knot * (high - low)) / 2).tolist())
        bend = BentActuators(1, knots, below=knot <= 0, actuators=positions)
        found.append(unknown(f"slope.{'below' if bend.below else 'above'}.{knot:g}", SLOPES, bend))
    if signals := np.flatnonzero(sensors.continuous).tolist():
        found.append(bias("bias", signals))
    return found + [bias(f"bias.{i}", [i]) for i in signals if len(signals) > 1]
