"""The rows of a log as episodes, and each episode as unbroken runs of steps."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.recordings.logs import timing
from polyspan.recordings.logs.table import LogTable

END_FLAGS = ("terminated", "truncated", "done")


@dataclass
class Rows:
    """The picked columns of one file, with NaN where a value is missing."""

    table: LogTable
    observations: Array  # (rows, width)
    actions: Array
    others: dict[str, Array]  # (rows,) for each of the other columns that the file has
    times: Array  # in seconds or in steps; the row numbers, if the file has neither
    dt: float | None  # the simulator's step on the scale of `times`, if that is known
    continuous: tuple[Array, Array]  # which observations and which actions are continuous

    def __post_init__(self) -> None:
        self.observed = np.isfinite(self.observations).all(axis=1) & np.isfinite(self.times)
        self.whole = self.observed & np.isfinite(self.actions).all(axis=1)


def split(rows: Rows) -> list[dict[str, Any]]:
    """The fields of a `Recording` for each unbroken run of steps."""
    episodes = list(_episodes(rows))
    timed = rows.whole if rows.dt else np.isfinite(rows.times)
    intervals = np.concatenate([np.diff(rows.times[each[timed[each]]]) for each in episodes])
    interval = timing.usual_interval(intervals) or rows.dt or 1.0
    faster = _is_faster(rows, interval, intervals)
    parts, gaps = [], []
    for number, episode in enumerate(episodes, 1):
        rows.times[episode] = timing.refined(rows.times[episode], interval)
        runs = _runs(rows, episode, rows.dt if faster and rows.dt else interval, interval)
        gaps += _gap_rows(episode, runs)
        for index, run in enumerate(runs, 1):
            fields = _resampled(rows, run, interval) if faster else _steps(rows, run)
            if fields:
                name = f", episode {number}" * (len(episodes) > 1)
                name += f", part {index}" * (len(runs) > 1)
                fields["from_reset"] &= run[0] == episode[0] and _is_start(rows, run[0])
                parts.append(fields | {"name": rows.table.path.name + name})
    if parts and gaps:
        warnings.warn(
            f"{rows.table.path} has missing steps or values in {len(gaps):,} "
            f"place{'s' * (len(gaps) > 1)}, first near {rows.table.place(min(gaps))}. "
            "The steps around them are used.",
            stacklevel=1,
        )
    if parts and "time" in rows.others and rows.dt is None:
        _check_rate(rows.table, max((part["actions"] for part in parts), key=len), interval)
    return parts


def _check_rate(table: LogTable, actions: Array, interval: float) -> None:
    if (held := timing.rows_per_action(actions)) > 1:
        warnings.warn(
            f"{table.path}: each row is taken as one step, but the actions change only every "
            f"{held} rows. If a step takes that long, give the option dt={held * interval:.3g}.",
            stacklevel=1,
        )


def _gap_rows(episode: Array, runs: list[Array]) -> list[int]:
    """A row at each place where something is missing: at the start, between runs or at the end."""
    late_start = not runs or runs[0][0] != episode[0]
    return [episode[0]] * int(late_start) + [run[-1] for run in runs if run[-1] != episode[-1]]


def _episodes(rows: Rows) -> Iterator[Array]:
    """The row numbers of each episode."""
    order = np.arange(len(rows.times))
    starts = np.zeros(len(order), bool)
    if (labels := rows.others.get("episode")) is not None:
        labels = np.nan_to_num(labels[np.maximum.accumulate(order * np.isfinite(labels))], nan=-1)
        if np.count_nonzero(np.diff(labels)) > len(labels) / 2:  # they were logged side by side
            order = np.argsort(labels, kind="stable")
        starts[1:] = np.diff(labels[order]) != 0
    if "episode_start" in rows.others:
        starts |= rows.others["episode_start"][order] > 0
    for flag in rows.others.keys() & END_FLAGS:
        after = np.flatnonzero(rows.others[flag][order][:-1] > 0) + 1
        after += ~rows.whole[order[after]] & ~starts[after]  # that row is the last observation
        starts[after[after < len(starts)]] = True
    for episode in np.split(order, np.flatnonzero(starts[1:]) + 1):
        times = rows.times[episode]
        at_start = (times[1:] <= times[0]) | (times[1:] < times[1:2])
        restarts = np.flatnonzero((np.diff(times) < 0) & at_start)
        yield from np.split(episode, restarts + 1)


def _is_faster(rows: Rows, interval: float, intervals: Array) -> bool:
    if rows.dt is None:
        return False
    # In a short log, jitter makes the interval uncertain.
    usual = intervals[np.abs(intervals - interval) < interval * 0.75]
    tolerance = timing.SAME_RATE * rows.dt + (3 * usual.std() / len(usual) if usual.size else 0)
    if interval > rows.dt + tolerance:
        raise InputError(
            f"{rows.table.path} has a row every {interval:.4g}, which is longer than the "
            f"simulator's step of {rows.dt:.4g}, so the actions in between are unknown. Log every "
            "step; or, if the time is not in seconds, give the step in its unit as the option dt"
        )
    return interval < rows.dt - tolerance


def _runs(rows: Rows, episode: Array, step: float, interval: float) -> list[Array]:
    """The row numbers of each unbroken run. The last of a run may lack its action."""
    places = np.flatnonzero(rows.whole[episode])
    if not places.size:
        return []
    times = rows.times[episode]
    apart = np.diff(times[places])
    if step > interval:  # resampling bridges what is shorter than a step
        breaks = apart > max(step, timing.GAP * interval) * 1.001
    else:
        breaks = timing.missing_rows(times[places], interval) > 0
        breaks |= (np.diff(places) > 1) & (apart > 1.25 * interval)  # a row with a value missing
        breaks |= apart == 0  # a row that was logged twice
    breaks |= apart < -interval / 2
    runs = []
    for run in np.split(places, np.flatnonzero(breaks) + 1):
        last = run[-1] + 1
        if last < len(episode) and rows.observed[episode[last]] and not rows.whole[episode[last]]:
            late = (times[last] - times[last - 1]) / interval
            run = np.append(run, last) if 2 - timing.GAP < late < timing.GAP else run
        runs.append(episode[run])
    return runs


def _is_start(rows: Rows, row: int) -> bool:
    return "episode_start" not in rows.others or bool(rows.others["episode_start"][row] > 0)


def _steps(rows: Rows, run: Array) -> dict[str, Any] | None:
    acted = run[rows.whole[run]]
    if len(run) < 2 and "format" not in rows.others:
        return None
    rewards = rows.others["reward"][acted] if "reward" in rows.others else np.array(np.nan)
    return {
        "observations": rows.observations[run],
        "actions": rows.actions[acted],
        "rewards": rewards if np.isfinite(rewards).all() else None,
        "terminated": _terminated(rows, run),
        "from_reset": True,
    }


def _resampled(rows: Rows, run: Array, interval: float) -> dict[str, Any] | None:
    """The rewards are left out: they may be for a row or for a step, and a log does not say."""
    if rows.dt is None or rows.times[run[-1]] - rows.times[run[0]] < rows.dt - interval / 2:
        return None
    actions = rows.actions[run]
    if not rows.whole[run[-1]]:
        actions[-1] = actions[-2]
    times, moments = timing.step_times(rows.times[run], actions, interval, rows.dt)
    if len(moments) < 2:
        return None
    seen = timing.values_at(times, rows.observations[run], moments, rows.continuous[0])
    return {
        "observations": seen,
        "actions": timing.held_between(times, actions, moments, rows.continuous[1]),
        "terminated": _terminated(rows, run),
        "from_reset": moments[0] == 0,
    }


def _terminated(rows: Rows, run: Array) -> bool | None:
    flags = rows.others["terminated"][run[-2:]] if "terminated" in rows.others else np.array([])
    return bool((flags > 0).any()) if np.isfinite(flags).any() else None
