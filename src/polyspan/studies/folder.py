"""The study folder. Results are filed under their fingerprints, and none is ever removed."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from polyspan.envs.identity import Record, differences
from polyspan.errors import InputError
from polyspan.formats import check_version
from polyspan.storage import is_vacant, locked, write_atomically
from polyspan.studies.changes import reasons
from polyspan.studies.jobs import Job
from polyspan.studies.sources import digest
from polyspan.studies.work.base import Result

FORMAT = 1
RESULTS, POLICIES, ENVIRONMENTS = "results", "policies", "environments"
ENVIRONMENT_NAME = re.compile(r"[0-9a-f]{20}-[0-9a-f]{20}")


class StudyFolder:
    """Making one writes nothing. `kind` names what runs the jobs, and the file that says so."""

    def __init__(self, path: Path, kind: str = "study") -> None:
        self.path, self.kind, self.marker = path, kind, path / f"{kind}.json"
        if self.marker.is_file():
            check_version(self.marker, (_read(self.marker) or {}).get(f"polyspan_{kind}"), FORMAT)
        elif not is_vacant(path):
            raise InputError(f"{path} holds something other than a {kind}; choose another folder")

    @contextmanager
    def writing(self) -> Iterator[None]:
        busy = f"another {self.kind} is writing to {self.path}; wait for it"
        with locked(self.path, busy, subfolders=(RESULTS, POLICIES, ENVIRONMENTS)):
            write_atomically(self.marker, json.dumps({f"polyspan_{self.kind}": FORMAT}).encode())
            yield

    def policy_path(self, job: Job) -> Path:
        return self.path / POLICIES / f"{job.key}.safetensors"

    def stored_name(self, code: str, record: Record) -> str | None:
        """The name of an environment with the same `code` that acted as `record` shows.

        Two records of one environment need not be equal: another processor rounds differently.
        """
        for path in sorted((self.path / ENVIRONMENTS).glob(f"{code}-*.json")):
            stored = _read(path)
            if stored and stored.keys() == record.keys() and not differences(stored, record):
                return path.stem
        return None

    def result(self, job: Job) -> Result | None:
        """None if it is missing or damaged, or if its policy is."""
        record = _read(self._record_path(job))
        if not record or record.get("checksum") != self._checksum(job, record.get("result")):
            return None
        return record["result"]

    def store(self, job: Job, result: Result, policy: bytes | None) -> None:
        for identity in job.identities:
            path = self.path / ENVIRONMENTS / f"{identity.name}.json"
            if _read(path) is None:
                write_atomically(path, json.dumps(identity.record).encode())
        if policy:
            write_atomically(self.policy_path(job), policy)
        record = {"job": str(job.name), "result": result, "fingerprint": job.fingerprint}
        record["checksum"] = self._checksum(job, result)
        write_atomically(self._record_path(job), json.dumps(record).encode())

    def changes(self, missing: Iterable[Job]) -> list[str]:
        """How jobs that must run differ from the last results that were stored in their places."""
        wanted, earlier = {str(job.name): job for job in missing}, {}
        paths = (self.path / RESULTS).glob("*.json") if wanted else ()
        for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
            record = _read(path) or {}
            if record.get("job") in wanted:
                earlier[record["job"]] = record.get("fingerprint", {})
        counts = Counter(
            reason
            for name, old in earlier.items()
            for reason in reasons(old, wanted[name], self._environment)
        )
        return [f"{reason} ({count} job{'s' * (count > 1)})" for reason, count in counts.items()]

    def _environment(self, name: str) -> Record | None:
        is_name = ENVIRONMENT_NAME.fullmatch(name)
        return _read(self.path / ENVIRONMENTS / f"{name}.json") if is_name else None

    def _record_path(self, job: Job) -> Path:
        return self.path / RESULTS / f"{job.key}.json"

    def _checksum(self, job: Job, result: Any) -> str:
        path = self.policy_path(job)
        return digest(json.dumps(result).encode() + (path.read_bytes() if path.exists() else b""))


def _read(path: Path) -> dict[str, Any] | None:
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None
