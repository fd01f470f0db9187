"""The policy file: a safetensors file with a version, a description and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.formats import check_version, reason
from polyspan.storage import write_atomically

FORMAT = 1
KEY = "polyspan.policy"
# An AttributeError is how safetensors reports a dtype that NumPy lacks.
UNREADABLE = (safetensors.SafetensorError, AttributeError, RecursionError, TypeError, ValueError)


def write(path: Path, description: Mapping[str, Any], tensors: Mapping[str, Array]) -> None:
    # safetensors stores an array's memory as it lies, so each must be in row-major order.
    arrays = {name: np.array(array, order="C") for name, array in tensors.items()}
    record = {"format": FORMAT, **description, "sha256": ""}
    record["sha256"] = _checksum(record, arrays)
    metadata = {KEY: json.dumps(record, allow_nan=False)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    if not path.is_file():
        raise InputError(f"there is no policy file at {path}")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            record = json.loads((file.metadata() or {})[KEY])
            version = record["format"]
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        intact = version == FORMAT and record.get("sha256") == _checksum(record, tensors)
    except KeyError as error:
        raise InputError(f"{path} is a safetensors file, but not a polyspan policy") from error
    except UNREADABLE as error:
        raise InputError(f"{path} is damaged or is not a policy file: {reason(error)}") from error
    check_version(path, version, FORMAT)
    if not intact:
        raise InputError(f"{path} is damaged: its checksum does not match its content")
    return record, tensors


def _checksum(record: Mapping[str, Any], tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps({**record, "sha256": ""}).encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.data)
    return digest.hexdigest()
