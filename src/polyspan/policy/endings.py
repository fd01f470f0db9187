"""The ending of a file's name picks the format in which a policy is written."""

from pathlib import Path

from polyspan.errors import InputError

POLICY, ONNX, HEADER = ".safetensors", ".onnx", ".h"
FORMATS = {POLICY: "a policy file", ONNX: "an ONNX model", HEADER: "a C header"}


def format_of(path: Path, default: str) -> str:
    """The key of `FORMATS` that `path` asks for. A name with no ending gets the `default`."""
    ending = path.suffix.lower()
    if not ending[1:2].isalpha():  # the ".5" of "mass-1.5" is no ending
        return default
    if ending not in FORMATS:
        known = ", ".join(f"{key} for {name}" for key, name in FORMATS.items())
        raise InputError(f"{path} has the unknown file ending {path.suffix!r}; use {known}")
    return ending
