"""When a checkpoint is written, and how an exception brings the work so far along."""

import time
import warnings
from collections.abc import Callable
from typing import Self

from polyspan.errors import Interrupted
from polyspan.policy.policy import Policy
from polyspan.training.run.checkpoint import Checkpoint

Latest = Callable[[], tuple[Policy, Checkpoint]]
WHERE = "the policy so far is this exception's `policy`"


class Checkpointer:
    """Hands the latest sound state of a run to `store` every so many `seconds`, and on a failure.

    States are immutable, so keeping the latest copies nothing until it is stored.
    """

    def __init__(self, seconds: float, store: Callable[[Policy, Checkpoint], None] | None) -> None:
        self.seconds, self.store = seconds, store
        self.latest: Latest | None = None
        self.stored_at = time.monotonic()

    def due(self) -> bool:
        return bool(self.store) and time.monotonic() - self.stored_at >= self.seconds

    def keep(self, latest: Latest) -> None:
        self.latest = latest
        if self.store and self.due():
            self.store(*latest())
            self.stored_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or self.latest is None:
            return
        policy, checkpoint = self.latest()
        try:
            if self.store:
                self.store(policy, checkpoint)
        except OSError as failure:  # which must hide neither the cause nor the policy
            if not isinstance(error, OSError):
                warnings.warn(f"The last checkpoint could not be written: {failure}", stacklevel=1)
        if isinstance(error, KeyboardInterrupt):
            interrupt = Interrupted(
                f"{WHERE}; in a notebook, run: import sys; policy = sys.last_value.policy"
            )
            interrupt.policy = policy
            raise interrupt from error
        vars(error)["policy"] = policy
        error.add_note(f"polyspan: {WHERE}")
