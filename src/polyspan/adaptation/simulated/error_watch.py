"""The part of a monitor that has a simulator: fit it in service, and watch how well it predicts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from polyspan.adaptation.folder import Files, Record
from polyspan.adaptation.records import load_logs, store_logs
from polyspan.adaptation.simulated.rises import RiseDetector
from polyspan.adaptation.simulated.source import Source
from polyspan.calibration.calibrate import calibrate
from polyspan.calibration.result import Calibration
from polyspan.envs.tasks import Environment
from polyspan.errors import InputError, TooFewSteps
from polyspan.recordings.recording import Recording
from polyspan.settings import checked

FIT_EPISODES = 2  # the fewest to fit to; later ones, which the fit has not seen, are the baseline


@dataclass
class ErrorWatch:
    source: Source
    seed: int
    progress: bool
    detector: RiseDetector
    calibration: Calibration | None = None
    waiting: list[Recording] = field(default_factory=list)  # for the next fit
    _stored_fit: Record | None = None  # until `resume`

    @classmethod
    def start(cls, source: Source, quiet: int, seed: int, progress: bool) -> Self:
        return cls(source, seed, progress, RiseDetector(quiet))

    def changed(self, recordings: Sequence[Recording]) -> bool:
        """Take in the log of one episode, which gaps may have cut into several parts."""
        if self.calibration:
            errors = [self.calibration.prediction_errors(each) for each in recordings]
            return self.detector.rose(np.concatenate(errors))
        logs = [*self.waiting, *recordings]  # a copy, so that an interrupted fit changes nothing
        if len(logs) < FIT_EPISODES:
            self.waiting = logs
            return False
        try:
            self.restart(calibrate(self.source.task, logs, seed=self.seed, progress=self.progress))
        except TooFewSteps:
            self.waiting = logs
        except InputError:  # any of the logs may be the cause, and it would block every later fit
            self.waiting = []
            raise
        return False

    def restart(self, calibration: Calibration | None = None) -> None:
        """Learn a new baseline, with this fit or with one to the next episodes."""
        self.calibration, self.waiting = calibration, []
        self.detector = RiseDetector(self.detector.quiet)

    def to_record(self, files: Files) -> Record:
        return {
            "simulator": self.source.record,
            "progress": self.progress,
            "detector": self.detector.to_record(),
            "calibration": self.calibration and self.calibration.to_json(),
            "logs": store_logs(self.waiting, "waiting", files),
        }

    @classmethod
    def from_record(cls, record: Record, files: Files, quiet: int, seed: int) -> Self:
        """It is ready for use after `resume`."""
        detector = RiseDetector(quiet)
        detector.restore(record["detector"])
        return cls(
            Source(record["simulator"]),
            seed,
            checked("progress", record["progress"], bool),
            detector,
            waiting=list(load_logs(record["logs"], files)),
            _stored_fit=record["calibration"],
        )

    def resume(self, simulator: Environment | None) -> None:
        """Make the simulator of a stored watch, or take the one that the user gives again."""
        if simulator is not None:
            self.source.supply(simulator)
        task, fit = self.source.task, self._stored_fit
        self.calibration = Calibration.from_json(fit, task) if fit else None
