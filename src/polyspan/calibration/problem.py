"""A fitting problem: segments of the logs, and a way to predict them from any parameter values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.logs import Logs, LogSegments
from polyspan.calibration.unknowns import System, Unknowns
from polyspan.envs.faulty import sensed
from polyspan.policy.spaces import Space

WORST_ERROR = 100.0  # in spreads of the signal; a prediction that fails counts as this


class Prediction(NamedTuple):
    observations: Array  # (S, N, T + 1, sensors), NaN where the simulation failed
    rewards: Array  # (S, N, T)


class Workload(NamedTuple):
    """How much of the logs a fit uses, which depends on what a step of the simulator costs."""

    rough: int  # steps, for the search in which recorded states are trusted
    search: int  # steps, for the search in which they are fitted
    final: int  # steps, for the values of the parameters that the search chose
    horizons: tuple[int, int]  # the fewest and the most steps in a segment
    tolerance: float  # a step that lowers the cost by a smaller share than this is the last
    smoothing: float  # the widest finite difference of a start; contacts need a wide one
    is_cheap: bool = False  # whether steps cost so little that it pays to search in several ways
    failures: float = 0.0  # the share of noisy segments whose start may be impossible to find


class Predictor(ABC):
    """Predicts segments of the logs, each from a vector that says how it starts."""

    workload: Workload
    start_units: Array  # (size,), a large change in each number of a start
    predicts: Array  # (sensors,), false for those that it cannot predict well enough to fit
    from_start: Array  # (sensors,), true where a start alone gives the reading
    reward_error = 0.0  # how far off its rewards may be, even for the right parameters
    memory = 0  # the rows before a segment that `starts` needs

    def __init__(self, unknowns: Unknowns, sensors: Space, actuators: Space) -> None:
        """The spaces are the simulator's, without its faults."""
        self.unknowns, self.sensors, self.actuators = unknowns, sensors, actuators

    @abstractmethod
    def starts(self, point: Array, logs: Logs, segments: LogSegments) -> Array:
        """A first guess (N, size) at how the segments start."""

    @abstractmethod
    def predict(self, points: Array, starts: Array, segments: LogSegments) -> Prediction:
        """What sensors without faults would read, at S `points` from `starts` (S, N, size)."""

    def simulated(self, point: Array) -> Logs | None:
        """Logs of the simulator itself at `point`, if the predictions only approximate it."""
        return None

    def at(self, point: Array) -> "Predictor":
        """A predictor that is accurate at this point, however far from the fit that is."""
        return self

    def widened(self, point: Array) -> "Predictor":
        """A predictor that is roughly right over all the ranges, or near a fitted `point`."""
        return self

    def narrowed(self, point: Array, widths: Array) -> "Predictor | None":
        """A more accurate predictor for `point` ± `widths`, or None if there is none."""
        return None

    def covering(self, observations: Array) -> "Predictor":
        """This predictor, with any limits on its predictions moved beyond these observations."""
        return self

    def delivered(self, system: System, segments: LogSegments, earlier: int = 0) -> Array:
        """The actions (N, earlier + T, actuators) that get through the system's faults."""
        count, length, width = segments.actions.shape
        columns = segments.actions.reshape(-1, width).T
        for fault in reversed(system.faults):
            columns = fault.drive(columns).clip(*self.actuators.bounds)
        actions = columns.clip(*self.actuators.bounds).T.reshape(count, length, width)
        stop = length - int(sum(fault.lag for fault in system.faults))
        return actions[:, stop - segments.horizon - earlier : stop]

    def read(self, system: System, observations: Array) -> Array:
        """What the system's sensors read when their noise happens to be zero."""
        columns, space = observations.reshape(-1, self.sensors.width).T, self.sensors
        for fault in system.faults:
            bounds, space = space.bounds, fault.observation_space(space)
            columns = sensed(np, fault, columns, np.zeros((space.width, columns.shape[1])), bounds)
        return columns.T.reshape(*observations.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Problem:
    predictor: Predictor
    logs: Logs
    segments: LogSegments
    fits_starts: bool  # or else the first guess at them is trusted

    @property
    def unknowns(self) -> Unknowns:
        return self.predictor.unknowns

    @cached_property
    def seen(self) -> Array:
        """Which readings (N, T + 1, sensors) are to be explained."""
        seen = np.isfinite(self.segments.observations)
        width = self.predictor.sensors.width
        seen[:, :, width:] = False  # what a fault adds says nothing about the system
        seen[:, :, :width] &= self.predictor.predicts
        seen[:, 0, :width] &= self.predictor.from_start & self.fits_starts
        return seen

    @property
    def relies_on_observer(self) -> bool:
        """Whether what dead sensors would read comes from an observer alone. Among contacts that
        finds it better than fitting does, though it is still wrong in many steps."""
        has_contacts = self.predictor.workload.failures > 0
        return bool(has_contacts and self.logs.dead.any() and not self.fits_starts)

    @property
    def has_stuck_starts(self) -> bool:
        """Whether contacts will hold some of the fitted starts in a wrong local minimum."""
        return self.predictor.workload.failures > 0 and self.fits_starts

    def take(self, chosen: Array) -> "Problem":
        return replace(self, segments=self.segments.take(chosen))

    @np.errstate(all="ignore")
    def guess_starts(self, point: Array) -> Array:
        return self.predictor.starts(point, self.logs, self.segments)

    @np.errstate(all="ignore")  # extreme values may overflow, and then count as failures
    def predict(self, points: Array, starts: Array) -> Prediction:
        """At each of `points` (S, parameters), from `starts` (N, size) or (S, N, size)."""
        simulated = copies = np.arange(len(points))
        if starts.ndim == 2:  # systems that differ only in their sensors share a simulation
            physical = points * ~self.unknowns.of_sensors + 0.0
            _, simulated, copies = np.unique(physical, True, True, axis=0)
            starts = np.broadcast_to(starts, (len(simulated), *starts.shape))
        true = self.predictor.predict(points[simulated], starts, self.segments)
        read = [
            self.predictor.read(self.unknowns.system(point), true.observations[index])
            for point, index in zip(points, copies, strict=True)
        ]
        return Prediction(np.stack(read), true.rewards[copies])

    @np.errstate(all="ignore")
    def errors(self, points: Array, starts: Array) -> Array:
        """Predicted minus recorded readings (S, N, T + 1, sensors), and zero where not `seen`."""
        worst = WORST_ERROR * self.logs.spread
        errors = self.predict(points, starts).observations - self.segments.observations
        return np.where(np.isnan(errors), worst, errors.clip(-worst, worst)) * self.seen
