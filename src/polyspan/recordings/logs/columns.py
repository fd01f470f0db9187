"""Which columns of a log are the observations, the actions, the time and so on."""

import fnmatch
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

from polyspan.errors import InputError
from polyspan.recordings.logs.options import ReadOptions
from polyspan.recordings.logs.table import LogTable
from polyspan.recordings.signals import Names, listed

FORMAT_COLUMN = "polyspan_format"
USUAL_NAMES = {
    "time": ("time", "times", "timestamp", "timestamps", "datetime", "elapsed", "seconds", "t"),
    "step": ("step", "steps", "timestep", "frame", "index", "unnamed: 0", ""),
    "episode": ("episode", "episodes", "episode_id", "episode_index", "ep", "trial", "run"),
    "reward": ("reward", "rewards", "rew", "rews", "r"),
    "terminated": ("terminated", "terminal", "terminals", "terminations"),
    "truncated": ("truncated", "truncations", "timeout", "timeouts"),
    "done": ("done", "dones"),
    "episode_start": ("episode_start", "episode_starts"),
    "format": (FORMAT_COLUMN,),
}
# Columns that begin with one of these words are taken however many they are. The short forms
# have other meanings too, so they count only if there are just as many as the space is wide.
PREFIXES = {
    "observations": (r"observations?|obs", (r"states?", "s", "x", "y", "o")),
    "actions": (r"actions?|acts?", (r"ctrl|controls?|commands?|cmd", "u", "a")),
}
UNIT = re.compile(r"\s*[(\[]\s*([^()\[\]\d][^()\[\]]*)[)\]]$|_(s|sec|ms|us|ns)$")
SECONDS = {"ms": 1e-3, "msec": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9, "min": 60, "h": 3600}


class Columns(NamedTuple):
    observations: list[int]
    actions: list[int]
    others: dict[str, int]  # by the keys of USUAL_NAMES


def pick_columns(table: LogTable, options: ReadOptions, wanted: Mapping[str, Names]) -> Columns:
    """`wanted` has the environment's names for the observations and actions, if it is known."""
    given = {role: getattr(options, role) for role in (*PREFIXES, "reward", "time", "episode")}
    picked = {role: _named(table, role, v) for role, v in given.items() if v is not None}
    taken = Counter(column for columns in picked.values() for column in columns)
    if twice := [column for column, count in taken.items() if count > 1]:
        raise InputError(f"the column {table.names[twice[0]]!r:.40} is named twice in the options")
    free = {c: name for c, name in enumerate(table.names) if c not in taken}

    def take(role: str, columns: list[int]) -> None:
        if columns:
            picked[role] = columns
            for column in columns:
                del free[column]

    def missing() -> list[str]:
        return [role for role in PREFIXES if role not in picked]

    for role in missing():
        take(role, _recognised(free, role, wanted.get(role, ())))
    for role, usual in USUAL_NAMES.items():
        # T may be a temperature, and r a radius, so a single letter needs a column to spare.
        spare = len(free) > sum(len(wanted.get(each, ())) for each in missing())
        bare = {_without_unit(name): column for column, name in reversed(free.items())}
        found = [bare[name] for name in usual if name in bare and (spare or len(name) > 1)]
        if role not in picked:
            take(role, found[:1])
        elif not picked[role] and spare:
            take(f"unused {role}", found[:1])
    rest = [column for column, name in free.items() if not name.casefold().startswith("next_")]
    if roles := missing():
        if not wanted or len(rest) != sum(len(wanted[role]) for role in roles):
            raise InputError(_unclear(table, picked, rest, roles, wanted))
        for role in roles:
            picked[role], rest = rest[: len(wanted[role])], rest[len(wanted[role]) :]
        if len(roles) == 2 and table.has_header:
            warnings.warn(
                f"{table.path}: taking {_shown(table, picked['observations'])} as the observations "
                f"and {_shown(table, picked['actions'])} as the actions, by their order. "
                "The options observations and actions name them.",
                stacklevel=1,
            )
    others = {role: picked[role][0] for role in USUAL_NAMES if picked.get(role)}
    return Columns(picked["observations"], picked["actions"], others)


def signal_names_in(table: LogTable, columns: list[int], role: str) -> Names:
    """The names of picked columns, without a word such as `obs_` that they all begin with."""
    names = [table.names[column] for column in columns]
    suffixes = [_suffix(name, PREFIXES[role][0]) for name in names]
    if all(suffixes):
        names = [str(suffix) for suffix in suffixes]
    # Numbers only give an order, and that has been applied when the columns were picked.
    telling = table.has_header and len(set(names)) == len(names) and not "".join(names).isdigit()
    return tuple(names) if telling else ()


def seconds_per_unit(name: str) -> float:
    """For a time column with a name like `time (ms)` or `t_us`."""
    unit = UNIT.search(name.casefold())
    return SECONDS.get((unit[1] or unit[2]).strip(), 1) if unit else 1


def _named(table: LogTable, role: str, given: Any) -> list[int]:
    if given is False and role not in PREFIXES:
        return []
    several = isinstance(given, Iterable) and not isinstance(given, str)
    columns = [c for each in (given if several else [given]) for c in _matching(table, role, each)]
    if not columns or (len(columns) > 1 and role not in PREFIXES):
        raise InputError(f"{role}={given!r:.80} matches {len(columns)} columns of {table.path}")
    return columns


def _matching(table: LogTable, role: str, key: Any) -> list[int]:
    """The column with a name or a position, or those that begin with a name or fit a pattern."""
    names = dict(enumerate(table.names))
    if isinstance(key, str):
        plain = key.strip().casefold()
        for spelling, meant in ((str, key), (str.casefold, plain), (_without_unit, plain)):
            found = [column for column, name in names.items() if spelling(name) == meant]
            if len(found) > 1:
                raise InputError(
                    f"{table.path} has {len(found)} columns named {key!r:.40}; "
                    f"give the position of the one that you mean: {listed(list(map(str, found)))}"
                )
            if found:
                return found
        found = [c for c, name in names.items() if fnmatch.fnmatchcase(name.casefold(), plain)]
        if found := found or _beginning_with(names, re.escape(plain)):
            return found
        key = int(plain) if re.fullmatch(r"-?\d{1,9}", plain) else key
    is_position = isinstance(key, Integral) and not isinstance(key, bool)
    if is_position and -len(names) <= int(key) < len(names):
        return [int(key) % len(names)]
    has = listed(table.names) if table.has_header else f"no header, so use 0 to {len(names) - 1}"
    raise InputError(f"{table.path} has no column {key!r:.40} for the {role}; it has {has}")


def _recognised(free: dict[int, str], role: str, wanted: Names) -> list[int]:
    word, short_forms = PREFIXES[role]
    if found := _beginning_with(free, word):
        return found
    by_name = {name.casefold(): column for column, name in free.items()}
    if not "".join(wanted).replace(".", "").isdigit() and all(  # the keys of a Dict space
        name.casefold() in by_name for name in wanted
    ):
        return [by_name[name.casefold()] for name in wanted]
    for form in short_forms:
        found = _beginning_with(free, form)
        numbered = all(str(_suffix(free[column], form)).isdigit() for column in found)
        if len(found) == len(wanted) and (numbered or len(form) > 1 or form == "u"):
            return found
    return []


def _beginning_with(names: dict[int, str], word: str) -> list[int]:
    """Columns such as `obs_0` and `obs[1]`: in the order of their numbers, if they all have one."""
    suffixes = {c: found for c, name in names.items() if (found := _suffix(name, word)) is not None}
    if all(suffix.isdecimal() for suffix in suffixes.values()):
        return sorted(suffixes, key=lambda column: float(suffixes[column]))
    return list(suffixes)


def _suffix(name: str, word: str) -> str | None:
    """What follows `word` in a name that begins with it, or None in any other name."""
    pattern = rf"(?:{word})(?:[_\[(]?(\d+)[\])]?|[._/: -](.*)|)"
    found = re.fullmatch(pattern, name, re.IGNORECASE | re.DOTALL)
    return found and (found[1] or found[2] or "")


def _without_unit(name: str) -> str:
    return UNIT.sub("", name.casefold())


def _shown(table: LogTable, columns: list[int]) -> str:
    return listed([table.names[column] for column in columns]) or "none"


def _unclear(
    table: LogTable,
    picked: dict[str, list[int]],
    rest: list[int],
    roles: list[str],
    wanted: Mapping[str, Names],
) -> str:
    if not wanted:
        return f"{table.path} has no columns named like {roles[0][:-1]}.0"
    needed = " and ".join(f"{role} of width {len(wanted[role])}" for role in roles)
    used = [f"{role}: {_shown(table, columns)}" for role, columns in picked.items() if columns]
    besides = f", besides {'; '.join(used)}" if used else ""
    return (
        f"the environment has {needed}, but {table.path} has {len(rest)} columns for them "
        f"({_shown(table, rest)}){besides}. "
        f"Give the {'names' if table.has_header else 'positions'} of its columns with the options "
        "observations, actions, reward, time and episode"
    )
