"""Running a simulator through `reset` and `step`, to collect steps like those in the logs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.logs import Logs
from polyspan.calibration.probe import Run, in_order, open_without_faults, play
from polyspan.calibration.problem import Predictor
from polyspan.calibration.regression import VALIDATION
from polyspan.envs.excitation import with_white_noise
from polyspan.errors import SimulationError
from polyspan.recordings.recording import Recording

STEPS = 4000  # in a round, and half as many more for each parameter
CHECK_STEPS = 600
RUN_STEPS = (30, 200)
SHORTEST_RUN = 4
EXCITATIONS = (0.03, 0.15, 0.6)


class Played(NamedTuple):
    run: Run
    parameters: Array  # from -1 to 1


class Runs:
    def __init__(self, predictor: Predictor, logs: Logs, rng: np.random.Generator) -> None:
        self.predictor, self.unknowns = predictor, predictor.unknowns
        self.logs, self.rng = logs, rng
        logged = logs.observations[:: 1 + len(logs) // 5000, : predictor.sensors.width]
        self.logged = logged.min(axis=0), logged.max(axis=0)

    def like_the_logs(self, point: Array) -> Logs | None:
        """What the system at `point` does under the recorded actions, from its own resets."""
        logs, system = self.logs, self.unknowns.system(point)
        recordings: list[Recording] = []
        with open_without_faults(self.unknowns.task(self.unknowns.values(point))) as envs:
            left = CHECK_STEPS
            while left > 0:
                number = len(recordings) % len(logs.recordings)
                commands = logs.recordings[number].actions[: RUN_STEPS[1]]
                whole = logs.segments(logs.firsts[[number]], len(commands))
                actions = self.predictor.delivered(system, whole)[0]
                run = play(envs, self._seed(), len(actions), in_order(actions))
                left -= len(run.observations)
                if len(run.actions):
                    seen = self.predictor.read(system, run.observations)
                    recordings.append(Recording(seen, commands[: len(run.actions)]))
        if not recordings:
            return None
        own = Logs(recordings, logs.lead, np.ones_like(logs.may_be_zero))
        own.spread, own.resolution = logs.spread, logs.resolution
        return own

    def around(self, centre: Array, varied: Array, widths: Array) -> list[Played]:
        """Runs of systems from all over the widths, under actions like the recorded ones."""
        count = 1 if not len(varied) else min(8 + 8 * len(varied), 64)
        budget = STEPS * (1 + min(len(varied), 8) / 2) / count
        strata = self.rng.permuted(np.tile(np.arange(count), (len(varied), 1)), axis=1).T
        played = []
        for shares in (strata + self.rng.random(strata.shape)) / count:
            point = centre.copy()
            point[varied] += widths * (2 * shares - 1)
            values = self.unknowns.values(point)
            parameters = (self.unknowns.point(values) - centre)[varied] / widths
            with open_without_faults(self.unknowns.task(values)) as envs:
                spent = 0
                while spent < budget:
                    left = int(budget - spent) + RUN_STEPS[0]
                    steps, seed = min(int(self.rng.integers(*RUN_STEPS)), left), self._seed()
                    run = play(
                        envs, seed, steps, self._controller(steps, centre), self._has_strayed
                    )
                    played += [Played(run, parameters)] * (len(run.actions) > 0)
                    spent += len(run.actions) + 1
        if not any(len(run.actions) >= SHORTEST_RUN for run, _ in played[1::VALIDATION]):
            raise SimulationError(
                f"the episodes of {self.unknowns.source} end or break within a few steps under the "
                "recorded actions, so there is nothing to fit"
            )
        return played

    def _seed(self) -> int:
        return int(self.rng.integers(2**31))

    def _has_strayed(self, observations: list[Array]) -> bool:
        """Whether a run is so far from the logs and its own start that it would teach little."""
        if len(observations) < 15 or len(observations) % 5:
            return False
        low = np.minimum(self.logged[0], observations[0])
        high = np.maximum(self.logged[1], observations[0])
        beyond = np.maximum(low - observations[-1], observations[-1] - high)
        return bool((beyond > 0.3 * (high - low)).any())

    def _controller(self, steps: int, centre: Array) -> Callable[[int, Array], Array]:
        """It repeats recorded actions in their order, or takes that of the nearest observation."""
        logs, rng, width = self.logs, self.rng, self.predictor.sensors.width
        repeats = rng.random() < 0.5
        if repeats:
            first = rng.choice(logs.firsts) if rng.random() < 0.5 else rng.integers(len(logs))
            rows = (first + np.arange(steps)) % len(logs)
        else:
            rows = rng.integers(len(logs), size=300)
        system = self.unknowns.system(centre)
        actions = self.predictor.delivered(system, logs.segments(rows, 1))[:, 0]
        actions = with_white_noise(actions, self.predictor.actuators, rng.choice(EXCITATIONS), rng)
        if repeats:
            return in_order(actions)
        spread = logs.spread[:width]
        known = logs.observations[rows, :width] / spread
        lengths = np.square(known).sum(axis=1) / 2
        return lambda _, seen: actions[(lengths - known @ (seen / spread)).argmin()]
