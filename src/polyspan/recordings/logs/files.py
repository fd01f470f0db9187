"""One log file as the fields of its recordings, and one recording as a file in our own format."""

import csv
import io
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.formats import check_version
from polyspan.policy.spaces import Space
from polyspan.recordings.logs.columns import (
    FORMAT_COLUMN,
    Columns,
    pick_columns,
    seconds_per_unit,
    signal_names_in,
)
from polyspan.recordings.logs.npz import NpzTable
from polyspan.recordings.logs.options import ReadOptions
from polyspan.recordings.logs.splitting import Rows, split
from polyspan.recordings.logs.table import LogTable, check_size
from polyspan.recordings.logs.text import TextTable
from polyspan.recordings.signals import Names, check_width, listed, signal_names

FORMAT = 1


def read_file(
    path: Path, options: ReadOptions, spaces: Mapping[str, Space]
) -> list[dict[str, Any]]:
    """`spaces` has the keys "observations" and "actions", or none if they are not known."""
    check_size(path, path.stat().st_size)
    table: LogTable
    if path.suffix.lower() == ".npz":
        table = NpzTable(path, spaces["observations"].width if spaces else None)
    else:
        table = TextTable(path, options.decimal)
    if FORMAT_COLUMN in table.names:  # the options are for the other logs that came with it
        options = ReadOptions()
    columns = pick_columns(table, options, {role: signal_names(s) for role, s in spaces.items()})
    for role, space in spaces.items():
        check_width(path, role, [table.names[c] for c in getattr(columns, role)], space)
    rows = _read_rows(table, columns, options, spaces)
    if not (parts := split(rows)):
        empty = np.isnan(np.hstack([rows.observations, rows.actions])).all(axis=0)
        names = np.array(table.names)[columns.observations + columns.actions][empty].tolist()
        why = f"there are no values under {listed(names)}" if names else "check its time column"
        raise InputError(
            f"{path} has no two steps in a row with all their observations and actions"
            + (f"; {why}" if names or "time" in columns.others else "")
        )
    named = {
        "observation_names": signal_names_in(table, columns.observations, "observations"),
        "action_names": signal_names_in(table, columns.actions, "actions"),
    }
    return [part | named for part in parts]


def _read_rows(
    table: LogTable, columns: Columns, options: ReadOptions, spaces: Mapping[str, Space]
) -> Rows:
    picked = [*columns.observations, *columns.actions, *columns.others.values()]
    clock = columns.others.get("time")
    matrix = table.read(picked, labels=columns.others.get("episode"), time=clock)
    if np.isinf(matrix).any():
        row, index = np.argwhere(np.isinf(matrix))[0]
        raise InputError(
            f"{table.path}, {table.place(row)}, column {table.names[picked[index]]!r:.40}: "
            "the value is infinite; leave it out, or make it NaN, if the reading is missing"
        )
    widths = len(columns.observations), len(columns.actions)
    observations, actions, rest = np.split(matrix, np.cumsum(widths), axis=1)
    others = dict(zip(columns.others, rest.T, strict=True))
    for version in np.unique(others.get("format", [])):
        if not np.isnan(version):
            check_version(table.path, int(version), FORMAT)
    name = "" if clock is None else table.names[clock]
    times, dt = _times(others, len(matrix), name, options)
    continuous = [space.continuous for space in spaces.values()] or [True, True]
    return Rows(table, observations, actions, others, times, dt, (continuous[0], continuous[1]))


def _times(
    others: dict[str, Array], count: int, name: str, options: ReadOptions
) -> tuple[Array, float | None]:
    """The time of each row, and the simulator's step on the same scale if that is known."""
    times = others.get("time", others.get("step", np.array([])))
    # A column named "step" or "index" that does not count upwards has some other meaning.
    is_clock = "time" in others or 2 * np.count_nonzero(np.diff(times) > 0) >= count - 1
    if not is_clock or np.isnan(times).all():
        return np.arange(count, dtype=float), None
    if count > 2 and np.isnan(times[-1]):  # a last observation often comes without its time
        times[-1] = 2 * times[-2] - times[-3]
    counts_steps = name.casefold() == "t" and np.array_equal(times[:3], times[0] + np.arange(3))
    if "time" not in others or (counts_steps and options.dt is None):
        return times, None
    return times * seconds_per_unit(name), options.dt or options.simulator_dt


def own_format(
    observations: Array,
    actions: Array,
    rewards: Array | None,
    names: tuple[Names, Names],
    terminated: bool | None,
    from_reset: bool,
) -> bytes:
    """A CSV file that `read_file` reads back exactly.

    Each name follows `observation.` or `action.`, so a spreadsheet never takes it for a formula.
    """
    steps = len(actions)
    columns: dict[str, Any] = {"step": range(len(observations))}
    columns |= zip((f"observation.{n}" for n in names[0]), observations.T.tolist(), strict=True)
    columns |= zip((f"action.{n}" for n in names[1]), actions.T.tolist(), strict=True)
    if rewards is not None:
        columns["reward"] = rewards.tolist()
    if terminated is not None:
        columns["terminated"] = [0] * (steps - 1) + [int(terminated)]
    columns |= {"episode_start": [int(from_reset)], FORMAT_COLUMN: [FORMAT]}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip_longest(*columns.values(), fillvalue=""))
    return text.getvalue().encode()
