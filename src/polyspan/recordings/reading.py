"""`read_logs`: recordings from whatever the user has."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from polyspan.errors import InputError
from polyspan.policy.spaces import Space
from polyspan.recordings.logs.files import read_file
from polyspan.recordings.logs.options import ReadOptions
from polyspan.recordings.logs.table import check_size
from polyspan.recordings.recording import Recording
from polyspan.storage import PathLike

SUFFIXES = (".csv", ".tsv", ".npz")  # of the files that are read from a folder

Logs: TypeAlias = Recording | PathLike | Iterable["Logs"]


def read_logs(
    sources: Logs, observation_space: Space, action_space: Space, **options: Any
) -> list[Recording]:
    """A `Recording` for each episode in `sources`, or for each part of one that has gaps.

    Args:
        sources: A recording, a CSV, TSV or NPZ file, a folder of such files, or a list of these.
        observation_space: The environment's, which the recordings must fit.
        action_space: Likewise.
        **options: The fields of `ReadOptions`. They apply to each file that polyspan did not write.
    """
    how, found = ReadOptions.of(options), list(_expanded(sources))
    if not found:
        raise InputError("no recordings or log files were given")
    paths = [source for source in found if isinstance(source, Path)]
    check_size(paths[0] if len(paths) == 1 else "the files", sum(p.stat().st_size for p in paths))
    spaces = {"observations": observation_space, "actions": action_space}
    recordings = []
    for source in found:
        if isinstance(source, Path):
            recordings += [Recording(**fields) for fields in read_file(source, how, spaces)]
        else:
            recordings.append(source)
    return [each.for_spaces(observation_space, action_space) for each in recordings]


def _expanded(sources: Logs) -> Iterator[Recording | Path]:
    if isinstance(sources, Recording):
        yield sources
    elif isinstance(sources, str | os.PathLike):
        path = Path(sources).expanduser()
        if not path.exists():
            raise InputError(f"there is no log file or folder {path}")
        yield from _logs_in(path) if path.is_dir() else [path]
    elif isinstance(sources, Iterable) and not isinstance(sources, Mapping | bytes):
        if hasattr(sources, "shape"):
            raise InputError("an array is not a log; use ps.Recording(observations, actions)")
        for source in sources:
            yield from _expanded(source)
    else:
        raise InputError(f"expected a Recording, a log file or a folder, not {sources!r:.80}")


def _logs_in(folder: Path) -> list[Path]:
    """In the order that people count in: run2 before run10. Hidden and lock files are skipped."""
    files = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in SUFFIXES and path.name[0] not in ".~" and path.is_file()
    ]
    if not files:
        raise InputError(f"the folder {folder} has no file that ends in {', '.join(SUFFIXES)}")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name))
