"""The run folder: what a run writes, and what a resumed one finds."""

import json
import platform
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import tomli_w

from polyspan import __version__
from polyspan.errors import InputError
from polyspan.formats import check_version, reading
from polyspan.pictures import draw_returns
from polyspan.policy.policy import FILE_NAME, Policy, load
from polyspan.redaction import scrubbed
from polyspan.settings import read_toml
from polyspan.storage import is_vacant, locked, write_atomically
from polyspan.training.run import checkpoint

FORMAT = 1
RECORD, SETTINGS, IDENTITY = "run.json", "settings.toml", "identity.json"
START, CHECKPOINT, HISTORY = (f"{name}.safetensors" for name in ("start", "checkpoint", "history"))


def versions() -> dict[str, str]:
    found = {"polyspan": __version__, "python": platform.python_version()}
    return found | {name: metadata.version(name) for name in ("jax", "numpy", "gymnasium")}


class RunFolder:
    """A new folder is untouched until `begin`. The lock is held until `closing` is closed."""

    def __init__(self, path: Path, resume: bool, closing: ExitStack) -> None:
        self.path, self.closing = path, closing
        self.origin: Mapping[str, Any] = {}  # of the run that it holds
        self.identity: Mapping[str, Any] | None = None  # of its environment
        self.start: Policy | None = None
        self.policy: Policy | None = None
        self.checkpoint: checkpoint.Checkpoint | None = None
        if resume and (path / RECORD).is_file():
            self._lock()
            self._read()
        else:
            self._check_unused()

    @property
    def finished(self) -> Policy | None:
        return None if not self.policy or self.policy.origin.get("unfinished") else self.policy

    def begin(self, origin: Mapping[str, Any], identity: object, start: Policy | None) -> None:
        if not self.origin:
            self._lock()
            self._check_unused()  # another run may have come and gone since
            sources = {key: origin[key] for key in ("env", "start", "settings") if key in origin}
            fields = {"format": FORMAT, **sources, "versions": versions()}
            record = json.dumps(fields, indent=2)
            write_atomically(self.path / RECORD, f"{record}\n".encode())
        if not self.identity:
            write_atomically(self.path / IDENTITY, json.dumps(identity).encode())
        write_atomically(self.path / SETTINGS, tomli_w.dumps(origin["settings"]).encode())
        if start and not self.start:
            start.save(self.path / START)

    def store(self, policy: Policy, state: checkpoint.Checkpoint) -> None:
        policy.save(self.path / FILE_NAME)  # first, so that no checkpoint is without a policy
        checkpoint.write(self.path / CHECKPOINT, state)

    def finish(self, policy: Policy) -> None:
        history, named = policy.history, policy.origin["settings"]
        assert history is not None
        columns = history.ended_at, history.returns, history.lengths, history.stressed
        rows = ("{},{:.9g},{},{}".format(*row) for row in zip(*columns, strict=True))
        lines = ["steps,return,length,stressed", *rows]
        write_atomically(self.path / "episodes.csv", "\n".join([*lines, ""]).encode())
        title = (
            f"{policy.origin['env']['name']}: {named['algo']['name']}, {named['method']['name']}"
        )
        draw_returns(history, named["smoothing"], title, self.path / "returns.png")
        checkpoint.write(self.path / HISTORY, checkpoint.Checkpoint(policy.origin, history))
        policy.save(self.path / FILE_NAME)  # last, since it marks the run as finished
        (self.path / CHECKPOINT).unlink(missing_ok=True)

    def _check_unused(self) -> None:
        path = self.path
        if (path / RECORD).is_file():
            raise InputError(
                f"{path} holds a run, and a run is never overwritten; resume it, or choose "
                "another folder"
            )
        if not is_vacant(path):
            raise InputError(
                f"{path} already exists, and is never overwritten; choose another folder"
            )

    def _lock(self) -> None:
        busy = f"another run is writing to {self.path}; wait for it, or choose another folder"
        self.closing.enter_context(locked(self.path, busy))

    def _read(self) -> None:
        path = self.path
        self.origin = scrubbed(_record(path))
        if (path / IDENTITY).exists():
            with reading(f"{path / IDENTITY} is damaged"):
                self.identity = dict(json.loads((path / IDENTITY).read_bytes()))
        self.start, self.policy = (
            load(path / name) if (path / name).exists() else None for name in (START, FILE_NAME)
        )
        if self.finished and (path / HISTORY).exists():
            self.policy = replace(self.finished, history=checkpoint.read(path / HISTORY).history)
        elif not self.finished and (path / CHECKPOINT).exists():
            self.checkpoint = checkpoint.read(path / CHECKPOINT)
            self.origin = scrubbed(self.checkpoint.origin)  # unlike the record, it has a checksum


def _record(folder: Path) -> dict[str, Any]:
    path = folder / RECORD
    with reading(f"{path} is damaged"):
        record = json.loads(path.read_bytes())
        check_version(path, record["format"], FORMAT)
        env = dict(record["env"])
    # The first records had their settings only beside them.
    return record | {"env": env, "settings": record.get("settings") or read_toml(folder / SETTINGS)}
