"""The error of a fit in each step of a new recording, as a monitor needs it."""

from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.logs import Logs
from polyspan.calibration.preparation import lead_of, prepare
from polyspan.calibration.problem import Predictor, Problem
from polyspan.calibration.unknowns import Unknowns
from polyspan.recordings.recording import Recording

STEPS_AT_ONCE = 5000


class Stepwise:
    """It keeps the fit's predictor. A fit that was stored or pickled makes one at its first use."""

    def __init__(self, unknowns: Unknowns, made: tuple[Predictor, Array] | None = None) -> None:
        """`made` is a predictor, and the mask of the sensors for which zero is a reading."""
        self.unknowns, self.made = unknowns, made

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"made": None}

    def errors(self, point: Array, recording: Recording, spread: Array, used: Array) -> Array:
        """For each step, the root mean square over the `used` sensors, in their `spread`."""
        task = self.unknowns.source
        if self.made is None:
            prepared = prepare(task, recording)
            rng = np.random.default_rng(0)
            self.made = prepared.predictor(self.unknowns, point, rng), prepared.logs.may_be_zero
        predictor, may_be_zero = self.made
        recording = recording.for_spaces(self.unknowns.sensors, predictor.actuators)
        # A new episode may go further than those of the fit, which is no sign of a change.
        predictor = predictor.covering(recording.observations)
        logs = Logs([recording], lead_of(task), may_be_zero)
        logs.spread = spread
        rows, result = logs.tiles(1, 1), np.full(len(recording), np.nan)
        # A zero in the first row may be a lost reading or a start at rest, so the state is unknown.
        unknown_start = (logs.lost[0] & ~logs.dead).any()
        rows = rows[rows >= predictor.memory + unknown_start]
        for first in range(0, len(rows), STEPS_AT_ONCE):
            some = rows[first : first + STEPS_AT_ONCE]
            problem = Problem(predictor, logs, logs.segments(some, 1), fits_starts=False)
            errors = problem.errors(point[None], problem.guess_starts(point))[0, :, 1] / spread
            counts = (problem.seen[:, 1] & used).sum(axis=1)
            squares = np.square(errors * used).sum(axis=1)
            result[some] = np.sqrt(squares / np.where(counts, counts, np.nan))
        return result
