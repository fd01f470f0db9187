"""Staying awake for a message: waking a core takes as long as many steps of a light simulator."""

import os
import time
from typing import Any

AWAKE_SECONDS = 1e-3
LONGEST_REST = 1024  # messages


class Vigil:
    """On a busy machine it costs whole time slices, so each vain wait doubles the rest after it."""

    def __init__(self, pipe: Any, wanted: bool) -> None:
        self.pipe, self.wanted = pipe, wanted and hasattr(os, "sched_yield")
        self.rest = self.next_rest = 0.0

    def keep(self) -> bool:
        """Return whether a message came meanwhile."""
        self.rest -= 1
        if not self.wanted or self.rest > 0:
            return False
        until = time.perf_counter() + AWAKE_SECONDS
        while time.perf_counter() < until:
            if self.pipe.poll():
                self.next_rest *= 0.9
                return True
            os.sched_yield()
        self.rest = self.next_rest = min(2 * self.next_rest + 1, LONGEST_REST)
        return False
