"""A user's own `Robot`, checked before it is used."""

import copy
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from polyspan.envs.family import Variant
from polyspan.envs.mujoco.factors import FACTORS
from polyspan.envs.mujoco.family import is_xml_text
from polyspan.envs.mujoco.robot import Robot
from polyspan.errors import InputError
from polyspan.settings import Bounds, Weight, checked


def own_robot(source: Any) -> Robot | None:
    """A checked copy of the robot that `source` is, or is the class of, if any."""
    if isinstance(source, type) and issubclass(source, Robot):
        if inspect.isabstract(source):
            raise InputError(f"{source.__name__} needs a method reward")
        source = source()
    if not isinstance(source, Robot):
        return None
    if source._checked:
        return source
    robot = copy.deepcopy(source)
    try:
        _check_attributes(robot)
    except InputError as error:
        raise InputError(f"{robot.id}: {error}") from None
    robot.model = _located(robot)
    parameters = robot.parameters  # which loads the model and runs the methods
    if unmatched := robot.parts.keys() - parameters.keys():
        raise InputError(f"{robot.id}: no geom has a name that the part {min(unmatched)!r} matches")
    for name, variant in robot.variants.items():
        for key, value in variant.factors.items():
            if key not in parameters:
                raise InputError(
                    f"{robot.id}: the variant {name!r} changes {key!r}, which is no factor"
                )
            parameters[key].checked(key, value)
    robot._checked = True
    return robot


def _check_attributes(robot: Robot) -> None:
    if not isinstance(getattr(robot, "model", None), str | Path):
        raise InputError('it needs the path of its MuJoCo model, such as model = "arm.xml"')
    if isinstance(type(robot).factors, Mapping):
        raise InputError("its factors come from its model; add your own as parts or weights")
    if not isinstance(type(robot).dt, property):
        raise InputError("its dt is the model's timestep times substeps; set those instead")
    robot.limit = checked("limit", robot.limit, Annotated[int, Bounds(1, 2**31 - 1)])
    robot.substeps = checked("substeps", robot.substeps, Annotated[int, Bounds(1, 100_000)])
    for gymnasiums, ours in (("frame_skip", "substeps"), ("max_episode_steps", "limit")):
        if getattr(robot, gymnasiums, getattr(robot, ours)) != getattr(robot, ours):
            raise InputError(f"its {gymnasiums} would be ignored; set {ours} instead")
    checked("start_spread", robot.start_spread, Weight)
    for part, patterns in robot.parts.items():
        checked(f"the geom names of the part {part!r}", patterns, tuple[str, ...])
        if part in FACTORS:
            raise InputError(f"the part {part!r} has the name of another factor")
    for term, weight in robot.weights.items():
        checked(f"the weight {term!r}", weight, float)
    for name, variant in robot.variants.items():
        if not isinstance(variant, Variant):
            raise InputError(f"the variant {name!r} must be a polyspan.Variant")


def _located(robot: Robot) -> str | Path:
    """A relative path starts beside the file that defines the class, or else where we are."""
    if is_xml_text(robot.model):
        return robot.model
    path = Path(robot.model).expanduser()
    # A path that was set on the object came from its caller, not from the class's file.
    owner = next((kind for kind in type(robot).__mro__ if "model" in vars(kind)), None)
    if owner and "model" not in vars(robot):
        script = getattr(sys.modules.get(owner.__module__), "__file__", None)
        if script and (beside := Path(script).parent / path).exists():
            path = beside
    return path.absolute()
