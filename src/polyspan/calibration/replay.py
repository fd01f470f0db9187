"""Predicting with a simulator whose state can be set."""

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.logs import Logs, LogSegments, spaced
from polyspan.calibration.problem import Prediction, Predictor, Workload
from polyspan.calibration.unknowns import Unknowns
from polyspan.envs.classic.equations import Equations
from polyspan.envs.family import Family
from polyspan.policy.spaces import Space

FOR_EQUATIONS = Workload(
    1000, 4000, 100_000, horizons=(4, 200), tolerance=1e-4, smoothing=1e-6, is_cheap=True
)
FOR_MUJOCO = Workload(
    120, 300, 3000, horizons=(3, 40), tolerance=5e-3, smoothing=0.03, failures=0.07
)
# The steps before a segment over which the simulator fills in what no sensor shows.
RUN_UP, LONG_RUN_UP = 8, 40


class ReplayPredictor(Predictor):
    """A start is a state of the simulator."""

    def __init__(
        self,
        unknowns: Unknowns,
        sensors: Space,
        actuators: Space,
        family: Family,
        logs: Logs,
        typical: Array,
    ) -> None:
        """`typical` holds observations (rows, sensors) of the stock simulator."""
        super().__init__(unknowns, sensors, actuators)
        self.family, self.stand_in = family, np.median(typical, axis=0)
        self.workload = FOR_EQUATIONS
        if not isinstance(family, Equations):  # a larger model has more parameters, and is slower
            share = np.clip((18 / family.state_size) ** 1.5, 0.3, 1)
            rough, search, final = (int(share * steps) for steps in FOR_MUJOCO[:3])
            self.workload = FOR_MUJOCO._replace(rough=rough, search=search, final=final)
        self.spread = logs.spread[: sensors.width]
        self.invertible = family.state_of(typical.T) is not None
        self.from_start = np.ones(sensors.width, bool)

        rng, origin = np.random.default_rng(0), np.zeros(len(unknowns))
        sample = logs.segments(spaced(logs.tiles(1, 1), 64, rng), 2)
        system = unknowns.system(origin)
        physics = {name: np.array([value]) for name, value in system.physics.items()}
        actions = self.delivered(system, sample).transpose(1, 2, 0)
        self.guesses = None if self.invertible else _some_states(family, physics, actions, rng)
        states = self._states(self._readings(logs, sample.rows), None)
        replay = family.replay(physics, states, actions)
        reached = np.nan_to_num(replay.states[0])
        deviation = np.hstack([states, reached]).std(axis=1)
        self.start_units = np.where(deviation > 1e-9, deviation, 1.0)

        # Some readings, such as contact forces, depend on the step that led to a state. They jump
        # too much to fit, so they count only if the state cannot be had without them.
        direct = family.observe_states(reached)
        differs = np.abs(direct - replay.observations[0, -1]) > 1e-7 * self.spread[:, None]
        blank = ~direct.any(axis=1)
        self.from_start = ~(differs.any(axis=1) | blank)
        self.predicts = ~blank

    def starts(self, point: Array, logs: Logs, segments: LogSegments) -> Array:
        readings = self._readings(logs, segments.rows)
        states = self._states(readings, None)
        unsure = np.isnan(readings[self.from_start]).any(axis=0) | (not self.invertible)
        if unsure.any():
            states[:, unsure] = self._after_run_up(point, logs, segments.rows[unsure])
        return states.T

    def predict(self, points: Array, starts: Array, segments: LogSegments) -> Prediction:
        systems = [self.unknowns.system(point) for point in points]
        physics = {n: np.array([each.physics[n] for each in systems]) for n in systems[0].physics}
        actions = np.stack([self.delivered(system, segments) for system in systems])
        replay = self.family.replay(physics, starts.mT, actions.transpose(0, 2, 3, 1))
        distinct = starts[:1] if starts.strides[0] == 0 else starts
        first = self.family.observe_states(distinct.reshape(-1, starts.shape[2]).T).T
        first = first.reshape(*distinct.shape[:2], 1, -1)
        first = np.broadcast_to(first, (*starts.shape[:2], *first.shape[2:]))
        later = replay.observations.transpose(0, 3, 1, 2)
        return Prediction(np.concatenate([first, later], axis=2), replay.rewards.mT)

    def _readings(self, logs: Logs, rows: Array) -> Array:
        """Columns (sensors, N), with NaN for a lost reading."""
        return np.where(logs.lost[rows], np.nan, logs.observations[rows]).T[: self.sensors.width]

    def _after_run_up(self, point: Array, logs: Logs, rows: Array) -> Array:
        """The states at `rows`, from an observer that takes each reading as it is.

        Rows that are near each other share one run of it. It leaves its estimates of lost readings
        in the logs, so that the next run starts from them and converges further.
        """
        system = self.unknowns.system(point)
        physics = {name: np.array([value]) for name, value in system.physics.items()}
        run_up = LONG_RUN_UP if logs.dead.any() and self.invertible else RUN_UP
        recording = logs.recording_of(rows)
        stretch = (rows - logs.firsts[recording]) // run_up
        _, run = np.unique(np.column_stack([recording, stretch]), return_inverse=True, axis=0)
        firsts = np.full(run.max() + 1, len(logs))
        np.minimum.at(firsts, run, np.maximum(rows - run_up, logs.firsts[recording]))
        ahead, lasts = rows - firsts[run], logs.ends[logs.recording_of(firsts)] - 1
        actions = self.delivered(system, logs.segments(firsts, ahead.max())).transpose(1, 2, 0)
        states = self._states(logs.filled[firsts].T[: self.sensors.width], None)
        found = states[:, run]
        for t in range(1, ahead.max() + 1):
            reached = self.family.replay(physics, states, actions[t - 1 : t]).states[0]
            reached = np.where(np.isfinite(reached).all(axis=0), reached, states)
            at, inside = np.minimum(firsts + t, lasts), firsts + t <= lasts
            states = self._states(self._readings(logs, at), reached)
            found[:, ahead == t] = states[:, run[ahead == t]]
            if self.invertible:
                observed = self.family.observe_states(states[:, inside]).T
                logs.filled[at[inside], : self.sensors.width] = observed
        return found

    def _states(self, readings: Array, guess: Array | None) -> Array:
        """The states that give `readings`, and are like `guess` in all that those leave open."""
        known = np.isfinite(readings)
        if self.invertible:
            others = self.stand_in[:, None] if guess is None else self.family.observe_states(guess)
            return np.array(self.family.state_of(np.where(known, readings, others)), float)
        weights = known * (self.from_start / self.spread)[:, None]
        readings, steps = np.nan_to_num(readings), 2
        if guess is None:
            states, observations = self.guesses  # type: ignore[misc]
            squares = weights**2
            distances = squares.T @ observations**2 - 2 * (squares * readings).T @ observations
            guess, steps = states[:, distances.argmin(axis=1)], 8
        return _solved(self.family, guess, readings, weights, steps)


def _some_states(
    family: Family, physics: dict[str, Array], actions: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """States that the simulator reaches, and their observations, to start solving from."""
    count = actions.shape[2]
    if isinstance(family, Equations):
        found = [family.starts(rng.random((family.state_size, count)))]
    else:
        found = [np.tile(family.rest_state[:, None], count)]  # type: ignore[attr-defined]
    for _ in range(8):
        found.append(family.replay(physics, found[-1], actions).states[0])
    states = np.hstack(found)
    observations = family.observe_states(np.nan_to_num(states))
    sound = np.isfinite(states).all(axis=0) & np.isfinite(observations).all(axis=0)
    return states[:, sound], observations[:, sound]


def _solved(family: Family, states: Array, readings: Array, weights: Array, steps: int) -> Array:
    """Gauss-Newton steps on `observe_states(states) = readings`, for each column by itself."""
    size, count = states.shape
    damping = np.full(count, 1e-6)
    errors = (family.observe_states(states) - readings) * weights
    for _ in range(steps):
        nudges = 1e-6 * (1 + np.abs(states))
        nudged = states[:, None] + np.eye(size)[:, :, None] * nudges  # (size, nudge, N)
        seen = family.observe_states(nudged.reshape(size, -1)).reshape(-1, size, count)
        slopes = ((seen - readings[:, None]) * weights[:, None] - errors[:, None]) / nudges
        slopes = np.nan_to_num(slopes).transpose(2, 0, 1)  # (N, sensors, size)
        normal = slopes.mT @ slopes
        least = 1e-9 * normal.max(axis=(1, 2), keepdims=True) + 1e-30
        normal += (damping[:, None, None] * normal + least) * np.eye(size)
        moved = states - np.linalg.solve(normal, slopes.mT @ errors.T[:, :, None])[:, :, 0].T
        after = (family.observe_states(moved) - readings) * weights
        better = (after**2).sum(axis=0) < (errors**2).sum(axis=0)
        states, errors = np.where(better, moved, states), np.where(better, after, errors)
        damping = np.where(better, damping / 100, np.maximum(damping * 10, 1))
    return states
