"""Writing that survives a crash or a rival: a file is replaced whole, and a folder has a lock."""

import os
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from polyspan.errors import InputError

PathLike = str | os.PathLike[str]
DRAFTS = ".*.part"  # what a killed process can leave behind
LOCK = ".lock"
RENAME_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 1, 2)  # seconds between tries, on Windows


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFTS.replace("*", uuid.uuid4().hex))
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            _sync(file.fileno())
        _rename(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
    _sync_names(path.parent)


def _sync(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache, which may reorder the writes."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # network file systems offer only `fsync`
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def _rename(draft: Path, path: Path) -> None:
    """Windows cannot replace a file while a reader or a virus scanner has it open, so wait."""
    for pause in RENAME_PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(pause)
    draft.replace(path)


def _sync_names(folder: Path) -> None:
    """Without this, a power cut could undo a rename and yet keep a later one."""
    # Windows cannot open a folder, and some file systems cannot sync one. The file is in place
    # by now, so an error would only report a write that worked as failed.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def locked(
    folder: Path, busy: str, *, seconds: float = 0, subfolders: Iterable[str] = ()
) -> Iterator[None]:
    """Be the only writer of `folder`, and clear away the drafts of one that was killed.

    `busy` is the error if another holds on for `seconds`. A process that dies lets go.
    """
    import filelock  # here, since loading a policy must not need it

    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / LOCK).acquire(timeout=seconds)
    except filelock.Timeout:
        raise InputError(busy) from None
    with held:
        for name in (".", *subfolders):
            for draft in (folder / name).glob(DRAFTS):
                draft.unlink(missing_ok=True)
        yield


def is_vacant(path: Path) -> bool:
    """Whether nothing is at `path`, or a folder with no more than a lock and drafts."""
    if not path.is_dir():
        return not path.exists()
    return all(file.name == LOCK or file.match(DRAFTS) for file in path.iterdir())
