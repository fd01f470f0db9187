"""The policy file: a safetensors file with a version, a description and a checksum."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.formats import check_version, reason
from polyspan.policy.endings import FORMATS, HEADER, ONNX, POLICY
from polyspan.storage import write_atomically

VERSIONS = (1, 2, 3)  # a description that needs more than version 1 gives its own `format`
KEY = "polyspan.policy"
# An AttributeError is how safetensors reports a dtype that NumPy lacks.
UNREADABLE = (safetensors.SafetensorError, AttributeError, RecursionError, TypeError, ValueError)
ARCHIVE_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
OBJECT_NAME = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")  # module:object
ONNX_START = re.compile(rb"\x08[\x03-\x1f][\x12:]")  # the IR version, then the producer or graph


def write(path: Path, description: Mapping[str, Any], tensors: Mapping[str, Array]) -> None:
    # safetensors stores an array's memory as it lies, so each must be in row-major order.
    arrays = {name: np.array(array, order="C") for name, array in tensors.items()}
    record = {"format": 1, **description, "sha256": ""}
    record["sha256"] = _checksum(record, arrays)
    metadata = {KEY: json.dumps(record, allow_nan=False)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    if not path.is_file():
        raise InputError(f"there is no policy file at {path}{_hint_for_missing(path)}")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            record = json.loads((file.metadata() or {})[KEY])
            version = record["format"]
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        intact = version in VERSIONS and record.get("sha256") == _checksum(record, tensors)
    except KeyError as error:
        raise InputError(f"{path} is a safetensors file, but not a polyspan policy") from error
    except UNREADABLE as error:
        what = _other_format(path) or f"damaged or is not a policy file: {reason(error)}"
        raise InputError(f"{path} is {what}") from error
    if version not in VERSIONS:
        check_version(path, version, VERSIONS[-1])
    if not intact:
        raise InputError(f"{path} is damaged: its checksum does not match its content")
    return record, tensors


def _hint_for_missing(path: Path) -> str:
    """What was probably meant. Stable-Baselines3 adds `.zip` to a name, so people leave it out."""
    for ending in (POLICY, ONNX, ".zip"):
        if (meant := Path(f"{path}{ending}")).is_file():
            what = _other_format(meant) if ending == ".zip" else None
            return f", and {meant} is {what}" if what else f"; did you mean {meant}?"
    if OBJECT_NAME.fullmatch(str(path)) and path.suffix.lower() not in FORMATS:
        return "; if that names a controller, `polyspan imitate` copies it into a policy"
    return ""


def _other_format(path: Path) -> str | None:
    """What a file is, with the remedy, if it is one that people mistake for a policy file."""
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] == b"{":  # where the header of a safetensors file begins
        return None
    if start.startswith(ARCHIVE_STARTS):
        return (
            "a zip archive or a pickle, as Stable-Baselines3 and PyTorch save, and not a polyspan "
            "policy. Opening it could run code, so polyspan never does; load it in a function of "
            "your own and give that as module:function, or make a policy with `polyspan train ENV`"
        )
    ending = ONNX if ONNX_START.match(start) else path.suffix.lower()
    if ending in (ONNX, HEADER):
        return (
            f"{FORMATS[ending]}, which polyspan cannot open as a policy; give the {POLICY} file or "
            "the run folder that it was exported from, or make a policy with `polyspan train ENV`"
        )
    return None


def _checksum(record: Mapping[str, Any], tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps({**record, "sha256": ""}).encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.data)
    return digest.hexdigest()
