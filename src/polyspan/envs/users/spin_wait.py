"""Spinning until a message comes, since waking a core takes as long as many light steps."""

import os
import select
import time
from typing import Any

SPIN_SECONDS = 1e-3
MOST_SKIPPED = 1024  # messages


class SpinWait:
    """On a busy machine, spinning takes whole time slices from other processes.

    So after a spin that times out, we skip spinning for twice as many messages as last time.
    """

    def __init__(self, pipe: Any, wanted: bool) -> None:
        self.wanted = wanted and hasattr(os, "sched_yield") and hasattr(select, "poll")
        self.skipping = self.next_skip = 0.0
        if self.wanted:  # `pipe.poll` builds a selector at each call, which takes ten times as long
            self.poller = select.poll()
            self.poller.register(pipe, select.POLLIN)

    def spin(self) -> bool:
        """Return whether a message came meanwhile."""
        self.skipping -= 1
        if not self.wanted:
            return False
        if self.skipping > 0:
            return bool(self.poller.poll(0))
        until = time.perf_counter() + SPIN_SECONDS
        while time.perf_counter() < until:
            if self.poller.poll(0):
                self.next_skip *= 0.9
                return True
            os.sched_yield()
        self.skipping = self.next_skip = min(2 * self.next_skip + 1, MOST_SKIPPED)
        return False
