"""One episode of a search."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.policy import Policy
from polyspan.settings import LARGEST

if TYPE_CHECKING:  # without a simulator nothing is recorded, and the import would slow the start
    from polyspan.recordings.recording import Recording


@dataclass(frozen=True, eq=False)
class Trial:
    """Run `policy` for one episode, and tell the search how it went."""

    number: int  # from 0, which is the unadapted policy; a vetoed trial keeps its number
    policy: Policy = field(repr=False)
    # How often this point was tried before. Trials that are equal in this should start in the
    # same state if the system allows, so that luck does not pick the winner.
    repeat: int
    value: float | None = None  # the return or cost that was told
    failed: bool = False
    vetoed: bool = False  # refused and never run, so it has no value
    shared_start: bool = False  # for a strategy: whether equal `repeat`s surely started alike
    # With a simulator:
    recordings: "tuple[Recording, ...]" = field(default=(), repr=False)  # several if a log has gaps
    predicted: float | None = None  # its mean return in the fitted simulator
    distance: float | None = None  # from the last trial's actions, as a share of their range

    @property
    def point(self) -> Array:
        return self.policy.point

    @property
    def recording(self) -> "Recording | None":
        """The trial's log, unless it has none or gaps have cut it into several `recordings`."""
        return self.recordings[0] if len(self.recordings) == 1 else None

    @property
    def told(self) -> bool:
        return self.failed or self.value is not None

    @property
    def settled(self) -> bool:
        return self.told or self.vetoed


def result_of(value: Any, failed: bool) -> float | None:
    """The number that was told, or None for a failure, which a NaN or an infinity is too."""
    if failed:
        return None
    number = np.asarray(value).item() if np.size(value) == 1 else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise InputError(f"tell takes one number or failed=True, not {value!r:.80}")
    # Some simulators mark a breakdown with the largest float, and sums of those would overflow.
    return float(number) if abs(float(number)) < LARGEST else None


def check_log_options(log: Any, options: Mapping[str, Any] | None) -> None:
    if options and log is None:
        raise InputError(f"{min(options)} says how to read a log, but no log is given")


def total_reward(logs: "Sequence[Recording]") -> float:
    """The return of a trial, from a log that holds all of its rewards."""
    if len(logs) != 1 or logs[0].total is None:
        why = "has no rewards" if len(logs) == 1 else "has gaps or several episodes"
        raise InputError(f"the log {why}, so tell the trial's return too")
    return logs[0].total
