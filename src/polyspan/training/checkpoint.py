"""The checkpoint: its file, and when one is taken."""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from polyspan.errors import Interrupted
from polyspan.formats import check_version, reading
from polyspan.policy import file
from polyspan.policy.history import History
from polyspan.policy.policy import Policy
from polyspan.training.state import State

FORMAT = 1
EPISODE_COLUMNS = ("returns", "lengths", "ended_at", "stressed")
# A copy must wait for the critic's update, unless the loop has just done so for its metrics.
COPY_SECONDS, COPY_SECONDS_AFTER_METRICS = 10.0, 1.0


class Checkpoint(NamedTuple):
    origin: Mapping[str, Any]
    history: History
    state: State


def write(path: Path, policy: Policy, state: State) -> None:
    history = policy.history
    assert history is not None
    arrays = {name: part for name, part in state.items() if isinstance(part, np.ndarray)}
    tensors = {f"state.{name}": array for name, array in arrays.items()}
    tensors |= {f"metrics.{name}": column for name, column in history.metrics.items()}
    tensors |= {name: getattr(history, name) for name in EPISODE_COLUMNS}
    description = {
        "checkpoint": FORMAT,
        "origin": policy.origin,
        "steps": history.steps,
        "seconds": history.seconds,
        "metrics": list(history.metrics),
        "generators": {name: part for name, part in state.items() if name not in arrays},
    }
    file.write(path, description, tensors)


def read(path: Path) -> Checkpoint:
    record, tensors = file.read(path)
    with reading(f"{path} is not a checkpoint"):
        check_version(path, record["checkpoint"], FORMAT)
        metrics = {name: tensors[f"metrics.{name}"] for name in record["metrics"]}
        episodes = (tensors[name] for name in EPISODE_COLUMNS)
        history = History(record["steps"], record["seconds"], metrics, *episodes)
        state = {k[len("state.") :]: v for k, v in tensors.items() if k.startswith("state.")}
        return Checkpoint(dict(record["origin"]), history, state | record["generators"])


class Keeper:
    """Holds a recent copy of the run, and hands it to `store` every so many `seconds`.

    An interrupt or an error can strike in the middle of an update, where the run itself is of no
    use. The copy is then stored too, and an interrupt brings its policy along.
    """

    def __init__(self, seconds: float, store: Callable[[Policy, State], None] | None) -> None:
        self.seconds, self.store = seconds, store
        self.latest: tuple[Policy, State] | None = None
        self.copied_at, self.stored_at = -math.inf, time.monotonic()

    def wants(self, after_metrics: bool) -> bool:
        wait = COPY_SECONDS_AFTER_METRICS if after_metrics else COPY_SECONDS
        return time.monotonic() - self.copied_at >= wait or self._overdue()

    def keep(self, policy: Policy, state: State) -> None:
        self.latest, self.copied_at = (policy, state), time.monotonic()
        if self._overdue():
            self._flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or self.latest is None:
            return
        try:
            self._flush()
        except OSError as failure:  # which must hide neither the cause nor the policy
            if not isinstance(error, OSError):
                warnings.warn(f"The last checkpoint could not be written: {failure}", stacklevel=1)
        if isinstance(error, KeyboardInterrupt):
            interrupt = Interrupted(
                "the policy so far is this exception's `policy`; in a notebook, run: "
                "import sys; policy = sys.last_value.policy"
            )
            interrupt.policy = self.latest[0]
            raise interrupt from error

    def _flush(self) -> None:
        if self.store and self.latest:
            self.store(*self.latest)
        self.stored_at = time.monotonic()

    def _overdue(self) -> bool:
        return time.monotonic() - self.stored_at >= self.seconds
