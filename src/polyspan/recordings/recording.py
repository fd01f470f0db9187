"""What a system did in one episode, or in one unbroken part of it."""

from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.episodes import Episode
from polyspan.errors import InputError
from polyspan.policy.spaces import Space
from polyspan.recordings.logs.files import own_format, read_file
from polyspan.recordings.logs.options import ReadOptions
from polyspan.recordings.signals import Names, as_rows, check_width, signal_names
from polyspan.storage import PathLike, write_atomically


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """One episode, with a row for each step, in the environment's own units.

    Row `t` holds what was observed, the action that was then commanded, and the reward for that
    action. Each field takes an array, a list of values (those of `Dict` and `Tuple` spaces too),
    a 1-D array for a single signal, or a data frame, and becomes a read-only float64 array.

    Attributes:
        observations: (steps, width), or (steps + 1, width) with the last observation.
        actions: (steps, width).
        rewards: (steps,), or None if they were not recorded.
        terminated: Whether it ended in a terminal state, or None if that is not known.
        from_reset: False for the part of an episode that follows a gap in its log.
        name: Where it came from, for messages and reports.
        observation_names: A name for each column. The default is its key or position.
        action_names: Likewise.
    """

    observations: Array
    actions: Array
    rewards: Array | None = None
    _: KW_ONLY
    terminated: bool | None = None
    from_reset: bool = True
    name: str = ""
    observation_names: Names = ()
    action_names: Names = ()

    def __post_init__(self) -> None:
        for role in ("observation", "action"):
            rows, names = _checked_rows(getattr(self, f"{role}s"), f"{role}s")
            names = tuple(map(str, getattr(self, f"{role}_names"))) or names
            if not len(names) == len(set(names)) == rows.shape[1]:
                raise InputError(f"the {role}s need {rows.shape[1]} distinct names, not {names}")
            vars(self).update({f"{role}s": rows, f"{role}_names": names})
        if len(self.observations) - len(self) not in (0, 1):
            raise InputError(
                f"{len(self):,} actions need {len(self):,} observations, or {len(self) + 1:,} with "
                f"the last one, not {len(self.observations):,}; each step is a row"
            )
        if self.rewards is not None:
            rewards, _ = _checked_rows(self.rewards, "rewards")
            if rewards.shape != (len(self), 1):
                raise InputError(
                    f"{len(self):,} actions need {len(self):,} rewards, not {rewards.size:,}"
                )
            vars(self)["rewards"] = rewards[:, 0]
        if self.terminated is not None:
            if np.ndim(self.terminated) or self.terminated not in (False, True):
                raise InputError(f"terminated must be true or false, not {self.terminated!r:.80}")
            vars(self)["terminated"] = bool(self.terminated)
        vars(self)["from_reset"] = bool(self.from_reset)

    @classmethod
    def from_episode(cls, episode: Episode, name: str = "") -> Self | None:
        """The sound steps of an episode that ran with `record=True`, if it has any."""
        finite = np.isfinite(episode.observations[-1]).all() and np.isfinite(episode.rewards).all()
        steps = episode.length - (not finite)  # only the last step can hold a NaN
        if steps < 1:
            return None
        return cls(
            episode.observations[: steps + 1],
            episode.actions[:steps],
            episode.rewards[:steps],
            terminated=episode.terminated,
            name=name,
            observation_names=signal_names(episode.spaces[0]),
            action_names=signal_names(episode.spaces[1]),
        )

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that `save` wrote. `calibrate` takes the paths of other logs itself."""
        parts = read_file(Path(path).expanduser(), ReadOptions(), {})
        if len(parts) > 1:
            raise InputError(f"{path} holds {len(parts)} episodes or parts of one, not just one")
        return cls(**parts[0])

    def save(self, path: PathLike) -> None:
        """Write a CSV file, atomically, from which `load` gives back exactly these numbers."""
        path = Path(path).expanduser()
        if path.suffix.lower() != ".csv":
            raise InputError(f"a recording is saved as CSV, so {path} must end in .csv")
        names = self.observation_names, self.action_names
        numbers = self.observations, self.actions, self.rewards
        write_atomically(path, own_format(*numbers, names, self.terminated, self.from_reset))

    @property
    def total(self) -> float | None:
        """The return, if the rewards were recorded."""
        return None if self.rewards is None else float(self.rewards.sum())

    @property
    def transitions(self) -> int:
        """How many steps have their next observation."""
        return len(self.observations) - 1

    def for_spaces(self, observation_space: Space, action_space: Space) -> Self:
        """This recording with its columns in the order of these spaces, or else a refusal."""
        changes: dict[str, Any] = {}
        for role, space in (("observation", observation_space), ("action", action_space)):
            names, wanted = getattr(self, f"{role}_names"), signal_names(space)
            check_width(self.name or "the recording", f"{role}s", names, space)
            if names != wanted and set(names) == set(wanted):
                columns = getattr(self, f"{role}s")[:, [names.index(name) for name in wanted]]
                changes |= {f"{role}s": columns, f"{role}_names": wanted}
        return replace(self, **changes) if changes else self

    def __len__(self) -> int:
        """The number of steps."""
        return len(self.actions)

    def __repr__(self) -> str:
        parts = [repr(self.name)] * bool(self.name) + [f"{len(self):,} steps"]
        parts += [] if self.total is None else [f"return {self.total:.5g}"]
        return f"Recording({', '.join(parts)})"


def _checked_rows(values: Any, what: str) -> tuple[Array, Names]:
    rows, names = as_rows(values, what)
    if not rows.size:
        raise InputError(f"a recording needs at least one step, but its {what} are empty")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise InputError(
            f"the {what} hold {rows[row, column]} in row {row}, column {names[column]}; "
            "make one Recording of the steps before that gap, and one of those after it"
        )
    rows.flags.writeable = False
    return rows, names
