"""Which of a model's quantities can affect its motion, and so are worth fitting."""

import mujoco
import numpy as np

from polyspan.arrays import Array

POSES = 3
JOINT_MOTORS = [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]


class Relevance:
    """Masks over the model's bodies, joints and axes, from its Jacobians in a few random poses."""

    def __init__(self, model: mujoco.MjModel) -> None:
        direct = np.isin(model.actuator_trntype, JOINT_MOTORS)
        driven = np.isin(np.arange(model.njnt), model.actuator_trnid[direct, 0])
        touches = _colliding_geoms(model)
        self.contacts = bool(touches.any() or model.nflex)

        # A tree that nothing drives or touches, such as a goal marker, plays no part.
        roots = model.body_rootid
        live = np.r_[roots[model.jnt_bodyid[driven]], roots[model.geom_bodyid[touches]]]
        linked = model.neq or model.ntendon or not direct.all()
        self.bodies = (model.body_weldid > 0) & (np.isin(roots, live) | bool(linked))

        # The joints of a floating base stand for no real bearing.
        owners = model.jnt_bodyid
        on_world = model.body_weldid[model.body_parentid[owners]] == 0
        floating = on_world & (model.body_dofnum[owners] >= 3) & ~driven
        self.joints = self.bodies[owners] & ~floating

        moves, self.centres = _freedoms(model)
        self.centres &= self.bodies[:, None]
        self.gravity_axes = moves[self.bodies].any(axis=0)


def _colliding_geoms(model: mujoco.MjModel) -> Array:
    if model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_CONTACT.value:
        return np.zeros(model.ngeom, bool)
    welds = model.body_weldid[model.geom_bodyid]
    meet = (model.geom_contype[:, None] & model.geom_conaffinity > 0) & (welds[:, None] != welds)
    paired = np.isin(np.arange(model.ngeom), np.r_[model.pair_geom1, model.pair_geom2])
    return meet.any(axis=0) | meet.any(axis=1) | paired


def _freedoms(model: mujoco.MjModel) -> tuple[Array, Array]:
    """Two masks (bodies, 3): the world's axes that a body moves along, and its own that turn."""
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    moves, turns = np.zeros((2, model.nbody, 3), bool)
    linear, angular = np.zeros((2, 3, model.nv))
    for _ in range(POSES):
        mujoco.mj_integratePos(model, data.qpos, rng.uniform(-1, 1, model.nv), 1)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        for body in range(1, model.nbody):
            mujoco.mj_jacBodyCom(model, data, linear, angular, body)
            moves[body] |= np.abs(linear).max(axis=1, initial=0) > 1e-9
            spins = np.square(data.xmat[body].reshape(3, 3).T @ angular).sum(axis=1)
            turns[body] |= spins.sum() - spins > 1e-9  # about one of the other two axes
    return moves, turns
