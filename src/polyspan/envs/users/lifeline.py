"""Ending a worker process when its parent has died, even if its environment hangs."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from typing import Any

GRACE_SECONDS = 3  # for a worker that does not hang to close its environments
PR_SET_PDEATHSIG = 1


def end_with_parent(connection: Any, *, from_main_thread: bool = False) -> None:
    """Call this in a worker. The parent holds the other end of `connection`, and never sends.

    The system closes that end however the parent dies. Pass `from_main_thread` if the parent's
    main thread started this process.
    """

    def wait() -> None:
        with contextlib.suppress(EOFError, OSError):
            connection.recv_bytes()
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
    if sys.platform == "linux" and from_main_thread:
        # No Python thread runs while C code hangs with the interpreter lock. So Linux also sends
        # a signal when the thread that started us ends. Its handler is C's `alarm`, which takes
        # the signal's number, 3, as seconds, and the alarm then ends the process.
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGQUIT, libc.alarm)
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGQUIT)
