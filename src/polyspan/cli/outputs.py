"""Making sure, before any trial is spent, that a command's files can be written."""

import itertools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import polyspan as ps
from polyspan.cli.options import check_new
from polyspan.errors import InputError

PICTURE_BYTES = 100_000  # more than a picture of the trials usually takes


def check_outputs(policy: "ps.Policy", out: Path | None, plot: Path | None) -> None:
    from polyspan.pictures import check_format
    from polyspan.policy.export import check_ending, write_policy

    if out and plot and out.resolve() == plot.resolve():
        raise InputError("--out and --plot name the same file")
    if plot:
        check_format(plot)
        _rehearse(plot, lambda path: path.write_bytes(os.urandom(PICTURE_BYTES)))
    if out:
        check_ending(out, policy)
        _rehearse(out, lambda path: write_policy(policy, path))


def numbered_folder(stem: str) -> Path:
    """The first of stem-1, stem-2 and so on that does not exist."""
    return next(p for number in itertools.count(1) if not (p := Path(f"{stem}-{number}")).exists())


def _rehearse(path: Path, write: Callable[[Path], object]) -> None:
    """Write a file of the same name and size on the same disk, and remove it."""
    check_new(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            write(Path(folder, path.name))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
