"""What a user can say about how to read their logs."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from polyspan.errors import InputError
from polyspan.settings import Positive, checked, with_valid_keys

Column = str | int  # a name, or a position from 0


@dataclass(frozen=True)
class ReadOptions:
    """A column that is not named is found by its usual names. `False` says that there is none."""

    observations: Sequence[Column] | Column | None = None
    actions: Sequence[Column] | Column | None = None
    reward: Column | bool | None = None
    time: Column | bool | None = None
    episode: Column | bool | None = None
    dt: float | None = None  # the simulator's step, as the user gives it
    simulator_dt: float | None = None  # its step in seconds, where it knows that itself
    decimal: str | None = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        given = cls(**with_valid_keys(options, (each.name for each in fields(cls)), "log option"))
        for name in ("dt", "simulator_dt"):
            checked(name, getattr(given, name), Positive | None)
        if given.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {given.decimal!r:.40}")
        return given
