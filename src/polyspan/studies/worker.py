"""Inside a worker, on this machine or on a Ray node. Importing this must not import JAX."""

import contextlib
import functools
import itertools
import os
import platform
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import platformdirs

from polyspan.compile_cache import use_compile_cache
from polyspan.envs.identity import differences, identify
from polyspan.envs.users.transfer import unpack
from polyspan.policy.policy import load
from polyspan.studies.compile_lock import compiling_in_turn
from polyspan.studies.failures import described
from polyspan.studies.identities import Identity
from polyspan.studies.sources import Sources

ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "JAX_PLATFORMS": "cpu",  # the first worker would take most of a GPU's memory
    "JAX_ENABLE_X64": "0",  # no fingerprint would show it
    # loky would replace a worker that has grown by 300 MB, and its compiled programs with it.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}
MOST_ON_A_CORE = 8  # beyond which workers are no longer spread evenly
LOCKS = platformdirs.user_cache_path("polyspan", appauthor=False) / "locks"


class Order(NamedTuple):
    """A job's work, and what the worker must have in common with the study's own process."""

    work: Any  # a `Work`, whose module imports JAX
    program: str | None
    identities: tuple[Identity, ...]
    survey: tuple[tuple[str, ...], frozenset[str]]  # the arguments of `Sources.survey`
    code: Mapping[str, str]  # and its result


class Outcome(NamedTuple):
    result: dict[str, Any] | None = None
    policy: bytes | None = None  # a policy file
    error: str = ""
    traceback: str = ""
    other_environment: bool = False  # the worker's is not the caller's, so nothing was run


def perform(packed: bytes, policy: bytes | None) -> Outcome:
    """Do one job. All that it needs and gives travels as bytes, so no file system is shared."""
    settle()
    worker = f"the worker on {platform.node()}"
    try:
        order: Order = unpack(packed)
    except (Exception, SystemExit) as error:  # it imports the user's modules
        return Outcome(None, None, *described(error, []))
    here = _sources().survey(*order.survey)
    if others := [name for name, theirs in order.code.items() if here.get(name, theirs) != theirs]:
        return Outcome(
            error=f"{worker} has another version of: {', '.join(others)}. Install the same "
            "versions everywhere, and leave the code alone while a study runs"
        )
    if found := [each for identity in order.identities for each in _differences(identity)]:
        problem = f"{worker} makes another environment: {found[0]}"
        return Outcome(error=problem, other_environment=True)
    with compiling_in_turn(order.program, LOCKS):
        return run_work(order.work, order.identities, policy)


def run_work(work: Any, identities: tuple[Identity, ...], policy: bytes | None) -> Outcome:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "policy.safetensors")
            if policy:
                path.write_bytes(policy)
            result, trained = work.run(load(path) if policy else None)
            if trained:
                trained.save(path)
            return Outcome(result, path.read_bytes() if trained else None)
    except (Exception, SystemExit) as error:  # a failed job is reported, and loses no other
        tasks = [each.task for each in identities]
        return Outcome(None, None, *described(error, tasks, work.plug_ins()))


def _differences(identity: Identity) -> list[str]:
    """How this worker's environment differs from the caller's. Each is tried once."""
    if identity.name not in _compared:
        try:
            found = differences(identity.record, identify(identity.task, identity.steps)[0])
        except Exception as error:  # the same steps worked in the caller's process
            found = [f"it raises {described(error, [identity.task])[0]}"]
        _compared[identity.name] = found
    return _compared[identity.name]


_compared: dict[str, list[str]] = {}
_sources = functools.cache(Sources)  # as they were when this worker imported them


@functools.cache  # which also keeps the lock for as long as the worker lives
def settle() -> filelock.BaseFileLock | None:
    """Keep to one core. XLA then starts no thread pool, and no sum depends on the core count."""
    use_compile_cache()
    if not hasattr(os, "sched_setaffinity"):
        return None
    core, lock = _free_core(sorted(os.sched_getaffinity(0)))
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, {core})
    return lock


def _free_core(cores: list[int]) -> tuple[int, filelock.BaseFileLock | None]:
    """Locks keep apart the workers of all studies and Ray nodes on this machine."""
    for turn, core in itertools.product(range(MOST_ON_A_CORE), cores):
        with contextlib.suppress(OSError):  # it is taken, or the home folder is read-only
            LOCKS.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(LOCKS / f"{platform.node()}-core-{core}-{turn}.lock")
            lock.acquire(blocking=False)
            return core, lock
    return cores[os.getpid() % len(cores)], None
