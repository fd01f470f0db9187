"""Compile a robot's model with its factors, so that MuJoCo derives everything that follows."""

import warnings
from collections.abc import Mapping
from fnmatch import fnmatchcase
from importlib.resources import files

import mujoco

from polyspan.envs.mujoco.robot import Robot
from polyspan.errors import InputError

ARENA_BYTES = 2**20  # ample with every geom in contact; the default is over 10 MB for each lane


def compile_model(robot: Robot, factors: Mapping[str, float]) -> mujoco.MjModel:
    xml = files("gymnasium").joinpath("envs", "mujoco", "assets", robot.xml)
    spec = mujoco.MjSpec.from_string(xml.read_text(encoding="utf-8"))
    spec.nstack, spec.memory = -1, ARENA_BYTES
    # Left to the compiler, a fixed total would take a heavier limb's gain from the other parts.
    total_mass, spec.compiler.settotalmass = spec.compiler.settotalmass, -1
    stock = spec.compile()

    spec.option.gravity *= factors["gravity"]
    for joint in spec.joints:
        joint.damping *= factors["damping"]
    for actuator in spec.actuators:
        actuator.gear *= factors["motor"]
    for geom in spec.geoms:
        geom.friction *= factors["friction"]  # the floor's too: a contact takes the larger one
        for part, patterns in robot.parts.items():
            if any(fnmatchcase(geom.name, pattern) for pattern in patterns):
                _resize(geom, stock.geom(geom.name).size[1], factors[part])

    try:
        with warnings.catch_warnings(action="error", category=UserWarning):  # a singular inertia
            model = spec.compile()
        if total_mass > 0:
            growth = model.body_mass.sum() / stock.body_mass.sum()
            mujoco.mj_setTotalmass(model, total_mass * growth)
            mujoco.mj_setConst(model, mujoco.MjData(model))
    except (ValueError, UserWarning, mujoco.FatalError) as error:
        changes = ", ".join(f"{name} ×{value:g}" for name, value in factors.items() if value != 1)
        reason = str(error).splitlines()[0].removeprefix("Error: ")
        raise InputError(f"MuJoCo cannot build {robot.id} with {changes}: {reason}") from error
    return model


def _resize(geom: mujoco.MjsGeom, half_length: float, factor: float) -> None:
    """Multiply the radius and the mass of a capsule, or of a sphere, whose length is zero."""
    radius = geom.size[0]
    geom.size[0] = radius * factor
    # The volume, 2πr²(h + 2r/3), grows by more than the factor; the density makes up for it.
    geom.density *= (half_length + radius * 2 / 3) / (half_length + geom.size[0] * 2 / 3) / factor
