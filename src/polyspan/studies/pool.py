"""Where jobs run: the interface, and the processes on this machine."""

import contextlib
import os
import signal
import threading
from abc import ABC, abstractmethod
from concurrent.futures import Future
from multiprocessing import Pipe
from typing import Any

import loky

from polyspan.studies.worker import ENVIRONMENT, Outcome, perform


class Pool(ABC):
    slots: int  # how many jobs run at once

    @abstractmethod
    def submit(self, slot: int, order: bytes, policy: bytes | None) -> Future[Outcome]:
        """Start a job in a free slot. The future raises only if the worker died."""

    @abstractmethod
    def close(self) -> None:
        """End the workers, and any job that is still running."""


class LocalPool(Pool):
    """Each slot is an executor of its own, since a worker that dies breaks its whole executor."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.executors: dict[int, loky.ProcessPoolExecutor] = {}
        self.last: dict[int, Future[Outcome]] = {}
        # Nothing is ever sent. The system closes our end however we die, even by SIGKILL.
        self.lifeline, self.our_end = Pipe(duplex=False)

    def submit(self, slot: int, order: bytes, policy: bytes | None) -> Future[Outcome]:
        if slot in self.executors:
            try:
                self.last[slot] = self.executors[slot].submit(perform, order, policy)
                return self.last[slot]
            except loky.BrokenProcessPool:
                self.executors[slot].shutdown()
        self.executors[slot] = loky.ProcessPoolExecutor(
            1, initializer=_start, initargs=(self.lifeline,), env=ENVIRONMENT
        )
        self.last[slot] = self.executors[slot].submit(perform, order, policy)
        return self.last[slot]

    def close(self) -> None:
        if not all(future.done() for future in self.last.values()):
            self.our_end.close()
        for executor in self.executors.values():
            executor.shutdown()
        self.our_end.close()
        self.lifeline.close()


def _start(lifeline: Any) -> None:
    def end_with_the_study() -> None:
        with contextlib.suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=end_with_the_study, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.dup2(2, 1)  # what an environment prints must not land in the study's JSON
