"""All recordings as one table, which readings in it can be trusted, and segments cut from it."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.recordings.recording import Recording

SAMPLE = 20_000  # rows, for statistics that need not be exact
NEAR_SATURATION = 6  # rows
SETTLING = 100  # rows
RESOLUTION = 1e-4  # an error below this share of a signal's change in a step counts as none


class LogSegments(NamedTuple):
    """N stretches of the logs, each of T steps and so of T + 1 rows."""

    rows: Array  # (N,), where each starts
    observations: Array  # (N, T + 1, sensors), NaN where there is no reading to explain
    actions: Array  # (N, lead + T, actuators), starting `lead` steps early for a delay
    rewards: Array  # (N, T), NaN where there is none

    @property
    def horizon(self) -> int:
        return self.rewards.shape[1]

    def take(self, chosen: Array) -> "LogSegments":
        return LogSegments(*(field[chosen] for field in self))


class Logs:
    """Row `t` holds an observation, and the action and the reward that followed it."""

    def __init__(self, recordings: Sequence[Recording], lead: int, may_be_zero: Array) -> None:
        """`lead` is the longest delay. `may_be_zero` marks sensors for which zero is a reading."""
        self.recordings, self.lead, self.may_be_zero = recordings, lead, may_be_zero
        lengths = np.array([len(each.observations) for each in recordings])
        self.ends = np.cumsum(lengths)
        self.firsts = self.ends - lengths
        self.from_reset = np.array([each.from_reset for each in recordings])
        self.observations = np.concatenate([each.observations for each in recordings])
        self.actions = np.zeros((len(self), recordings[0].actions.shape[1]))
        self.rewards = np.full(len(self), np.nan)
        for first, each in zip(self.firsts, recordings, strict=True):
            self.actions[first : first + len(each)] = each.actions
            if each.rewards is not None:
                self.rewards[first : first + len(each)] = each.rewards

        # A dead or dropped sensor reads exactly zero.
        self.lost = (self.observations == 0) & ~may_be_zero
        self.dead = self.lost.all(axis=0)
        self.saturated = _saturated(self.observations) & ~self.lost
        # Near a sensor's limit its noise is cut off on one side, which would look like a bias.
        self.ignored = self.lost | self.saturated
        for shift in range(1, NEAR_SATURATION + 1):
            self.ignored[shift:] |= self.saturated[:-shift]
            self.ignored[:-shift] |= self.saturated[shift:]

        readings = self._readings(np.arange(0, len(self), 1 + len(self) // SAMPLE))
        mean = mean_of_known(readings)
        spread = np.sqrt(mean_of_known((readings - mean) ** 2))
        self.moves = spread > 1e-9 * np.abs(mean)
        self.spread = np.where(self.moves, spread, np.where(mean == 0, 1, np.abs(mean)))
        self.resolution = RESOLUTION * self.movement(1)

    def __len__(self) -> int:
        return len(self.observations)

    @cached_property
    def filled(self) -> Array:
        """The observations with NaN for each lost reading, until an estimate takes its place."""
        return np.where(self.lost, np.nan, self.observations)

    def recording_of(self, rows: Array) -> Array:
        return np.searchsorted(self.ends, rows, side="right")

    def movement(self, steps: int) -> Array:
        """How far each signal moves in so many steps. Its spread stands in if it does not move."""
        rows = np.arange(0, len(self) - steps, 1 + len(self) // SAMPLE)
        rows = rows[self.recording_of(rows) == self.recording_of(rows + steps)]
        change = np.sqrt(mean_of_known((self._readings(rows + steps) - self._readings(rows)) ** 2))
        return np.where(change > 1e-9 * self.spread, change, self.spread)

    def tiles(self, horizon: int, stride: int) -> Array:
        """The first rows of segments that cover the logs. A recording's last one may be short."""
        # After a gap in a log, the actions that were still on their way are unknown.
        firsts = self.firsts + self.lead * ~self.from_reset
        if self.dead.any():  # it takes a while to work out what a dead sensor would read
            firsts = firsts + np.minimum((self.ends - firsts) // 4, SETTLING)
        stops = np.maximum(self.ends - max(1, horizon // 2), np.minimum(firsts + 1, self.ends - 1))
        return np.concatenate([np.arange(a, b, stride) for a, b in zip(firsts, stops, strict=True)])

    def segments(self, rows: Array, horizon: int) -> LogSegments:
        recording = self.recording_of(rows)[:, None]
        first, last = self.firsts[recording], self.ends[recording] - 1
        ahead = rows[:, None] + np.arange(horizon + 1)
        inside = np.minimum(ahead, last)
        unseen = self.ignored[inside] | (ahead > last)[:, :, None]
        steps = rows[:, None] + np.arange(-self.lead, horizon)
        return LogSegments(
            rows,
            np.where(unseen, np.nan, self.observations[inside]),
            self.actions[steps.clip(first, last)] * (steps >= first)[:, :, None],
            np.where(ahead[:, 1:] > last, np.nan, self.rewards[inside[:, :-1]]),
        )

    def _readings(self, rows: Array) -> Array:
        return np.where(self.lost[rows], np.nan, self.observations[rows])


def mean_of_known(values: Array) -> Array:
    """The mean of each column (the last axis) without its NaNs, or zero if it has nothing else."""
    values = values.reshape(-1, values.shape[-1])
    return np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)


def spaced(rows: Array, most: int, rng: np.random.Generator) -> Array:
    """At most so many of `rows`: one at random from each of equal parts, so none is passed over."""
    if len(rows) <= most:
        return rows
    edges = np.linspace(0, len(rows), most + 1).astype(int)
    return rows[rng.integers(edges[:-1], edges[1:])]


def _saturated(observations: Array) -> Array:
    """The readings at which a signal that otherwise takes many values is stuck at an extreme."""
    found = np.zeros(observations.shape, bool)
    for sensor, signal in enumerate(observations.T):
        for extreme in (signal.min(), signal.max()):
            at = signal == extreme
            others = signal[~at][:1000]
            if at.sum() > 1 and len(np.unique(others)) > max(len(others) / 2, 10):
                found[:, sensor] |= at
    return found
