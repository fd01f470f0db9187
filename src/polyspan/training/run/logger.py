"""The logger: it counts a run's steps and episodes, and hands out its rows of metrics."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.history import History
from polyspan.training.config import Settings
from polyspan.training.config.profile import Profile
from polyspan.training.iteration import Outcomes
from polyspan.training.methods import Span
from polyspan.training.run.diagnostics import Diagnostics
from polyspan.training.run.episodes import EpisodeStatistics, Tally

ROWS = 100  # one for each such share of the budget, beside the first and the last

Row = dict[str, float]
Callback = Callable[[Row], object]


class Mark(NamedTuple):
    """How far the log had come at some moment. It only ever grows."""

    steps: int
    episodes: int
    rows: int
    seconds: float


class Logger:
    def __init__(
        self,
        settings: Settings,
        callback: Callback | None,
        past: History | None,
        profile: Profile | None = None,
    ) -> None:
        """`past` is the history of a run that is resumed. Its defaults followed the `profile`."""
        self.settings, self.callback, self.stopped = settings, callback, False
        self.steps, self.episodes = past.steps if past else 0, EpisodeStatistics(past)
        self.profile, self.resumed = profile, past is not None
        self.steps += profile.steps if profile else 0
        limit, num_envs = profile.episode_length if profile else None, settings.algo.num_envs
        reaches_limit = bool(limit and limit * num_envs <= (settings.steps or math.inf))
        self.diagnostics = Diagnostics(settings.algo.gamma, num_envs, reaches_limit)
        self.began = time.perf_counter() - (past.seconds if past else 0)
        columns = past.metrics if past else {}
        values = zip(*(column.tolist() for column in columns.values()), strict=True)
        self.rows: list[Row] = [dict(zip(columns, row, strict=True)) for row in values]
        # Whether the episodes that train new anchors are kept apart from the first policy's.
        self.marks_anchors = isinstance(settings.method, Span)
        self.writers: list[Callable[[Row], None]] = []  # the files and the progress bar

    @property
    def spent(self) -> int:
        """In the unit of the budget."""
        return self.steps if self.settings.steps else len(self.episodes)

    @property
    def next_row_at(self) -> float:
        """What will have been spent when the next row is due."""
        if not self.rows:
            return 0
        last, budget = (
            self.rows[-1]["steps" if self.settings.steps else "episodes"],
            self.settings.budget,
        )
        return (last * ROWS // budget + 1) * budget / ROWS

    def write_to(self, writer: Callable[[Row], None]) -> None:
        """Hand `writer` the rows so far, and every further one."""
        for row in self.rows:
            writer(row)
        self.writers.append(writer)

    def show_progress(self, name: str, closing: ExitStack) -> None:
        from polyspan.training.run.progress import Display  # here, since importing rich is slow

        resumed_at = self.spent if self.resumed else 0
        self.writers.append(Display(name, self.settings, self.profile, resumed_at, closing).write)

    def count(self, tally: Tally, outcomes: Outcomes, new_anchor: bool) -> Tally:
        tally = self.episodes.add(tally, outcomes, self.steps, new_anchor)
        self.steps += int(np.count_nonzero(outcomes.valid))
        if not new_anchor:  # whose system is another, and may be one that no policy can master
            lengths, progress = self.episodes.columns["lengths"], self.spent / self.settings.budget
            self.diagnostics.check_episodes(outcomes, lengths, progress)
        return tally

    def log(self, metrics: Mapping[str, Array], due: bool) -> None:
        """Show an iteration's `metrics` to the callback, and keep them if a row is `due`."""
        mark, smoothing = self.mark(), self.settings.smoothing
        mean_return, mean_length = self.episodes.recent(smoothing, mark.episodes)
        row: Row = {"steps": mark.steps, "episodes": mark.episodes, "seconds": mark.seconds}
        row |= {"return": mean_return, "length": mean_length}
        if self.marks_anchors:
            row["anchor_return"], _ = self.episodes.recent(
                smoothing, mark.episodes, new_anchor=True
            )
        row |= {name: np.asarray(value).item() for name, value in metrics.items()}
        if self.callback:
            answer = self.callback(dict(row))
            self.stopped = answer is True or answer is np.True_  # a callback may return a count
        if due or self.stopped:
            # A run keeps the columns that it began with, also if an older release began it.
            names = self.rows[0] if self.rows else row
            self.rows.append({name: row.get(name, math.nan) for name in names})
            for writer in self.writers:
                writer(self.rows[-1])

    def mark(self) -> Mark:
        return Mark(
            self.steps, len(self.episodes), len(self.rows), time.perf_counter() - self.began
        )

    def history(self, mark: Mark) -> History:
        rows = self.rows[: mark.rows]
        metrics = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        columns = {k: np.array(v[: mark.episodes]) for k, v in self.episodes.columns.items()}
        return History(mark.steps, mark.seconds, metrics, **columns)

    def recent_return(self, mark: Mark) -> float:
        return self.episodes.recent(self.settings.smoothing, mark.episodes)[0]
