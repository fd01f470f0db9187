"""What a search found, and its files."""

import csv
import io
import json
import math
import textwrap
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tomli_w

from polyspan.storage import write_atomically
from polyspan.studies.formatting import Cell, as_text
from polyspan.studies.work.base import Result

SETTINGS, TRIALS = "settings.toml", "trials.csv"
MOST_SHOWN = 5  # of the best trials, beside the defaults


@dataclass(frozen=True)
class TuningTrial:
    """One training in a search over settings.

    Attributes:
        number: From 0, which is the trial of the defaults.
        values: The searched settings, by names such as `algo.gamma`.
        state: `pruned` if it was ended early, `diverged` after a NaN or an infinity, and `failed`
            after any other error.
        score: The mean return of its policy, if it is `complete`. That of the best trial is partly
            luck.
        error: Why it diverged or failed.
        seconds: How long it took, unless it failed.
    """

    number: int
    values: Mapping[str, Any]
    state: Literal["complete", "pruned", "diverged", "failed"]
    score: float | None = None
    error: str | None = None
    seconds: float | None = None


@dataclass(frozen=True, repr=False)
class Tuning:
    """The result of `tune`. Printed, it shows the best trials and the verdict.

    Attributes:
        settings: What to train with, as in `train(env, **tuning.settings)`: the winner's settings
            if it is `confirmed`, and otherwise the defaults.
        trials: All trials, in order.
        winner: The trial with the highest score.
        confirmed: Whether the winner beat the defaults on the fresh seeds.
        default_returns: The score of the defaults on each fresh seed, or NaN where they diverged.
            It is empty if the winner is the trial of the defaults.
        winner_returns: The same for the winner.
    """

    settings: dict[str, Any]
    trials: tuple[TuningTrial, ...]
    winner: TuningTrial
    confirmed: bool
    default_returns: tuple[float, ...]
    winner_returns: tuple[float, ...]

    def to_json(self) -> dict[str, Any]:
        """All of it as plain data, with the winner as its number."""
        return asdict(self) | {"winner": self.winner.number}

    def __repr__(self) -> str:
        counts = Counter(trial.state for trial in self.trials)
        states = ", ".join(f"{count} {state}" for state, count in counts.most_common())
        verdict = textwrap.fill(self._verdict(), 100)
        return f"{self._table()}\n\nTrials: {states}.\n{verdict}"

    def _table(self) -> str:
        """A column for the defaults, and one for each of the best trials."""
        scored = [trial for trial in self.trials[1:] if trial.score is not None]
        scored.sort(key=lambda trial: trial.score or 0, reverse=True)
        shown = [self.trials[0], *scored[:MOST_SHOWN]]
        rows = [["", "defaults", *(f"trial {trial.number}" for trial in shown[1:])]]
        rows += [["score", *(t.state if t.score is None else f"{t.score:.5g}" for t in shown)]]
        rows += [[key, *(_shown(trial.values[key]) for trial in shown)] for key in shown[0].values]
        return as_text([[Cell(text) for text in row] for row in rows])

    def _verdict(self) -> str:
        if not self.winner_returns:
            return "No trial scored above the defaults, so they are kept."
        rows = np.array([self.winner_returns, self.default_returns])
        winner, defaults = (
            f"diverged on {broken}"
            if (broken := np.isnan(row).sum())
            else f"scored {row.mean():.5g}"
            for row in rows
        )
        text = f"On {rows.shape[1]} fresh seeds, trial {self.winner.number} {winner} and the "
        text += f"defaults {defaults}"
        if np.isfinite(gains := rows[0] - rows[1]).all():
            error = gains.std(ddof=1) / math.sqrt(len(gains))
            text += f": a difference of {gains.mean():+.3g}, with a standard error of {error:.3g}"
        if self.confirmed:
            return f"{text}. The settings are those of trial {self.winner.number}."
        return f"{text}. That is no clear gain, so the defaults are kept."


def trial_of(number: int, result: Result) -> TuningTrial:
    return TuningTrial(number, **{key: value for key, value in result.items() if key != "curve"})


def scores_of(results: list[Result]) -> tuple[float, ...]:
    return tuple(result.get("score", math.nan) for result in results)


def outcome_of(result: Result) -> str:
    if "score" in result:
        return f"{result['score']:.5g}"
    return f"{result['state']}: {result['error']}" if "error" in result else result["state"]


def described_values(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key.rpartition('.')[2]}={_shown(value)}" for key, value in values.items())


def write_files(folder: Path, tuning: Tuning, settings: Mapping[str, Any]) -> None:
    """`settings` are those of the `tuning`, in the form of a settings file."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["trial", "state", "score", "seconds", *tuning.winner.values, "error"])
    for trial in tuning.trials:
        values = (json.dumps(value, separators=(",", ":")) for value in trial.values.values())
        writer.writerow(
            [trial.number, trial.state, trial.score, trial.seconds, *values, trial.error]
        )
    write_atomically(folder / TRIALS, text.getvalue().encode())
    write_atomically(folder / SETTINGS, tomli_w.dumps(settings).encode())


def _shown(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else json.dumps(value, separators=(",", ":"))
