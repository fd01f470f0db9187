"""From a simulator and logs to the parts of a fit, with the predictor that suits the simulator."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.logs import Logs
from polyspan.calibration.probe import in_order, open_without_faults, play
from polyspan.calibration.problem import Predictor
from polyspan.calibration.replay import ReplayPredictor
from polyspan.calibration.surrogate import LONGEST_WINDOW, SurrogatePredictor
from polyspan.calibration.unknowns import Unknowns, longest_delay
from polyspan.envs.ranges import middles
from polyspan.envs.tasks import Task
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError
from polyspan.policy.picture import is_picture
from polyspan.policy.spaces import Space
from polyspan.recordings.reading import read_logs
from polyspan.recordings.recording import Recording

PROBE_STEPS = 100
MOST_SENSORS = 1000
LARGEST = 1e30


class Prepared(NamedTuple):
    logs: Logs
    typical: Array  # observations (rows, sensors) of the stock simulator under recorded actions
    sensors: Space  # the simulator's, without its faults
    read: Space  # and with them
    actuators: Space

    def predictor(self, unknowns: Unknowns, point: Array, rng: np.random.Generator) -> Predictor:
        """One that is accurate at `point`."""
        task, spaces = unknowns.source, (self.sensors, self.actuators)
        family = task.physics_family
        remade = any(task.settings[name].kind == "kwarg" for name in task.ranges)
        if family and not remade and family.state_size:
            return ReplayPredictor(unknowns, *spaces, family, self.logs, self.typical)
        return SurrogatePredictor(unknowns, *spaces, self.logs, rng, point, np.zeros(len(point)))


def prepare(task: Task, sources: Any, **options: Any) -> Prepared:
    """Read the logs, and see what the simulator makes of their first actions."""
    with _open_middle(task) as envs:
        sensors, read = envs.observation_space, _read_space(task, envs)
        check_sensors(task, read)
        if dt := getattr(task.physics_family, "dt", None):
            options = {"simulator_dt": dt} | options
        recordings = read_logs(sources, read, envs.action_space, **options)
        _check_sizes(recordings)
        actions = np.concatenate([each.actions[:PROBE_STEPS] for each in recordings[:PROBE_STEPS]])
        runs: list[Array] = []
        left = PROBE_STEPS
        while left > 0:
            steps = min(left, len(actions))
            runs.append(play(envs, len(runs), steps, in_order(actions)).observations)
            left -= len(runs[-1])
    may_be_zero = np.ones(read.width, bool)
    later = np.concatenate([run[1:] for run in runs])
    may_be_zero[: sensors.width] = (later == 0).any(axis=0) | ~sensors.continuous
    logs = Logs(recordings, lead_of(task), may_be_zero)
    return Prepared(logs, np.concatenate(runs), sensors, read, envs.action_space)


def check_sensors(task: Task, space: Space) -> None:
    if any(map(is_picture, space.leaves)):
        raise InputError(
            f"a simulator cannot be fitted to pictures, and the observations of {task} are "
            f"{space}. Adapt by returns, with no simulator, or grow an anchor in a changed one"
        )
    if space.width > MOST_SENSORS or not space.continuous.any():
        raise InputError(
            f"fitting a simulator needs continuous observations, of at most {MOST_SENSORS:,} "
            f"numbers, but those of {task} are {space}"
        )


def spaces_of(task: Task) -> tuple[Space, Space]:
    """Those of the observations and of the actions."""
    with _open_middle(task) as envs:
        return _read_space(task, envs), envs.action_space


def lead_of(task: Task) -> int:
    """How many actions before a segment can still affect its prediction."""
    return longest_delay(task) + LONGEST_WINDOW


def _check_sizes(recordings: Sequence[Recording]) -> None:
    if not any(each.observations.any() for each in recordings):
        raise InputError("every observation in the logs is zero, so there is nothing to fit")
    for each in recordings:
        if (size := max(np.abs(each.observations).max(), np.abs(each.actions).max())) > LARGEST:
            raise InputError(
                f"{each.name or 'a recording'} holds {size:.3g}, and the limit is {LARGEST:g}; "
                "leave out any rows in which such a number stands for a missing reading"
            )


def _open_middle(task: Task) -> VecEnv:
    if task.draws_from_rng:
        raise InputError(
            f"{task} draws its systems from rng, so it has no parameters to fit; give its "
            "constructor's arguments as ranges: ps.task(env, kwargs={'name': ps.Range(low, high)})"
        )
    return open_without_faults(task.at(middles(task.ranges)))


def _read_space(task: Task, envs: VecEnv) -> Space:
    space = envs.observation_space
    for fault in task.all_faults:
        fault.check_actions(envs.action_space)
        space = fault.observation_space(space)
    return space
