"""JAX's cache of compiled programs. Only the command and our own workers switch it on."""

import importlib
import os
import re
import sys
import zlib
from contextlib import suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 500_000_000
FOLDER, LIMIT = "JAX_COMPILATION_CACHE_DIR", "JAX_COMPILATION_CACHE_MAX_SIZE"
# JAX keeps a compressed program in KEY-cache. With a size limit, it also keeps the time of the
# program's last use in KEY-atime, and holds a lock while it writes.
ENTRY, JAX_LOCK = re.compile(r"(.+-[0-9a-f]{64})-cache"), ".lockfile"
CHECKED = ".polyspan-checked"  # the entries that were found whole, so that each is read only once
ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "zstandard"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def use_compile_cache() -> None:
    """Call this before JAX is imported. What the user has set stays as it is."""
    with suppress(OSError):  # a read-only or full disk only costs time
        if FOLDER not in os.environ:
            home = platformdirs.user_cache_path("polyspan", appauthor=False, ensure_exists=True)
            os.environ[FOLDER] = str(home / "jax")
            os.environ.setdefault(LIMIT, str(MOST_BYTES))
        if os.environ[FOLDER]:
            mend(Path(os.environ[FOLDER]), limited=os.environ.get(LIMIT, "-1") != "-1")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def mend(folder: Path, limited: bool) -> None:
    """Undo what a kill or a full disk has done to the cache.

    JAX writes its entries in place and never replaces one. So a cut entry would fail in every
    later run, and in a `limited` cache one missing KEY-atime would make every later write fail.
    """
    files = {file.name: file for file in os.scandir(folder)}
    checked = set((folder / CHECKED).read_bytes().splitlines()) if CHECKED in files else set()
    whole, damaged = set(), []
    for key in (entry[1] for entry in map(ENTRY.fullmatch, files) if entry):
        status = files[f"{key}-cache"].stat()
        stamp = f"{key} {status.st_size} {status.st_mtime_ns}".encode()
        dated = not limited or f"{key}-atime" in files
        if dated and (stamp in checked or _is_whole(folder / f"{key}-cache")):
            whole.add(stamp)
        else:
            damaged.append(key)
    if damaged:
        _repair(folder, damaged)
    if whole != checked:  # if this file is cut in its turn, some entries are merely read again
        (folder / CHECKED).write_bytes(b"\n".join(whole))


def _repair(folder: Path, keys: list[str]) -> None:
    import filelock  # here, since importing it would slow the start of every command

    with filelock.FileLock(folder / JAX_LOCK, timeout=10):
        for key in keys:
            entry, last_use = folder / f"{key}-cache", folder / f"{key}-atime"
            if entry.exists() and _is_whole(entry):  # another process may just have finished it
                last_use.touch()  # JAX reads an empty file as the oldest time
            else:
                entry.unlink(missing_ok=True)
                last_use.unlink(missing_ok=True)


def _is_whole(entry: Path) -> bool:
    """Whether it decompresses. JAX uses Zstandard where that is installed, and zlib elsewhere."""
    data = entry.read_bytes()
    try:
        codec = importlib.import_module(ZSTD) if data.startswith(ZSTD_MAGIC) else zlib
    except ModuleNotFoundError:  # another installation wrote it, and this one never reads it
        return True
    damaged = zlib.error if codec is zlib else codec.ZstdError
    try:
        codec.decompress(data)
    except damaged:
        return False
    return True
