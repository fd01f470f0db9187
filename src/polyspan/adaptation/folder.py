"""A search or a monitor on disk: its policy, and one record that is replaced whole."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from polyspan import __version__
from polyspan.errors import InputError
from polyspan.formats import check_version, reading
from polyspan.policy.policy import Policy, load
from polyspan.storage import LOCK, PathLike, locked, write_atomically

if TYPE_CHECKING:
    from polyspan.policy.user_controller import UserController

T = TypeVar("T")
Record = Mapping[str, Any]
# Not a run folder's name for it: `load` would then give the unadapted policy for the winner.
POLICY = "unadapted.safetensors"
LOCK_SECONDS = 60
NAMED_BY_CONTENT = re.compile(r"(log-\w+|grown)-[0-9a-f]{12}\.(csv|safetensors)")


class Outdated(InputError):
    """The folder holds a record that the writer has not seen."""


class Files:
    """The files that a record names. A name depends on the content, so none is rewritten."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.controller: UserController | None = None  # the user's, if they give it again
        self.writers: dict[str, Callable[[Path], None]] = {}

    def add(self, name: str, write: Callable[[Path], None]) -> str:
        self.writers[name] = write
        return name

    def path(self, name: str) -> Path:
        if not re.fullmatch(r"[\w-]+\.\w+", name):
            raise ValueError(f"{name!r:.80} is not the name of a file in the folder")
        return self.folder / name

    def policy(self, name: str) -> Policy:
        policy = load(self.path(name))
        if self.controller and policy.residual:
            from polyspan.policy.attaching import with_controller

            return with_controller(policy, self.controller)
        return policy

    def remove_superseded(self) -> None:
        """Remove the files of earlier records, once a new record has been written."""
        for path in self.folder.iterdir():
            if NAMED_BY_CONTENT.fullmatch(path.name) and path.name not in self.writers:
                path.unlink(missing_ok=True)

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

    def check_is_free(self) -> None:
        """Refuse now a folder in which a new record could not be saved."""
        self._check_is_ours()
        if self.record.exists():
            raise self._outdated()

    def writing(self, *, new: bool = False) -> AbstractContextManager[None]:
        """Keep other writers waiting."""
        if not new:
            self._check_started()
        else:
            self._check_is_ours()
        busy = f"{self.path} has been in use for {LOCK_SECONDS} s"
        return locked(self.path, busy, seconds=LOCK_SECONDS)

    def write(self, policy: Policy | None, record: Record, over: Collection[bytes]) -> bytes:
        """Store `record` and return its hash. One that is there must have a hash in `over`."""
        old = _hash(self.record.read_bytes()) if self.record.exists() else None
        if old is None and policy:
            policy.save(self.policy)
        elif old and old not in over:
            raise self._outdated()
        self.files.write()  # first, so that no record is without them
        header: dict[str, Any] = {"format": self.version, "polyspan": __version__}
        header |= {"policy_sha256": policy and _hash(self.policy.read_bytes()).hex()}
        data = (json.dumps({**header, **record}, indent=2, allow_nan=False) + "\n").encode()
        if _hash(data) != old:
            write_atomically(self.record, data)
        return _hash(data)

    def read(self, parse: Callable[[Any, Record, Files], T]) -> tuple[T, bytes]:
        """What `parse` makes of the stored policy and record, and the record's hash.

        The policy is None for a monitor that only watches a controller.
        """
        self._check_started()
        while True:
            data = self.record.read_bytes()
            try:
                return self._parsed(data, parse), _hash(data)
            except (InputError, FileNotFoundError):
                if self.record.read_bytes() == data:  # or else a writer has removed its files
                    raise

    def _parsed(self, data: bytes, parse: Callable[[Any, Record, Files], T]) -> T:
        complaint = f"{self.record} does not describe a {self.kind}"
        with reading(complaint):
            record = json.loads(data)
            if record["format"] not in range(1, self.version):
                check_version(self.record, record["format"], self.version)
            checksum = record["policy_sha256"]
        without = checksum is None and self.kind == "monitor" and "controller" in record
        policy = None if without else self.files.policy(POLICY)
        with reading(complaint):
            if policy and checksum != _hash(self.policy.read_bytes()).hex():
                raise ValueError(f"{POLICY} is not the policy that the {self.kind} began with")
            return parse(policy, record, self.files)

    def _check_started(self) -> None:
        if not self.record.is_file():
            raise InputError(
                f"there is no {self.kind} in {self.path}; start or save one there first"
            )

    def _outdated(self) -> Outdated:
        return Outdated(
            f"{self.path} holds another {self.kind}, or one that has gone on since it was "
            "loaded; go on with that one, or choose another folder"
        )

    def _check_is_ours(self) -> None:
        if self.path.exists() and not self._is_ours():
            raise InputError(f"{self.path} holds something else; choose another folder")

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
