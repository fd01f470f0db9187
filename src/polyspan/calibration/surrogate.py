"""Predicting with a simulator that has only `reset` and `step`.

Such a simulator cannot be put into a recorded state. So it is run at parameter values around the
fit, a regression learns its steps, and the regression is put into recorded states in its place.
Each round narrows the values, which makes the regression more accurate.
"""

import copy

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from polyspan.arrays import Array
from polyspan.calibration.logs import Logs, LogSegments
from polyspan.calibration.problem import Prediction, Predictor, Workload
from polyspan.calibration.regression import Regression, TrainingSteps
from polyspan.calibration.runs import Runs
from polyspan.calibration.unknowns import Unknowns
from polyspan.errors import InputError
from polyspan.policy.spaces import Space

LONGEST_WINDOW = 4  # rows of observations and actions that stand in for the state
NARROWEST = 0.1  # the half-width of the last round, in coordinates
MOST_ROUNDS = 6
MOST_INPUTS = 3000  # of the regression, whose time grows with their square
ACCURATE = 0.02  # the error of a step, as a share of its change, that needs no longer window


class SurrogatePredictor(Predictor):
    """A start is the last few observations. It is accurate within `widths` of `centre`."""

    workload = Workload(400, 1500, 10_000, horizons=(8, 40), tolerance=1e-3, smoothing=1e-6)

    def __init__(
        self,
        unknowns: Unknowns,
        sensors: Space,
        actuators: Space,
        logs: Logs,
        rng: np.random.Generator,
        centre: Array,
        widths: Array,
        earlier: "SurrogatePredictor | None" = None,
    ) -> None:
        super().__init__(unknowns, sensors, actuators)
        self.logs, self.rng, self.earlier = logs, rng, earlier
        self.varied = np.flatnonzero(unknowns.of_physics & (widths > 0))
        low = np.maximum(centre - widths, unknowns.low)
        high = np.minimum(centre + widths, unknowns.high)
        self.centre = centre.copy()
        self.centre[self.varied] = (low + high)[self.varied] / 2
        self.widths = (high - low)[self.varied] / 2
        self.round: int = earlier.round + 1 if earlier else 0
        logged = logs.observations[:: 1 + len(logs) // 5000, : sensors.width]
        longest = MOST_INPUTS // self._inputs_a_row()
        if longest < 1:
            raise InputError(
                f"{unknowns.source} has too many signals and parameters to fit through reset and "
                f"step alone ({self._inputs_a_row():,} inputs, and the limit is {MOST_INPUTS:,}); "
                "give ranges for fewer parameters"
            )
        self.runs = Runs(self, logs, rng)
        self.played = self.runs.around(self.centre, self.varied, self.widths)
        usual = np.vstack([logged, *(run.observations[0] for run, _ in self.played)])
        self.usual = usual.min(axis=0), usual.max(axis=0)
        # Beyond what it learned from, a regression may blow up, so predictions stop near there.
        self.reach = (
            1.5 * self.usual[0] - 0.5 * self.usual[1],
            1.5 * self.usual[1] - 0.5 * self.usual[0],
        )

        windows = [earlier.memory + 1] if earlier else range(1, min(longest, LONGEST_WINDOW) + 1)
        tries = []
        for window in windows:
            samples = self._samples(window)
            regression = Regression.of(samples, actuators, rng)
            shares = regression.shares
            tries.append((np.log(shares[:-1] + ACCURATE / 2), window, regression, shares))
            if shares[:-1].max() < ACCURATE:
                break
        # The shortest window on which no sensor is predicted much worse than on any other.
        best = np.min([each[0] for each in tries], axis=0)
        _, window, self.regression, shares = min(tries, key=lambda t: max((t[0] - best).max(), 0.7))
        self.memory, self.reward_error = window - 1, float(self.regression.errors[-1])
        # A random signal, such as a set point that wanders, says nothing about the parameters.
        self.predicts = earlier.predicts if earlier else shares[:-1] <= max(0.8, shares[:-1].min())
        self.from_start = np.ones(sensors.width, bool)
        self.start_units = np.tile(logs.spread[: sensors.width], window)

    def starts(self, point: Array, logs: Logs, segments: LogSegments) -> Array:
        firsts = logs.firsts[logs.recording_of(segments.rows)][:, None]
        rows = np.maximum(segments.rows[:, None] + np.arange(-self.memory, 1), firsts)
        readings, lost = logs.observations[rows], logs.lost[rows]
        for age in (1, -1, 2, -2, 3):  # a lost reading is taken from a row nearby
            near = np.clip(rows - age, firsts, len(logs) - 1)
            readings, lost = (
                np.where(lost, logs.observations[near], readings),
                lost & logs.lost[near],
            )
        return readings[:, :, : self.sensors.width].reshape(len(rows), -1)

    def predict(self, points: Array, starts: Array, segments: LogSegments) -> Prediction:
        systems = [self.unknowns.system(point) for point in points]
        actions = np.stack([self.delivered(each, segments, self.memory) for each in systems])
        parameters = (points - self.centre)[:, self.varied] / self.widths
        windows = starts.reshape(*starts.shape[:2], self.memory + 1, -1)
        return self._rolled_out(parameters, windows, actions)

    def simulated(self, point: Array) -> Logs | None:
        return self.runs.like_the_logs(point)

    def at(self, point: Array) -> "SurrogatePredictor":
        known: SurrogatePredictor | None = self
        while known:
            if not len(known.varied) and not (known.centre - point)[self.unknowns.of_physics].any():
                return known
            known = known.earlier
        return self.around(point, np.zeros(len(point)))

    def around(self, centre: Array, widths: Array) -> "SurrogatePredictor":
        spaces = self.sensors, self.actuators
        return SurrogatePredictor(self.unknowns, *spaces, self.logs, self.rng, centre, widths, self)

    def widened(self, point: Array) -> "SurrogatePredictor":
        if not self.unknowns.of_physics.any():
            return self
        return self.around(point, np.full(len(point), 3 * NARROWEST if point.any() else np.inf))

    def narrowed(self, point: Array, widths: Array) -> "SurrogatePredictor | None":
        if not len(self.varied) or self.round >= MOST_ROUNDS:
            return None
        unknowns, varied = self.unknowns, self.varied
        outside = np.abs(point - self.centre)[varied] > 1.3 * self.widths
        least = np.maximum(widths, np.where(unknowns.whole, 1, NARROWEST))[varied]
        least = np.minimum(least, (unknowns.high - unknowns.low)[varied] / 2)
        if not outside.any() and (self.widths < 1.5 * least).all():
            return None
        narrower = np.zeros(len(point))
        narrower[varied] = np.maximum(np.where(outside, self.widths, self.widths / 4), least)
        return self.around(point, narrower)

    def covering(self, observations: Array) -> "SurrogatePredictor":
        seen, wider = observations[:, : self.sensors.width], copy.copy(self)
        low, high = self.reach
        wider.reach = np.minimum(low, seen.min(axis=0)), np.maximum(high, seen.max(axis=0))
        return wider

    @np.errstate(all="ignore")
    def _rolled_out(self, parameters: Array, windows: Array, actions: Array) -> Prediction:
        """From `windows` (S, N, window, sensors), under `actions` (S, N, memory + T, actuators)."""
        weights, size = self.regression.at(parameters), self.memory + 1
        steps = actions.shape[2] - self.memory
        rows = np.concatenate([windows, np.empty((*windows.shape[:2], steps, windows.shape[3]))], 2)
        rewards = np.empty((*windows.shape[:2], steps))
        for t in range(steps):
            features = self.regression.features(
                rows[:, :, t : t + size], actions[:, :, t : t + size]
            )
            outputs = features @ weights
            rows[:, :, t + size] = rows[:, :, t + size - 1] + outputs[..., :-1]
            rows[:, :, t + size].clip(*self.reach, out=rows[:, :, t + size])
            rewards[:, :, t] = outputs[..., -1] if self.predicts.all() else np.nan
        return Prediction(rows[:, :, self.memory :], rewards)

    def _inputs_a_row(self) -> int:
        """Each signal counts once for each parameter, and for each product of them that is used."""
        count, (low, high) = self.unknowns.of_physics.sum(), self.actuators.bounds[:, :, 0]
        signals = self.sensors.width + np.where(self.actuators.continuous, 1, high - low).sum()
        return int(signals * (1 + count + (count * (count + 1) // 2 if count <= 5 else count)))

    def _samples(self, window: int) -> TrainingSteps:
        parts = []
        for number, (run, parameters) in enumerate(self.played):
            if len(run.actions) >= window:
                seen = _windows(run.observations[:-1], window)
                changes = np.diff(run.observations, axis=0)
                targets = np.column_stack([changes, run.rewards])[window - 1 :]
                each = np.tile(parameters, (len(seen), 1)), targets, self._closeness(seen[:, -1])
                parts.append(
                    (seen, _windows(run.actions, window), *each, np.full(len(seen), number))
                )
        return TrainingSteps(*map(np.concatenate, zip(*parts, strict=True)))

    def _closeness(self, observations: Array) -> Array:
        """Near 1 for observations like those of the logs and of resets, and falling beyond them."""
        low, high = self.usual
        beyond = np.maximum(low - observations, observations - high).clip(0) / (high - low + 1e-9)
        return 1 / (1 + np.square(2 * beyond.clip(max=10)).sum(axis=1)) ** 2


def _windows(rows: Array, length: int) -> Array:
    """Every stretch (n, length, width) of `rows`."""
    return sliding_window_view(rows, length, axis=0).mT
