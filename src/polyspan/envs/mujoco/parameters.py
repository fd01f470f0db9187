"""The parameters of a MuJoCo model, each with the entries of the model that it changes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from polyspan.envs.family import MAX_FACTOR, Parameter
from polyspan.envs.mujoco.factors import FACTORS, factor, part_factor
from polyspan.envs.mujoco.relevance import JOINT_MOTORS, Relevance
from polyspan.envs.ranges import Range
from polyspan.settings import Bounds

ALL = slice(None)
ANY = Bounds(-MAX_FACTOR, MAX_FACTOR)
EARTH = 9.81
Joint = mujoco.mjtJoint
SCALAR_JOINTS = (int(Joint.mjJNT_HINGE), int(Joint.mjJNT_SLIDE))
# For each quantity of a joint: its fields, and the most that is fitted where the model has none,
# as a multiple of the inertia that the joint moves.
JOINT_QUANTITIES = {
    "damping": (("dof_damping", "dof_dampingpoly"), 100),
    "spring": (("jnt_stiffness", "jnt_stiffnesspoly"), 1000),
    "armature": (("dof_armature",), 20),
}


class Target(NamedTuple):
    """Entries of one field of `MjModel`."""

    field: str
    where: Any = ALL
    unsigned: bool = False  # whether they take only the magnitude of a multiplier


class Edit(NamedTuple):
    """A multiplier multiplies its targets, and an offset is added to them."""

    name: str
    parameter: Parameter
    targets: list[Target]


def model_edits(model: mujoco.MjModel, parts: Iterable[str]) -> dict[str, Edit]:
    """Every parameter of `model`: first those that change it throughout, then the detailed ones."""
    relevant = Relevance(model)
    edits = (
        *_broad(model, relevant, parts),
        *_gravity(model, relevant),
        *_motors(model),
        *_bodies(model, relevant),
        *_joints(model, relevant),
    )
    return {edit.name: edit for edit in edits}


def _broad(model: mujoco.MjModel, relevant: Relevance, parts: Iterable[str]) -> Iterator[Edit]:
    def edit(name: str, targets: Iterable[Target], fitted: bool = True) -> Edit:
        return Edit(name, factor(FACTORS[name], fitted=fitted), list(targets))

    pulls = bool(model.opt.gravity[relevant.gravity_axes].any())
    yield edit("gravity", [Target("opt.gravity")], pulls)
    # The floor's too, since a contact takes the larger friction of its two geoms.
    frictions = ("geom_friction", "pair_friction", "flex_friction")
    yield edit("friction", map(Target, frictions), relevant.contacts)
    for part in parts:
        yield Edit(part, part_factor(part), [])
    yield edit("motor", (t for index in range(model.nactuator) for t in _force(model, index)))
    yield Edit("mass", factor(FACTORS["mass"], positive=True), _inertial(ALL))
    for name, (fields, _) in JOINT_QUANTITIES.items():
        if getattr(model, fields[0]).any():
            yield edit(name, map(Target, fields))


def _gravity(model: mujoco.MjModel, relevant: Relevance) -> Iterator[Edit]:
    gravity = model.opt.gravity
    reach = max(float(np.linalg.norm(gravity)), EARTH)
    for index, axis in enumerate("xyz"):
        along = gravity[index] != 0 and np.count_nonzero(gravity) == 1  # the factor covers it
        fitted = Range(-reach, reach) if relevant.gravity_axes[index] and not along else None
        parameter = Parameter(f"m/s² added to gravity along {axis}", 0.0, ANY, fitted)
        yield Edit(f"gravity.{axis}", parameter, [Target("opt.gravity", index)])


def _motors(model: mujoco.MjModel) -> Iterator[Edit]:
    names = [model.actuator(index).name for index in range(model.nactuator)]
    for index in np.flatnonzero(np.isin(model.actuator_trntype, JOINT_MOTORS)).tolist():
        joint = model.joint(model.actuator_trnid[index, 0]).name
        if not names[index] and joint not in names:
            names[index] = joint
    for index, name in enumerate(names):
        parameter = Parameter(f"the force of the motor {name or index}", 1.0, ANY, Range(-20, 20))
        yield Edit(f"motor.{name or index}", parameter, _force(model, index))


def _force(model: mujoco.MjModel, actuator: int) -> list[Target]:
    """What scales an actuator's force. A servo's gear would move its set point instead."""
    is_servo = model.actuator_biastype[actuator] == int(mujoco.mjtBias.mjBIAS_AFFINE)
    if is_servo and model.actuator_gaintype[actuator] == int(mujoco.mjtGain.mjGAIN_FIXED):
        return [
            Target("actuator_gainprm", (actuator, 0)),
            Target("actuator_biasprm", (actuator, slice(3)), unsigned=True),
            Target("actuator_forcerange", actuator, unsigned=True),
        ]
    first = model.actuator_outadr[actuator]
    return [Target("actuator_gear", slice(first, first + model.actuator_outnum[actuator]))]


def _inertial(bodies: int | slice) -> list[Target]:
    return [Target("body_mass", bodies), Target("body_inertia", bodies)]


def _bodies(model: mujoco.MjModel, relevant: Relevance) -> Iterator[Edit]:
    bodies = np.flatnonzero((model.body_weldid > 0) & (model.body_mass > 0)).tolist()
    names = {body: model.body(body).name or body for body in bodies}
    for body, name in names.items():
        what = f"the mass and inertia of {name}"
        parameter = factor(what, positive=True, fitted=relevant.bodies[body])
        yield Edit(f"mass.{name}", parameter, _inertial(body))
    for body, name in names.items():
        if model.body_simple[body]:  # MuJoCo cannot move the centre of such a body
            continue
        # About half the length of a rod with this body's mass and inertia.
        reach = float(f"{np.sqrt(3 * model.body_inertia[body].max() / model.body_mass[body]):.2g}")
        for index, axis in enumerate("xyz"):
            fitted = Range(-reach, reach) if relevant.centres[body, index] and reach else None
            what = f"metres added to the centre of mass of {name}, along its own {axis}"
            target = Target("body_ipos", (body, index))
            yield Edit(f"centre.{name}.{axis}", Parameter(what, 0.0, ANY, fitted), [target])


def _joints(model: mujoco.MjModel, relevant: Relevance) -> Iterator[Edit]:
    for joint in np.flatnonzero(model.jnt_type != int(Joint.mjJNT_FREE)).tolist():
        name, fitted = model.joint(joint).name or joint, bool(relevant.joints[joint])
        first = model.jnt_dofadr[joint]
        dofs = slice(first, first + np.count_nonzero(model.dof_jntid == joint))
        inertia = float(model.dof_M0[dofs].max())

        for quantity, (fields, multiple) in JOINT_QUANTITIES.items():
            targets = [Target(field, dofs if field[:3] == "dof" else joint) for field in fields]
            what = f"the {quantity} of the joint {name}"
            if getattr(model, fields[0])[targets[0].where].any():
                yield Edit(f"{quantity}.{name}", factor(what, fitted=fitted), targets)
            else:
                parameter = _added(f"{what}, in SI units", 0.0, multiple * inertia, fitted)
                yield Edit(f"added_{quantity}.{name}", parameter, targets[:1])

        stock = float(model.dof_frictionloss[dofs].min())
        most = max(20 * stock, 10 * inertia, _strongest_motor(model, joint) / 2)
        what = f"N·m or N added to the dry friction of the joint {name}"
        target = Target("dof_frictionloss", dofs)
        yield Edit(f"dry_friction.{name}", _added(what, stock, most, fitted), [target])

        if model.jnt_limited[joint] and model.jnt_type[joint] in SCALAR_JOINTS:
            reach = float(f"{0.45 * np.ptp(model.jnt_range[joint]):.2g}")  # the ends cannot cross
            for index, end in enumerate(("low", "high")):
                what = f"radians or metres added to the {end} limit of the joint {name}"
                parameter = Parameter(what, 0.0, ANY, Range(-reach, reach) if fitted else None)
                yield Edit(f"limit.{name}.{end}", parameter, [Target("jnt_range", (joint, index))])


def _added(description: str, stock: float, most: float, fitted: bool) -> Parameter:
    """An offset to a quantity that is `stock` in the model, and cannot be negative."""
    least = 0.0 - stock
    usual = Range(least, min(float(f"{most:.2g}"), MAX_FACTOR)) if fitted and most else None
    return Parameter(description, 0.0, Bounds(least, MAX_FACTOR), usual)


def _strongest_motor(model: mujoco.MjModel, joint: int) -> float:
    """The largest force that a motor with a limited control puts on `joint`, or 0."""
    drives = np.isin(model.actuator_trntype, JOINT_MOTORS) & (model.actuator_trnid[:, 0] == joint)
    gears = model.actuator_gear[model.actuator_outadr[drives], 0]
    controls = np.abs(model.actuator_ctrlrange[model.actuator_ctrladr[drives]]).max(axis=1)
    return float(np.abs(gears * model.actuator_gainprm[drives, 0] * controls).max(initial=0))
