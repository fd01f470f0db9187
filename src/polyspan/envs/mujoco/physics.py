"""MuJoCo simulations on a thread pool, with instability caught and derived fields kept."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import mujoco
import mujoco.batch
import numpy as np

from polyspan.arrays import Array
from polyspan.cores import usable_cores
from polyspan.envs.mujoco.data import Layout, RobotData
from polyspan.envs.mujoco.editing import NO_WARNINGS, model_field
from polyspan.settings import choose

ALL = slice(None)
MAX_VALUE = mujoco.mjMAXVAL
Stage, State, Disable = mujoco.mjtStage, mujoco.mjtState, mujoco.mjtDisableBit
STATE_FIELDS = {
    "time": State.mjSTATE_TIME,
    "qpos": State.mjSTATE_QPOS,
    "qvel": State.mjSTATE_QVEL,
    "act": State.mjSTATE_ACT,
    "ctrl": State.mjSTATE_CTRL,
    "mocap_pos": State.mjSTATE_MOCAP_POS,
    "mocap_quat": State.mjSTATE_MOCAP_QUAT,
    "userdata": State.mjSTATE_USERDATA,
}
ROBOT_STATE = ("qpos", "qvel", "act", "mocap_pos", "mocap_quat")
POSITION_FIELDS = {
    *("xpos", "xquat", "xmat", "xipos", "ximat", "xanchor", "xaxis", "subtree_com"),
    *("site_xpos", "site_xmat", "geom_xpos", "geom_xmat", "ten_length", "ncon"),
}
# A step computes these only for a sensor that needs them, so a batch cannot keep them.
SENSOR_ONLY = {"cacc", "cfrc_int", "subtree_linvel", "subtree_angmom"}


def prepare(model: mujoco.MjModel) -> None:
    """An automatic reset would hide instability, and one tree has no islands to look for."""
    model.opt.disableflags |= Disable.mjDSBL_AUTORESET.value
    if model.ntree == 1:
        model.opt.disableflags |= Disable.mjDSBL_ISLAND.value


@contextmanager
def silenced() -> Iterator[None]:
    """Keep MuJoCo from printing, and from writing MUJOCO_LOG.TXT, while wild systems are tried."""
    usual, quiet = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
    quiet.logto_console = quiet.logto_file = False
    quiet.set()
    try:
        yield
    finally:
        usual.set()


def state_columns(model: mujoco.MjModel) -> dict[str, Any]:
    """Where each field, and the robot's `state`, is in a row of `mjSTATE_INTEGRATION`."""
    indices = {}
    for name, bit in STATE_FIELDS.items():
        first = mujoco.mj_stateSize(model, State.mjSTATE_INTEGRATION.value & (bit.value - 1))
        indices[name] = first + np.arange(mujoco.mj_stateSize(model, bit.value))
    indices["state"] = np.concatenate([indices[name] for name in ROBOT_STATE])
    columns: dict[str, Any] = {}
    for name, at in indices.items():  # a slice gives a view, which is faster
        columns[name] = slice(at[0], at[-1] + 1) if len(at) and np.ptp(at) < len(at) else at
    return columns | {
        "time": 0,
        "mocap_pos": indices["mocap_pos"].reshape(-1, 3),
        "mocap_quat": indices["mocap_quat"].reshape(-1, 4),
    }


class Physics:
    """Arrays have one *row* for each environment, as MuJoCo's do.

    `fields` are the derived fields of `MjData` to keep. After a step they are computed again for
    the new state, unless they may `lag` by part of a step as they do in Gymnasium.
    """

    def __init__(
        self, model: mujoco.MjModel, layout: Layout, num_envs: int, fields: Iterable[str], lag: bool
    ) -> None:
        prepare(model)
        self.model, self.layout, self.lag = model, layout, lag
        fields = sorted(set(fields) - SENSOR_ONLY)
        # An MjData for each environment is a little slower, but only it keeps the last contacts.
        sleeps = model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP.value
        persistent = "cfrc_ext" in fields or bool(sleeps)
        self.batch = mujoco.batch.Batch(model, num_envs, min(num_envs, usable_cores()), persistent)
        self.rows, self.blank = self.batch.state, self.batch.state[0].copy()
        self.states = self.rows[:, 1 : 1 + model.nq + model.nv]  # positions and velocities
        self.controls = self.batch.bind("ctrl")
        self.warnings = self.batch.warning[:, :, 1]
        self.warnings[:] = NO_WARNINGS
        self.unwarned, self.numbers = self.warnings.tobytes(), self.rows.reshape(-1)
        self.scratch = mujoco.MjData(layout.model)
        self.missed: set[str] = set()  # the fields that were read but not kept
        self.stage = max((_stage(model, name) for name in fields), default=0)
        self.derived = {name: np.array(self.batch.bind(name)) for name in fields}
        self.contacts = self.batch.bind("ncon") if "cfrc_ext" in fields else None

    def read(self, weights: Mapping[str, Any], envs: Array | slice = ALL) -> RobotData:
        """A copy of the environments' data."""
        derived = self.derived and {name: rows[envs].copy() for name, rows in self.derived.items()}
        derive = partial(self._derive, envs)
        return RobotData(self.layout, self.rows[envs].copy(), derived, derive, weights)

    def set_model(self, env: int, model: mujoco.MjModel, fields: Iterable[str]) -> None:
        """Give one environment these fields of `model`. All share the rest, such as meshes."""
        for name in fields:
            value = model_field(model, name)
            own = self.batch.expanded(name) is not None
            if own or (value != model_field(self.model, name)).any():
                self.batch.expand(name)[env] = value
        self.batch.set_const([env])

    def clear(self, envs: Array | slice) -> None:
        """Put `envs` at rest in the model's pose, with no trace of their past."""
        self.rows[envs] = self.blank
        self.warnings[envs] = NO_WARNINGS

    def forward(self, envs: Array | slice = ALL) -> None:
        """Bring the derived fields of `envs` up to date with a state that was just set."""
        if not self.derived:
            return
        active = np.zeros(len(self.rows), bool)
        active[envs] = True
        try:
            self.batch.forward(active, self.stage)
        except mujoco.batch.SimulationError as error:
            self.warnings[error.ids] += 1  # the next step reports them
        self._keep_derived(active, in_contact=not self.lag)

    def step(self, active: Array) -> Array | None:
        """Advance the active environments. Clear the unstable ones, and return their mask."""
        ids = None if np.count_nonzero(active) == len(active) else active
        try:
            self.batch.step(ids, self.layout.substeps, 0 if self.lag else self.stage)
        except mujoco.batch.SimulationError as error:
            self.warnings[error.ids] += 1
        # MuJoCo checks the state before each substep, which leaves the last result to us. The
        # first test is the cheapest that lets nothing through, since it runs at every step.
        largest, unstable = np.maximum.reduce(np.abs(self.numbers)), None
        if self.warnings.tobytes() != self.unwarned or not largest <= MAX_VALUE:
            bounded = (np.abs(self.states) <= MAX_VALUE).all(axis=1)
            unstable = (self.warnings > NO_WARNINGS).any(axis=1) | ~bounded
            self.clear(unstable)
            active = active & ~unstable
        if self.derived:
            self._keep_derived(active, in_contact=True)
        return unstable

    def _derive(self, envs: Array | slice, rows: Array, name: str) -> Array:
        """Compute a field that is not kept, one environment at a time."""
        name = choose(name, sorted(mujoco.batch.DATA_FIELDS), "field of MjData")
        self.missed.add(name)
        data, values = self.scratch, []
        for env, row in zip(np.arange(len(self.rows))[envs].tolist(), rows, strict=True):
            model = self.batch.get_model(env, self._spare_model)
            mujoco.mj_setState(model, data, row, State.mjSTATE_INTEGRATION.value)
            for compute in (mujoco.mj_forward, mujoco.mj_rnePostConstraint, mujoco.mj_subtreeVel):
                compute(model, data)
            values.append(np.array(getattr(data, name)))
        return np.array(values)

    @cached_property
    def _spare_model(self) -> mujoco.MjModel:
        return self.batch.get_model(0)

    def _keep_derived(self, active: Array, in_contact: bool) -> None:
        for name, rows in self.derived.items():
            rows[active] = 0 if name == "cfrc_ext" else self.batch.bind(name)[active]
        if self.contacts is None or not in_contact:
            return
        # A force sensor would make MuJoCo compute the contact forces on the bodies, but at the
        # first stage of a Runge-Kutta step, and Gymnasium reads them at the last.
        forces, computed = self.derived["cfrc_ext"], self.scratch.cfrc_ext
        for env in np.flatnonzero(self.contacts * active).tolist():
            mujoco.mj_rnePostConstraint(self.model, self.batch.get_data(env, self.scratch))
            forces[env] = computed


def _stage(model: mujoco.MjModel, field: str) -> int:
    """How much of the forward dynamics must run to compute `field`."""
    if field == "sensordata":
        return int(model.sensor_needstage.max(initial=Stage.mjSTAGE_POS.value))
    return int(Stage.mjSTAGE_POS if field in POSITION_FIELDS else Stage.mjSTAGE_ACC)
