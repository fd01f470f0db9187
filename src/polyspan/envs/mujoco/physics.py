"""MuJoCo simulations on a thread pool, with instability caught and contact forces read."""

import mujoco
import mujoco.batch
import numpy as np

from polyspan.arrays import Array
from polyspan.cores import usable_cores

# MuJoCo prints a warning, and appends it to MUJOCO_LOG.TXT, only while its counter is at zero.
# Counting from one keeps it quiet with no change to the process's log handler.
NO_WARNINGS = 1


class Physics:
    """Arrays have one *row* for each lane, as MuJoCo's do. Takes the models for its own."""

    def __init__(self, models: list[mujoco.MjModel], lanes: int, feels_contacts: bool) -> None:
        """There is one model for all lanes, or one for each."""
        # An automatic reset would clear the counters, and one body has no islands to look for.
        flags = mujoco.mjtDisableBit
        for model in models:
            model.opt.disableflags |= flags.mjDSBL_AUTORESET.value | flags.mjDSBL_ISLAND.value
        self.model = model = models[0]
        self.models = models * (lanes // len(models))
        # An MjData for each lane is a few percent slower, but only it keeps the last contacts.
        self.batch = mujoco.batch.Batch(model, lanes, min(lanes, usable_cores()), feels_contacts)
        if len(models) > 1:
            self.batch.set_models(models)
        self.blank = self.batch.state[0].copy()
        self.states = self.batch.state[:, 1 : 1 + model.nq + model.nv]  # after the time
        self.controls = self.batch.bind("ctrl")
        self.warnings = self.batch.warning[:, :, 1]
        self.warnings[:] = NO_WARNINGS

        # Gymnasium reads a free body's x from its frame, which lags the state by part of a step.
        free = model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE
        self.x = self.batch.bind("xpos")[:, 1, 0] if free else self.states[:, 0]
        if feels_contacts:
            self.contacts = self.batch.bind("ncon")
            self.scratch = mujoco.MjData(model)

    @property
    def integration(self) -> Array:
        """All that the next step depends on, the solver's warm start included."""
        return self.batch.state

    @integration.setter
    def integration(self, rows: Array) -> None:
        self.batch.state[:] = rows

    def clear(self, lanes: Array) -> None:
        """Put `lanes` at rest in the model's pose, with no trace of their past."""
        self.batch.state[lanes] = self.blank
        self.warnings[lanes] = NO_WARNINGS

    def step(self, active: Array, substeps: int) -> Array | None:
        """Advance the active lanes. If any became unstable, clear them and return their mask."""
        try:
            self.batch.step(active, substeps)
        except mujoco.batch.SimulationError as error:
            self.warnings[error.ids] += 1
        # MuJoCo checks the state before each substep, which leaves the last result to us.
        sizes = np.abs(self.states)
        if self.warnings.max() == NO_WARNINGS and sizes.max() <= mujoco.mjMAXVAL:
            return None
        sound = (self.warnings == NO_WARNINGS).all(axis=1) & (sizes <= mujoco.mjMAXVAL).all(axis=1)
        self.clear(~sound)
        return ~sound

    def contact_forces(self, active: Array) -> Array:
        """The torque and force that contacts put on each body in the last step.

        A force sensor would make MuJoCo compute them, but at the first stage of a Runge-Kutta
        step, and Gymnasium reads them at the last.
        """
        forces = np.zeros((len(active), self.model.nbody - 1, 6))
        on_bodies = self.scratch.cfrc_ext[1:]
        for lane in np.flatnonzero(self.contacts * active).tolist():
            mujoco.mj_rnePostConstraint(self.models[lane], self.batch.get_data(lane, self.scratch))
            forces[lane] = on_bodies
        return forces.reshape(len(active), -1)
