"""Inside a worker, on this machine or on a Ray node. Importing this must not import JAX."""

import contextlib
import functools
import itertools
import os
import pickle
import platform
import tempfile
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import platformdirs

from polyspan.compile_cache import use_compile_cache
from polyspan.errors import InputError
from polyspan.studies.sources import Sources

ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "JAX_PLATFORMS": "cpu",  # the first worker would take most of a GPU's memory
    "JAX_ENABLE_X64": "0",  # no fingerprint would show it
}
MOST_ON_A_CORE = 8  # beyond which workers are no longer spread evenly


class Outcome(NamedTuple):
    result: dict[str, Any] | None = None
    policy: bytes | None = None  # a policy file
    error: str = ""
    traceback: str = ""


def perform(order: bytes, policy: bytes | None) -> Outcome:
    """Do one job. All that it needs and gives travels as bytes, so no file system is shared."""
    try:
        settle()
        return _perform(order, policy)
    except (Exception, SystemExit) as error:
        summary = " ".join("".join(traceback.format_exception_only(error)).split())
        return Outcome(error=summary, traceback=traceback.format_exc())


def _perform(order: bytes, policy: bytes | None) -> Outcome:
    import gymnasium

    from polyspan.policy.policy import load

    work, specs, modules, code = pickle.loads(order)
    here = _sources().survey(modules)
    if others := [name for name, theirs in code.items() if here.get(name, theirs) != theirs]:
        raise InputError(
            f"the worker on {platform.node()} has another version of: {', '.join(others)}. "
            "Install the same versions everywhere, and leave the code alone while a study runs"
        )
    gymnasium.registry.update(specs)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "policy.safetensors")
        if policy:
            path.write_bytes(policy)
        result, trained = work.run(load(path) if policy else None)
        if trained:
            trained.save(path)
        return Outcome(result, path.read_bytes() if trained else None)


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
    folder = platformdirs.user_cache_path("polyspan", appauthor=False) / "cores"
    for turn, core in itertools.product(range(MOST_ON_A_CORE), cores):
        with contextlib.suppress(OSError):  # it is taken, or the home folder is read-only
            folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(folder / f"{platform.node()}-{core}-{turn}.lock")
            lock.acquire(blocking=False)
            return core, lock
    return cores[os.getpid() % len(cores)], None
