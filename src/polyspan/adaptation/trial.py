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
    """Run `policy` for one episode, and tell the search how it went.

    Attributes:
        number: From 0, which is the unadapted policy. A vetoed trial keeps its number.
        policy: What to run: a `Policy`, or the controller that you gave, as the very same object.
        repeat: How often this point was tried before. Trials that are equal in this should start
            in the same state if the system allows, so that luck does not pick the winner.
        value: The return or cost that was told.
        failed: Whether it was told as failed.
        vetoed: Whether it was refused and never run, so that it has no value.
        shared_start: For a strategy: whether trials with equal `repeat` surely started alike.
        recordings: With a simulator, its log. There are several if gaps have cut that.
        predicted: With a simulator, its mean return in the fit.
        distance: With a simulator, how far its actions are from the last trial's, as a share of
            their range.
        stand_in: If `policy` is your controller, the policy that stands for it in the subspace.
    """

    number: int
    policy: Any = field(repr=False)
    repeat: int
    value: float | None = None
    failed: bool = False
    vetoed: bool = False
    shared_start: bool = False
    recordings: "tuple[Recording, ...]" = field(default=(), repr=False)
    predicted: float | None = None
    distance: float | None = None
    stand_in: Policy | None = field(default=None, repr=False)

    @property
    def member(self) -> Policy:
        """The member of the subspace: `policy`, or the one that stands for your controller."""
        return self.stand_in or self.policy

    @property
    def point(self) -> Array:
        """That member's point."""
        return self.member.point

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
        raise InputError(
            f"the option {min(options)} says how to read a log, but no log is given. Such options "
            "are not remembered, so give them with each log"
        )


def total_reward(logs: "Sequence[Recording]") -> float:
    """The return of a trial, from a log that holds all of its rewards."""
    if len(logs) != 1 or logs[0].total is None:
        why = "has no rewards" if len(logs) == 1 else "has gaps or several episodes"
        raise InputError(f"the log {why}, so tell the trial's return too")
    return logs[0].total
