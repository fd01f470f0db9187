"""What several commands print."""

import io
import json
import math
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

import polyspan as ps

_json_output: TextIO | None = None  # the original standard output, once it is reserved


def reserve_stdout_for_json() -> None:
    """Send all other output to standard error, for as long as the process lives.

    Moving the file descriptor, and not just `sys.stdout`, also catches a simulator's C code and
    its child processes. It is never moved back, since they may print at exit too.
    """
    global _json_output
    if sys.stdout is sys.__stdout__:  # or else a program that called `main` is capturing it
        _json_output = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)


class _Pipe(io.FileIO):
    """Drops what is written after the reader has gone."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def survive_closed_pipes() -> None:
    """Let a command finish and save its result when its reader stops early, as `| head` does."""
    for name in ("stdout", "stderr"):
        output = getattr(sys, name)
        if output is getattr(sys, f"__{name}__") and not output.isatty():
            output.flush()
            pipe = io.BufferedWriter(_Pipe(output.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(pipe, output.encoding, line_buffering=True))


def outcome(trial: "ps.Trial") -> str:
    if trial.value is None:
        return "failed" if trial.failed else "vetoed" if trial.vetoed else "waiting"
    return f"{trial.value:.7g}"


def print_trials(
    trials: Sequence["ps.Trial"], chosen: int | None, heading: str = "return", starts: bool = True
) -> None:
    """Without `starts`, each trial had one of its own."""
    predicts = any(trial.predicted is not None for trial in trials)
    print(f"trial {heading:>10}  {' predicted  ' * predicts}{'start  ' * starts}point")
    for trial in trials:
        marks = ["your controller"] if trial.stand_in else ["unadapted"] * (trial.number == 0)
        marks += ["chosen"] * (trial.number == chosen)
        point = "-" if trial.stand_in else " ".join(f"{z:.2f}" for z in trial.point)
        predicted = "" if trial.predicted is None else f"{trial.predicted:.5g}"
        optional = f"{predicted:>10}  " * predicts + f"{trial.repeat:>5}  " * starts
        cells = f"{trial.number:>5} {outcome(trial):>10}  {optional}{point}"
        print(f"{cells}  {', '.join(marks)}".rstrip())


def trial_row(trial: "ps.Trial") -> dict[str, Any]:
    """A trial in a JSON report."""
    row = {"point": trial.point, "repeat": trial.repeat}
    row |= {"return": trial.value, "failed": trial.failed}
    row |= {"controller": True} if trial.stand_in else {}
    forecast = {"predicted": trial.predicted, "distance": trial.distance}
    return row if trial.distance is None else row | forecast


def predicted_line(predicted: tuple[float, float], noun: str = "return") -> str:
    before, after = predicted
    chosen = f", and {after:.5g} with the chosen policy" * (after != before)
    return f"The fitted simulator predicts a mean {noun} of {before:.5g} unadapted{chosen}."


def predicted_row(predicted: tuple[float, float] | None) -> dict[str, float] | None:
    return {"unadapted": predicted[0], "chosen": predicted[1]} if predicted else None


def print_json(report: Mapping[str, Any] | list[Any]) -> None:
    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(plain(report), indent=2), file=_json_output, flush=True)


def note_other_task(policy: object, target: "ps.Task") -> None:
    origin = policy.origin if isinstance(policy, ps.Policy) else {}
    if (adapted_to := origin.get("adapted_to", str(target))) != str(target):
        print(f"This policy was adapted to {adapted_to}.")
