"""The options of every command that reads logs."""

from dataclasses import dataclass
from typing import Annotated, Any

from tyro.conf import OmitArgPrefixes, arg

from polyspan.cli.options import Words, shown_as

Column = Annotated[str | None, shown_as("COLUMN")]


@dataclass(frozen=True)
class LogReading:
    """How to read logs. A column that is not named here is found by its usual names."""

    observations: Annotated[Words, shown_as("COLUMN ...")] = ()
    """The observation's columns in order: names, patterns such as 'q*', or positions from 0."""
    actions: Annotated[Words, shown_as("COLUMN ...")] = ()
    """The action's columns, likewise."""
    reward: Column = None
    """The column of rewards, or none."""
    time: Column = None
    """The column of time stamps, or none."""
    episode: Column = None
    """The column that says which episode a row belongs to, or none."""
    dt: Annotated[float | None, shown_as("SECONDS")] = None
    """The simulator's step, if it does not know that itself. A faster log is resampled to it."""
    decimal: Annotated[str | None, shown_as("MARK")] = None
    """The decimal mark, . or , for a file in which it is ambiguous."""

    def options(self) -> dict[str, Any]:
        """Those that were given, as `read_logs` and `calibrate` take them."""
        found: dict[str, Any] = {"dt": self.dt, "decimal": self.decimal}
        for role in ("observations", "actions"):
            words = [word for group in getattr(self, role) for word in group]
            found[role] = [name for word in words for name in word.split(",") if name] or None
        for role in ("reward", "time", "episode"):
            name = getattr(self, role)
            found[role] = False if name == "none" else name
        return {key: value for key, value in found.items() if value is not None}


LogOptions = Annotated[LogReading, OmitArgPrefixes, arg(name="log")]
NO_OPTIONS = LogReading()
