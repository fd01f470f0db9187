"""The same jobs on a Ray cluster that is already running. We never start one."""

import logging
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from polyspan.errors import InputError, import_extra
from polyspan.studies.pool import Pool
from polyspan.studies.worker import ENVIRONMENT, Outcome, perform

CONNECT_SECONDS = 10
# Ray reads these when it is imported. Without the second, it swaps a loopback address for the
# one that faces a public DNS server, which it finds by opening a socket towards that server.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class RayPool(Pool):
    """`modules` are the user's files and packages. Ray copies them to the nodes."""

    def __init__(self, address: str, slots: int | None, modules: Iterable[Path]) -> None:
        for name, value in QUIET.items():
            os.environ.setdefault(name, value)
        self.ray = ray = import_extra("ray", "ray")
        if ray.is_initialized():
            raise InputError("a study makes its own connection to Ray; call ray.shutdown() first")
        _check_reachable(address)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                runtime, quiet = runtime_env(modules, Path(scratch)), logging.ERROR
                ray.init(address, runtime_env=runtime, log_to_driver=False, logging_level=quiet)
        except (ConnectionError, RuntimeError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error
        self.slots = slots or max(1, int(ray.cluster_resources().get("CPU", 0)))
        self.remote = ray.remote(num_cpus=1, max_retries=0)(perform)  # retrying is the schedule's

    def submit(self, slot: int, order: bytes, policy: bytes | None) -> Future[Outcome]:
        return self.remote.remote(order, policy).future()

    def close(self) -> None:
        self.ray.shutdown()


def runtime_env(modules: Iterable[Path], scratch: Path) -> dict[str, Any]:
    """Ray takes packages and `.py` files as modules, but not a compiled extension on its own.

    Those are copied to `scratch`, which becomes the workers' folder and is on their path.
    """
    runtime: dict[str, Any] = {"env_vars": ENVIRONMENT}
    for path in sorted(modules):
        if path.is_dir() or path.suffix == ".py":
            runtime.setdefault("py_modules", []).append(str(path))
        else:
            shutil.copy(path, scratch)
            runtime["working_dir"] = str(scratch)
    return runtime


def _check_reachable(address: str) -> None:
    """Ray itself would try a wrong address for minutes."""
    if address == "auto":
        return
    if not (parts := re.fullmatch(r"\[?([^/\[\]]+)\]?:(\d{1,5})", address)):
        raise InputError(f"a Ray address is HOST:PORT or auto, not {address!r}")
    try:
        socket.create_connection((parts[1], int(parts[2])), CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}") from error
