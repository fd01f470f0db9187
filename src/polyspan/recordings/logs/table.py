"""What the readers of all kinds of log file have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from polyspan.arrays import Array
from polyspan.errors import InputError

MAX_BYTES = 8_000_000_000  # an hour of 100 signals at 1 kHz, at ten characters a number, is 3.6 GB


class LogTable(ABC):
    """Named columns, which are read only once they have been picked."""

    path: Path
    names: list[str]  # the positions, if the file names none
    has_header: bool = True

    @abstractmethod
    def read(self, columns: Sequence[int], *, labels: int | None, time: int | None) -> Array:
        """These columns as a matrix (rows, columns), with NaN where a value is missing.

        The column `labels` may hold any text, which becomes a number for each distinct label.
        The column `time` may hold dates and times of day, which become seconds.
        """

    @abstractmethod
    def place(self, row: int) -> str:
        """Where a user finds this row of what `read` returned."""


def check_size(what: object, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{what}: {size / 1e9:,.1f} GB is above the limit of {MAX_BYTES / 1e9:g} GB of logs; "
            "a few minutes of varied motion are enough to calibrate, so use a part"
        )
