"""Making sure, before any trial is spent, that a command's files can be written."""

import itertools
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polyspan as ps
from polyspan.cli.options import check_new
from polyspan.errors import InputError

TYPICAL_BYTES = 100_000  # more than a picture of the trials, or a small policy, usually takes


def check_outputs(policy: "ps.Policy | None", out: Path | None, plot: Path | None) -> None:
    """With no `policy` yet, as for a controller, a file of a typical size stands in for it."""
    from polyspan.pictures import check_format
    from polyspan.policy.export import check_ending, write_policy

    if out and plot and out.resolve() == plot.resolve():
        raise InputError("--out and --plot name the same file")
    if plot:
        check_format(plot)
        _rehearse(plot, _write_noise)
    if out:
        check_ending(out, policy)
        _rehearse(out, partial(write_policy, policy) if policy else _write_noise)


def write_result(policy: "ps.Policy", out: Path) -> None:
    """If the export is refused, write a policy file, so that the work is not lost."""
    from polyspan.policy.endings import POLICY
    from polyspan.policy.export import write_policy

    try:
        write_policy(policy, out)
    except InputError as error:
        stems = itertools.chain([out.stem], (f"{out.stem}-{n}" for n in itertools.count(2)))
        spare = next(p for stem in stems if not (p := out.with_name(stem + POLICY)).exists())
        policy.save(spare)
        raise InputError(
            f"{out} was not written: {error}. The policy is in {spare}, for `polyspan export`"
        ) from error


def numbered_folder(stem: str) -> Path:
    """The first of stem-1, stem-2 and so on that does not exist."""
    return next(p for number in itertools.count(1) if not (p := Path(f"{stem}-{number}")).exists())


def _write_noise(path: Path) -> None:
    path.write_bytes(os.urandom(TYPICAL_BYTES))


def _rehearse(path: Path, write: Callable[[Path], object]) -> None:
    """Write a file of the same name and size on the same disk, and remove it."""
    check_new(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            write(Path(folder, path.name))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
