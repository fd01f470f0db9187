"""From rows with time stamps to the simulator's steps.

A log at the simulator's rate has one step in each row, whatever jitter its time stamps have.
A faster log is resampled. Either is split wherever a step is missing.
"""

import numpy as np

from polyspan.arrays import Array

GAP = 1.5  # intervals between two rows, above which something is missing
NEAR_ROWS = 7  # on each side of a long interval, which show whether it is a gap or jitter
SAME_RATE = 0.05  # a log whose rate is this close to the simulator's has one step in each row
SAME_CLOCK = 0.002  # how far the clocks of a logger and a controller may drift apart


def usual_interval(intervals: Array) -> float | None:
    """The mean time from one row to the next, without gaps and restarts."""
    forward = np.flatnonzero(intervals > 0)
    if not forward.size:
        return None
    middle = np.quantile(intervals[forward], 0.5, method="lower")
    # A coarse clock gives equal stamps to evenly spaced rows. They count, between its first
    # tick and its last.
    if forward.size > 2 and not intervals.all():
        intervals = intervals[forward[0] + 1 : forward[-1] + 1]
    return float(intervals[(intervals >= 0) & (intervals < 1.75 * middle)].mean())


def refined(times: Array, interval: float) -> Array:
    """If a coarse clock gives many rows the same stamp, the times at which they were logged."""
    rows, new = np.arange(len(times)), np.append(True, np.diff(times) != 0)
    if new.mean() > 0.9:
        return times
    later = rows - np.maximum.accumulate(rows * new)  # than the first row with that stamp
    if (starts := np.flatnonzero(new)).size > 1:  # the log began part of the way through a stamp
        later[: starts[1]] += np.diff(starts).max() - starts[1]
    return times + interval * later


def missing_rows(times: Array, interval: float) -> Array:
    """For each row but the last, how many rows are missing after it.

    A row that is stamped late is no gap if the next rows are on time again. So each long interval
    is judged by how much later than those before it the rows after it are.
    """
    missing, long = np.zeros(len(times) - 1), np.diff(times) > GAP * interval
    lateness = times / interval - np.arange(len(times))
    stretch = np.append(0, long.cumsum())  # rows with no long interval between them

    def usual_lateness(rows: Array, direction: int) -> Array:
        near = (rows[:, None] + direction * np.arange(NEAR_ROWS)).clip(0, len(times) - 1)
        apart = stretch[near] != stretch[rows, None]
        return np.nanmedian(np.where(apart, np.nan, lateness[near]), axis=1)

    if (rows := np.flatnonzero(long)).size:
        missing[rows] = np.rint(usual_lateness(rows + 1, 1) - usual_lateness(rows, -1)).clip(0)
    return missing


def rows_per_action(actions: Array) -> int:
    """For how many rows each action is held, if they change often enough to tell; or else 1."""
    changes = np.flatnonzero((np.diff(actions, axis=0) != 0).any(axis=1))
    return int(np.gcd.reduce(np.diff(changes))) if len(changes) > 20 else 1


def step_times(times: Array, actions: Array, interval: float, dt: float) -> tuple[Array, Array]:
    """For the rows of a faster log, their times and those at which steps begin, on one scale.

    If the rows are evenly spaced but for jitter, and a step is a whole number of them, the scale
    is rows: each step then begins exactly on a row, and on one at which the actions change.
    """
    times = times - times[0]
    ticks = np.append(0, np.cumsum(1 + missing_rows(times, interval)))
    slope, offset = np.polyfit(ticks, times, 1)
    jitter, rows = np.abs(times - slope * ticks - offset).max(), max(1, round(dt / slope))
    if jitter > slope or abs(rows * slope / dt - 1) > SAME_CLOCK + 2 * jitter / times[-1]:
        return np.maximum.accumulate(times), dt * np.arange(int(times[-1] / dt + 1e-6) + 1)
    changes = ticks[1:][(np.diff(actions, axis=0) != 0).any(axis=1)]
    phases = np.bincount((changes % rows).astype(int), minlength=1)
    first = phases.argmax() if phases.max() > 0.75 * len(changes) else 0
    return ticks, np.arange(first, ticks[-1] + 1, rows)


def values_at(times: Array, values: Array, moments: Array, continuous: Array) -> Array:
    """Rows at `moments`: interpolated where a column is continuous, or else the nearest."""
    share, rows = np.modf(np.interp(moments, times, np.arange(len(times))))
    low, high = (values.take(rows.astype(int) + n, axis=0, mode="clip") for n in (0, 1))
    share = np.reshape(share, (-1, 1))
    return low + np.where(continuous, share, np.rint(share)) * (high - low)


def held_between(times: Array, values: Array, moments: Array, continuous: Array) -> Array:
    """Between each two `moments`, the mean of values that are each held until the next row.

    A discrete column gives the value that it has half-way.
    """
    middle = values[np.searchsorted(times, (moments[:-1] + moments[1:]) / 2, side="right") - 1]
    edges = np.union1d(times[(times > moments[0]) & (times < moments[-1])], moments)
    held = values[np.searchsorted(times, edges[:-1], side="right") - 1]
    # Summing differences from the middle value keeps a constant action exact.
    differences = held - middle[np.searchsorted(moments, edges[:-1], side="right") - 1]
    starts = np.searchsorted(edges, moments[:-1])
    sums = np.add.reduceat(differences * np.diff(edges)[:, None], starts)
    return middle + continuous * sums / np.diff(moments)[:, None]
