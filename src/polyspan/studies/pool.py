"""Where jobs run: the interface, and the processes on this machine."""

import os
import signal
import threading
from abc import ABC, abstractmethod
from concurrent.futures import Future
from multiprocessing import Pipe
from typing import Any

import loky

from polyspan.envs.users.lifeline import end_with_parent
from polyspan.studies.worker import ENVIRONMENT, Outcome, perform


class Pool(ABC):
    slots: int  # how many jobs run at once
    is_local = False

    @abstractmethod
    def submit(self, slot: int, order: bytes, policy: bytes | None) -> Future[Outcome]:
        """Start a job in a free slot. The future raises only if the worker died."""

    @abstractmethod
    def close(self) -> None:
        """End the workers, and any job that is still running."""


class LocalPool(Pool):
    """Each slot is an executor of its own, since a worker that dies breaks its whole executor."""

    is_local = True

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
        in_main_thread = threading.current_thread() is threading.main_thread()
        self.executors[slot] = loky.ProcessPoolExecutor(
            1, initializer=_start, initargs=(self.lifeline, in_main_thread), env=ENVIRONMENT
        )
        self.last[slot] = self.executors[slot].submit(perform, order, policy)
        return self.last[slot]

    def close(self) -> None:
        for slot, executor in self.executors.items():
            executor.shutdown(kill_workers=slot not in self.last or not self.last[slot].done())
        self.our_end.close()
        self.lifeline.close()


def _start(lifeline: Any, from_main_thread: bool) -> None:
    end_with_parent(lifeline, from_main_thread=from_main_thread)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.dup2(2, 1)  # what an environment prints must not land in the study's JSON
