"""A search or a monitor on disk: its policy, and one record that is replaced whole."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

from polyspan import __version__
from polyspan.errors import InputError
from polyspan.formats import check_version, reading
from polyspan.policy.policy import Policy, load
from polyspan.storage import LOCK, PathLike, locked, write_atomically

T = TypeVar("T")
Record = Mapping[str, Any]
# Not a run folder's name for it: `load` would then give the unadapted policy for the winner.
POLICY = "unadapted.safetensors"
LOCK_SECONDS = 60


class Outdated(InputError):
    """The folder holds a record that the writer has not seen."""


class Files:
    """The files that a record names. A name depends on the content, so none is rewritten."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.writers: dict[str, Callable[[Path], None]] = {}

    def add(self, name: str, write: Callable[[Path], None]) -> str:
        self.writers[name] = write
        return name

    def path(self, name: str) -> Path:
        if not re.fullmatch(r"[\w-]+\.\w+", name):
            raise ValueError(f"{name!r:.80} is not the name of a file in the folder")
        return self.folder / name

    def write(self) -> None:
        for name, write in self.writers.items():
            if not self.path(name).exists():
                write(self.path(name))


class Folder:
    """`kind` is "search" or "monitor". It writes format `version`, and reads earlier ones too."""

    def __init__(self, path: PathLike, kind: str, version: int) -> None:
        self.path, self.kind, self.version = Path(path).expanduser(), kind, version
        self.record, self.policy = self.path / f"{kind}.json", self.path / POLICY
        self.files = Files(self.path)

    def writing(self, *, new: bool = False) -> AbstractContextManager[None]:
        """Keep other writers waiting."""
        if not new:
            self._check_started()
        elif self.path.exists() and not self._is_ours():
            raise InputError(f"{self.path} holds something else; choose another folder")
        busy = f"{self.path} has been in use for {LOCK_SECONDS} s"
        return locked(self.path, busy, seconds=LOCK_SECONDS)

    def write(self, policy: Policy, record: Record, over: Collection[bytes]) -> bytes:
        """Store `record` and return its hash. One that is there must have a hash in `over`."""
        old = _hash(self.record.read_bytes()) if self.record.exists() else None
        if old is None:
            policy.save(self.policy)
        elif old not in over:
            raise Outdated(
                f"{self.path} holds another {self.kind}, or one that has gone on since it was "
                "loaded; go on with that one, or choose another folder"
            )
        self.files.write()  # first, so that no record is without them
        header = {"format": self.version, "polyspan": __version__}
        header |= {"policy_sha256": _hash(self.policy.read_bytes()).hex()}
        data = (json.dumps({**header, **record}, indent=2, allow_nan=False) + "\n").encode()
        if _hash(data) != old:
            write_atomically(self.record, data)
        return _hash(data)

    def read(self, parse: Callable[[Policy, Record, Files], T]) -> tuple[T, bytes]:
        """What `parse` makes of the stored policy and record, and the record's hash."""
        self._check_started()
        data, policy = self.record.read_bytes(), load(self.policy)
        with reading(f"{self.record} does not describe a {self.kind}"):
            record = json.loads(data)
            if record["format"] not in range(1, self.version):
                check_version(self.record, record["format"], self.version)
            if record["policy_sha256"] != _hash(self.policy.read_bytes()).hex():
                raise ValueError(f"{POLICY} is not the policy that the {self.kind} began with")
            return parse(policy, record, self.files), _hash(data)

    def _check_started(self) -> None:
        if not self.record.is_file():
            raise InputError(
                f"there is no {self.kind} in {self.path}; start or save one there first"
            )

    def _is_ours(self) -> bool:
        """Whether it holds our record, or at most what a first save that was killed has left."""
        if not self.path.is_dir():
            return False
        names = {file.name for file in self.path.iterdir() if not file.name.startswith(".")}
        others = {name for name in names if not name.startswith(("log-", "grown-"))}
        killed = others == {POLICY} and (self.path / LOCK).exists()
        return self.record.name in names or not names or killed


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
