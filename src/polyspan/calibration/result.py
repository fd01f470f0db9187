"""`Calibration`: what `calibrate` returns."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args, get_origin, get_type_hints

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.assessment import DROWNED
from polyspan.calibration.findings import VERDICTS, Findings, percent
from polyspan.calibration.preparation import spaces_of
from polyspan.calibration.stepwise import Stepwise
from polyspan.calibration.unknowns import Unknowns, with_unknown_delay
from polyspan.envs.faults import DeadSensors, DroppedSensors, Fault, NoisySensors
from polyspan.envs.ranges import Range
from polyspan.envs.tasks import Environment, Task, task
from polyspan.errors import InputError
from polyspan.formats import check_version, reading
from polyspan.recordings.recording import Recording
from polyspan.settings import Weight, checked
from polyspan.storage import PathLike, write_atomically

VERSION = 1
FILE = "calibration.json"
NOT_STORED = ("sensors", "traces", "unknowns", "stepwise")


@dataclass(frozen=True, kw_only=True, repr=False)
class Calibration(Findings):
    """A simulator that was fitted to logs, as `calibrate` returns it. Print it for a summary.

    Attributes:
        verdict: `good`, `partial` or `unexplained`.
        notes: All that needs attention, in sentences.
        values: The fitted value of each parameter, by name.
        intervals: The 95% interval of each.
        stock: The value of each before the fit. For a constructor's argument that is its default,
            or else the middle of its range.
        moved: The parameters that differ from their stock values.
        undetermined: Those whose interval is wide, or that act only together with others.
        at_bound: Those at an end of their range.
        needs_excitation: Those that a log with excitation would narrow down.
        error_before: The stock simulator's root-mean-square error on held-out segments, as a share
            of each signal's standard deviation.
        error_after: The same for the fitted simulator, from the same states.
        noise_error: The part of `error_after` that is sensor noise.
        horizon: The steps in those segments.
        reward_error: How far off the mean reward is, as a share of its size. None without rewards.
        noise: The standard deviation of each sensor's noise, in its own units.
        dropout: The probability that a reading is lost.
        dead_sensors: The positions of the sensors that read only zero.
        mistake: A likely mistake in the logs, such as swapped columns or a wrong unit, or None.
    """

    dropping_sensors: tuple[int, ...]  # those that lose readings
    margins: Mapping[str, float]  # the half-widths of `randomised`, in coordinates
    spread: tuple[float, ...]  # each signal's standard deviation in the logs
    unknowns: Unknowns = field(compare=False)
    stepwise: Stepwise = field(compare=False)

    @cached_property
    def task(self) -> Task:
        """The fitted system, with its delay, its gains and what its sensors were seen to do."""
        return self._task_with({})

    @property
    def delay(self) -> int:
        """The steps that an action takes to arrive."""
        return int(sum(fault.lag for fault in self.task.all_faults))

    @property
    def changed(self) -> bool:
        """Whether the logs differ from the stock simulator at all, even in an unexplained way."""
        added = self._sensor_faults(self.unknowns.task(self._values))
        measured = any(self.values[name] for name in self.unknowns.measured)
        return bool(self.moved or added or measured or self.verdict != "good")

    def randomised(self, width: float = 1.0) -> Task:
        """The fitted system with ranges around it, to train on.

        They are as wide as the intervals and the unexplained error suggest, times `width`.
        """
        width, ranges = checked("width", width, Weight), {}
        for each in self.unknowns:
            value = self._values[each.name]
            centre, margin = each.coordinate(value), width * self.margins.get(each.name, 0)
            low, high = each.value(centre - margin), each.value(centre + margin)
            if each.range.whole and width:
                low, high = self.intervals[each.name]
                low, high = (value, value) if high - low > 2 else (low, high)
            if low < high:
                ranges[each.name] = Range(low, high, each.range.whole)
        return self._task_with(ranges)

    def prediction_errors(self, recording: Recording) -> Array:
        """How far the fit misses each step of `recording`, predicted from the step before.

        Each of the (steps,) errors is a root mean square over the sensors, as a share of their
        spread in the fitted logs. It is NaN for a step that cannot be predicted.
        """
        point, spread = self.unknowns.point(self._values), np.array(self.spread)
        telling = np.array(self.noise) <= DROWNED * spread
        return self.stepwise.errors(point, recording, spread, telling | (not telling.any()))

    def save(self, folder: PathLike) -> Path:
        """Write calibration.json, report.html and, for MuJoCo, model.xml into `folder`."""
        from polyspan.calibration.report import render

        files = {FILE: json.dumps(self.to_json(), indent=1) + "\n", "report.html": render(self)}
        if to_xml := getattr(self.task.physics_family, "to_xml", None):
            files["model.xml"] = to_xml(self.task.physics)
        for name, text in files.items():
            write_atomically(Path(folder) / name, text.encode())
        return Path(folder)

    @classmethod
    def load(cls, folder: PathLike, simulator: Environment) -> Self:
        """A saved fit. `simulator` is what was given to `calibrate`."""
        path = Path(folder) / FILE if Path(folder).is_dir() else Path(folder)
        with reading(f"{path} is not a calibration"):
            record = json.loads(path.read_bytes())
        return cls.from_json(record, simulator)

    def to_json(self) -> dict[str, Any]:
        """What `save` writes to calibration.json."""
        stored = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in NOT_STORED}
        record: dict[str, Any] = json.loads(json.dumps({"version": VERSION} | stored))
        return record

    @classmethod
    def from_json(cls, record: Mapping[str, Any], simulator: Environment) -> Self:
        """Rebuild a fit from `to_json`. `simulator` is what was given to `calibrate`."""
        target = task(simulator)
        sensors, actuators = spaces_of(target)
        with reading("the calibration is damaged"):
            check_version("the calibration", record["version"], VERSION)
            hints = get_type_hints(cls)
            names = [f.name for f in fields(cls) if f.name not in NOT_STORED]
            stored = {name: _read(name, record[name], hints[name]) for name in names}
        spread, values = np.array(stored["spread"]), stored["values"]
        fits = len(spread) == len(stored["noise"]) == sensors.width and (spread > 0).all()
        for candidate in filter(None, (target, with_unknown_delay(target)) if fits else ()):
            unknowns = Unknowns(candidate, sensors, actuators, spread)
            needed = {each.name for each in unknowns if not each.added} | {*unknowns.measured}
            if needed <= values.keys() <= {*needed, *unknowns.names, "noise", "dropout"}:
                return cls(**stored, unknowns=unknowns, stepwise=Stepwise(unknowns))
        raise InputError(
            f"the calibration is of {stored['simulator']!s:.200}, and {target} has other "
            "parameters or sensors; give the simulator that was calibrated, as a task with the "
            "same ranges"
        )

    def __str__(self) -> str:
        episodes = f"{self.episodes} episode{'s' * (self.episodes != 1)}"
        lines = [f"{self.simulator}, fitted to {self.steps:,} steps in {episodes}"]
        lines.append(f"Verdict: {self.verdict} ({VERDICTS[self.verdict]})")
        noise = f", of which {percent(self.noise_error)} is sensor noise" * any(self.noise)
        lines.append(
            f"Held-out error: {percent(self.error_before)} of the signals' spread before, "
            f"{percent(self.error_after)} after{noise}"
        )
        shown = self.moved if self.unknowns.sparse else tuple(self.values)
        rows = [("parameter", "stock", "fitted", "95% interval")] * bool(shown)
        for name in shown:
            (low, high), remark = (
                self.intervals[name],
                "  undetermined" * (name in self.undetermined),
            )
            interval = f"{low:.4g} to {high:.4g}{remark}"
            rows.append((name, f"{self.stock[name]:.4g}", f"{self.values[name]:.4g}", interval))
        width = max((len(row[0]) for row in rows), default=0)
        lines += [f"  {a:<{width}}  {b:>9}  {c:>9}  {d}" for a, b, c, d in rows]
        if self.unknowns.sparse:
            lines.append(f"{'All other' if shown else 'All'} parameters keep their stock values.")
        return "\n".join([*lines, *self.notes])

    def __repr__(self) -> str:
        moved = ", ".join(f"{name}={self.values[name]:.4g}" for name in self.moved)
        return f"<Calibration of {self.simulator}: {self.verdict}{', ' * bool(moved)}{moved}>"

    @property
    def _values(self) -> dict[str, float]:
        return {each.name: each.stock for each in self.unknowns} | dict(self.values)

    def _task_with(self, ranges: Mapping[str, Range]) -> Task:
        fitted = self.unknowns.task({**self._values, **ranges})
        return replace(fitted, faults=fitted.faults + self._sensor_faults(fitted))

    def _sensor_faults(self, fitted: Task) -> tuple[Fault, ...]:
        """What the sensors were seen to do, beyond the faults that `fitted` has already."""
        noise, dead = np.array(self.noise), set(self.dead_sensors)
        found: list[Fault] = []
        known = np.zeros(len(noise))
        for fault in fitted.all_faults:
            if isinstance(fault, NoisySensors):
                known += fault.sense(np.zeros((len(noise), 1)), np.ones((len(noise), 1)))[:, 0] ** 2
            elif isinstance(fault, DeadSensors):
                dead -= set(fault.sensors or dead)
        extra = np.sqrt(np.maximum(noise**2 - known, 0)) * (noise**2 > 2 * known)
        if (noisy := np.flatnonzero(extra * self.unknowns.sensors.continuous)).size:
            found.append(NoisySensors(tuple(extra[noisy].tolist()), tuple(noisy.tolist())))
        if self.dropout and not any(isinstance(f, DroppedSensors) for f in fitted.all_faults):
            found.append(DroppedSensors(self.dropout, self.dropping_sensors))
        return (*found, DeadSensors(tuple(sorted(dead)))) if dead else tuple(found)


def _read(name: str, value: Any, hint: Any) -> Any:
    """A stored field, checked against its annotation. Whole numbers stay whole."""
    if get_origin(hint) is Mapping:
        return {key: _read(key, item, get_args(hint)[1]) for key, item in dict(value).items()}
    if hint == tuple[float, float]:
        low, high = value
        return _read(name, low, float), _read(name, high, float)
    return checked(name, value, int if hint is float and type(value) is int else hint)
