"""Reading and compiling a model file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import mujoco
import numpy as np

from polyspan.envs.mujoco.family import is_xml_text
from polyspan.errors import InputError

SLIDE = mujoco.mjtJoint.mjJNT_SLIDE


class Compiled(NamedTuple):
    spec: mujoco.MjSpec
    model: mujoco.MjModel


def read_model(source: str | Path) -> Compiled:
    """Compile a model from its path or its XML text, so that every parameter can be edited."""
    with named_errors(source):
        spec, total_mass = read_spec(source)
        for body in spec.bodies:
            # MuJoCo gives a lone, centred body a diagonal mass matrix, which fixes its centre.
            if any(joint.type != SLIDE for joint in body.joints):
                body.simple = False
        model = spec.compile()
    if total_mass > 0:
        mujoco.mj_setTotalmass(model, total_mass)
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return Compiled(spec, model)


def read_spec(source: str | Path) -> tuple[mujoco.MjSpec, float]:
    """The model as written, and the total mass that it asks for, or 0.

    Gymnasium's files and their copies use attributes that MuJoCo has deprecated. They are taken
    out before MuJoCo sees them, which keeps such files loading, and with no warning.
    """
    inline = is_xml_text(source)
    root = ElementTree.fromstring(source if inline else Path(source).read_bytes())  # type: ignore[arg-type]
    totals = [float(each.attrib.pop("settotalmass", 0)) for each in root.findall("compiler")]
    for size in root.findall("size"):
        for name in ("nstack", "njmax", "nconmax"):
            size.attrib.pop(name, None)
    text = ElementTree.tostring(root, encoding="unicode")
    if inline:
        spec = mujoco.MjSpec.from_string(text)
    else:  # under its own path, so that its includes and assets are found
        spec = mujoco.MjSpec.from_file(str(source), include={str(source): text.encode()})
    return spec, np.max(totals, initial=0)


@contextmanager
def named_errors(source: str | Path) -> Iterator[None]:
    """Report a missing or broken model as an `InputError` that names it."""
    name = "the model" if is_xml_text(source) else f"the model {source}"
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    except ElementTree.ParseError as error:
        raise InputError(f"{name} is not valid XML: {error}") from error
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load {name}: {' '.join(str(error).split())}") from error
