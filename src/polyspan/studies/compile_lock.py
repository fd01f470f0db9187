"""Workers that need the same program at once: one compiles it, and the others read the cache."""

import platform
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

# JAX reports this event before it looks a function up in its cache, and again once it has it.
COMPILING = "/jax/core/compile/backend_compile_duration"
LOCK_FILES = 256  # programs share these, so that the folder does not grow for ever
LONGEST_WAIT = 120  # seconds, after which a worker compiles for itself


@contextmanager
def compiling_in_turn(program: str | None, folder: Path) -> Iterator[None]:
    """Within this block, wait while another worker compiles a function of the same `program`."""
    from jax import monitoring

    if program is None:
        yield
        return
    name = f"{platform.node()}-program-{zlib.crc32(program.encode()) % LOCK_FILES}.lock"
    lock = filelock.FileLock(folder / name)

    def before(event: str, *_: Any, **__: Any) -> None:
        if event == COMPILING:
            with suppress(OSError):  # the home folder is read-only, or the wait is too long
                _take_turn(lock)

    def after(event: str, *_: Any, **__: Any) -> None:
        if event == COMPILING:
            lock.release()

    monitoring.register_scalar_listener(before)
    monitoring.register_event_duration_secs_listener(after)
    try:
        yield
    finally:
        monitoring.unregister_scalar_listener(before)
        monitoring.unregister_event_duration_listener(after)
        lock.release(force=True)


def _take_turn(lock: filelock.BaseFileLock) -> None:
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        # Let go at once, so that all who have waited read the cache at the same time.
        with lock.acquire(timeout=LONGEST_WAIT, poll_interval=0.01):
            pass
