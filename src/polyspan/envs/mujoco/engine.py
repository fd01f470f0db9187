"""A robot's compiled model, together with the code that gives its rewards and observations."""

import copy
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import mujoco
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.mujoco.data import Layout, RobotData
from polyspan.envs.mujoco.editing import Editor
from polyspan.envs.mujoco.factors import weight_factor
from polyspan.envs.mujoco.family import Segments
from polyspan.envs.mujoco.parts import Parts
from polyspan.envs.mujoco.physics import ALL, Physics, State, prepare, silenced, state_columns
from polyspan.envs.mujoco.reading import read_model
from polyspan.errors import InputError
from polyspan.policy.spaces import Space

PROBE_ENVS = 37  # an unlikely number of rows, so that a transposed result shows
CACHED_BATCHES = 4
COLUMNS = (
    f"A Robot's methods get all environments at once, here {PROBE_ENVS}, one in each column. "
    "Stack with np.vstack, write a constant vector as a column, as in goal[:, None], and use "
    "np.where, & and | in place of `if`, `and` and `or`."
)
SHARED = (
    "which all environments share. Keep a goal in a mocap body, read the last step from "
    "data.previous, and vary the physics with ranges"
)


class Definition(Protocol):
    """The part of `Robot` that is needed here."""

    id: str
    model: str | Path
    substeps: int
    limit: int
    parts: Mapping[str, tuple[str, ...]]
    weights: Mapping[str, float]
    _fields_lag: bool

    def start(self, data: mujoco.MjData, rng: np.random.Generator) -> None: ...
    def observe(self, data: RobotData) -> Array: ...
    def reward(self, data: RobotData, action: Array) -> Array: ...
    def terminated(self, data: RobotData) -> Array: ...


class Engine:
    """Making one runs the robot's code once, to check its shapes and see which fields it reads."""

    def __init__(self, robot: Definition) -> None:
        self.robot = robot
        spec, self.model = read_model(robot.model)
        if not self.model.nu:
            raise InputError("its model has no actuator, so there is nothing to control")
        self.editor = Editor(self.model, robot.id, Parts(spec, self.model, robot.parts))
        if taken := robot.weights.keys() & self.editor.parameters.keys():
            raise InputError(f"the weight {min(taken)!r} has the name of another factor")
        weights = {term: weight_factor(weight) for term, weight in robot.weights.items()}
        broad = {name: each for name, each in self.editor.parameters.items() if "." not in name}
        self.parameters = broad | weights | self.editor.parameters

        limited = self.model.actuator_ctrllimited.astype(bool)[:, None]
        bounds = np.where(limited, self.model.actuator_ctrlrange, (-np.inf, np.inf))
        self.action_space = Space.box(*bounds.T)
        dt = self.model.opt.timestep * robot.substeps
        self.layout = Layout(self.model, robot.substeps, dt, state_columns(self.model))
        self.fields: Iterable[str] = ()  # the derived fields of `MjData` that the robot reads
        self.batches: dict[int, Physics] = {}  # for replaying, by their size
        self.replayed: Mapping[str, float] | None = None  # the values of `_working_model`
        self._probe()

    def physics(self, values: Mapping[str, float], num_envs: int) -> Physics:
        model = self.editor.changed(self.model, values)
        return Physics(model, self.layout, num_envs, self.fields, self.robot._fields_lag)

    def weights(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {term: weight * values.get(term, 1.0) for term, weight in self.robot.weights.items()}

    def start(self, physics: Physics, envs: Array, rngs: Iterable[np.random.Generator]) -> None:
        model, data, whole = self.model, physics.scratch, State.mjSTATE_INTEGRATION.value
        physics.clear(envs)
        for env, rng in zip(envs.tolist(), rngs, strict=True):
            mujoco.mj_setState(model, data, physics.blank, whole)
            mujoco.mj_kinematics(model, data)
            if self.robot.start(data, rng) is not None:  # type: ignore[func-returns-value]
                raise InputError("start must set data.qpos and data.qvel, and return nothing")
            mujoco.mj_getState(model, data, physics.rows[env], whole)
        physics.forward(envs)

    def observe(self, data: RobotData) -> Array:
        return np.array(self.robot.observe(data), float, order="C")

    def step(
        self, physics: Physics, before: RobotData, actions: Array, active: Array
    ) -> tuple[RobotData, Array]:
        """Return the data after one step, and the rewards: NaN where it became unstable."""
        physics.controls[:] = actions.T
        unstable = physics.step(active)
        data = physics.read(before.weights)
        data.follow(before)
        data.terminated = np.array(self.robot.terminated(data), bool)
        rewards = np.array(self.robot.reward(data, data.ctrl), float)
        if unstable is not None:
            rewards[unstable] = np.nan
        return data, rewards

    @silenced()
    def observe_states(self, states: Array) -> Array:
        return self.observe(self._placed({}, states).read(self.weights({})))

    @silenced()
    def replay(self, values: Mapping[str, float], states: Array, actions: Array) -> Segments:
        physics = self._placed(values, states)
        data, stable = physics.read(self.weights(values)), np.ones(states.shape[1], bool)
        observations = np.empty((len(actions), self.observation_space.width, len(stable)))
        rewards = np.empty((len(actions), len(stable)))
        for step, action in enumerate(actions):
            data, rewards[step] = self.step(physics, data, action, stable)
            observations[step] = self.robot.observe(data)
            stable &= ~np.isnan(rewards[step])
            observations[step][:, ~stable] = rewards[step, ~stable] = np.nan
        return Segments(observations, rewards, np.where(stable, data.state, np.nan))

    def _placed(self, values: Mapping[str, float], states: Array) -> Physics:
        """A batch that runs the system `values`, and stands at `states`."""
        if values != self.replayed:
            self.replayed = None
            self.editor.apply(self._working_model, values)
            self.replayed = dict(values)
        if (count := states.shape[1]) not in self.batches:
            if len(self.batches) == CACHED_BATCHES:
                del self.batches[next(iter(self.batches))]
            self.batches[count] = self.physics({}, count)
        physics = self.batches[count]
        physics.batch.set_models(self._working_model)
        physics.clear(ALL)
        physics.rows[:, self.layout.columns["state"]] = states.T
        physics.forward()
        return physics

    @cached_property
    def _working_model(self) -> mujoco.MjModel:
        prepare(model := copy.copy(self.model))
        return model

    def _probe(self) -> None:
        physics, kept, model = self.physics({}, PROBE_ENVS), [], _bytes_of(self.model)
        self.rest_state = physics.blank[self.layout.columns["state"]]
        for seed in range(2):
            self.start(physics, np.arange(PROBE_ENVS), [np.random.default_rng(seed)] * PROBE_ENVS)
            try:
                width = _check_results(self.robot, physics.read(self.weights({})))
            except ValueError as error:  # NumPy's, from code that was written for one environment
                if not isinstance(error, InputError):
                    error.add_note(COLUMNS)
                raise
            kept.append(dict(vars(self.robot)))
        if varying := [k for k, v in kept[1].items() if not _same(v, kept[0].get(k))]:
            raise InputError(f"its methods change self.{varying[0]}, {SHARED}")
        if _bytes_of(self.model) != model:
            raise InputError(f"its methods change the model, {SHARED}")
        self.observation_space = Space.box(np.full(width, -np.inf), np.inf, np.float64)
        self.fields = physics.missed


def _bytes_of(model: mujoco.MjModel) -> bytes:
    mujoco.mj_saveModel(model, None, buffer := np.zeros(mujoco.mj_sizeModel(model), np.uint8))
    return buffer.tobytes()


def _same(one: Any, other: Any) -> bool:
    return one is other or np.array_equal(one, other)


def _check_results(robot: Definition, data: RobotData) -> int:
    """Run the robot's methods on `data`, and return the width of an observation."""
    observations = _checked("observe", robot.observe(data), "numbers", PROBE_ENVS)
    data.terminated = _checked("terminated", robot.terminated(data), PROBE_ENVS)
    if data.terminated.dtype != bool:
        raise InputError(f"terminated must return booleans, not {data.terminated.dtype}")
    _checked("reward", robot.reward(data, data.ctrl), PROBE_ENVS)
    return len(observations)


def _checked(method: str, value: Any, *shape: int | str) -> Array:
    """`value`, if it has `shape`. A word in the shape stands for any size."""
    is_array = isinstance(value, np.ndarray)
    if is_array and value.ndim == len(shape) and value.shape[-1] == shape[-1] and value.size:
        return value
    wanted = str(shape).replace("'", "")
    found = f"one of the shape {value.shape}" if is_array else f"a {type(value).__name__}"
    raise InputError(
        f"with {PROBE_ENVS} environments, {method} must return an array of the shape {wanted}, "
        f"not {found}; each environment is a column, so stack with np.vstack and sum with axis=0"
    )
