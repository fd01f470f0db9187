"""`polyspan trial tell`."""

import re
from pathlib import Path
from typing import Annotated

import polyspan as ps
from polyspan.cli.logs import NO_OPTIONS, LogOptions
from polyspan.cli.options import (
    Number,
    shown_as,
)
from polyspan.cli.printing import (
    outcome,
)
from polyspan.cli.simulator import Logs, log_files
from polyspan.cli.trial.status import (
    Folder,
    numbered_row,
    report_status,
)
from polyspan.errors import InputError


def tell(
    folder: Folder,
    value: Annotated[str | None, shown_as("[RETURN]")] = None,
    /,
    failed: bool = False,
    veto: bool = False,
    trial: Number = None,
    correct: bool = False,
    log: Logs = (),
    json: bool = False,
    columns: LogOptions = NO_OPTIONS,
) -> None:
    """Record how the trial went.

    Args:
        folder: The search's folder.
        value: The episode's return, or its cost if the search minimises. The default is the sum
            of the log's rewards.
        failed: The trial failed. It counts, and its point never wins.
        veto: You will not run this trial. It does not count, and its point never comes again.
        trial: The trial that you mean. The default is the one that was handed out.
        correct: Replace a result that was told wrongly: by default, the last trial's.
        log: The trial's log, if the search has a simulator. The folder keeps a copy.
        json: Print the result as JSON.
    """
    logs, told = log_files(log), (value is not None) + failed + veto
    if value is None:
        _check_no_flag_took_the_return(logs, columns)
    if told > 1 or not (told or logs):
        raise InputError("tell one of these: the return, --failed or --veto")
    if veto and logs:
        raise InputError("a trial that has a log has run, so it cannot be vetoed; use --failed")
    if veto and correct:
        raise InputError("a trial that has run cannot be vetoed; use --correct --failed")
    number = None if value is None else _number(value)
    with ps.Search.open(folder) as search:
        meant = _meant(search, trial, correct)
        if veto:
            search.veto(meant)
        else:
            if correct and not told:  # only the log is replaced
                number, failed = meant.value, meant.failed
            record = search.correct if correct else search.tell
            record(meant, number, failed=failed, recording=logs, **columns.options())
    now = next(each for each in search.history if each.number == meant.number)
    was = f", in place of {outcome(meant)}" if correct else ""
    lines, steps = [f"Trial {now.number}: {outcome(now)}{was}."], sum(map(len, now.recordings))
    if logs:
        lines.append(f"Its log of {steps:,} steps is stored.")
        lines += [
            f"It is the same as the log of trial {other.number}, which ran another policy. If "
            "that is a mistake, --correct --log FILE replaces it."
            for other in search.trials
            if _have_one_log(now, other)
        ][:1]
    elif search.guide and not (veto or steps):
        lines.append("It has no log for the simulator; --correct --log FILE adds one.")
    report_status(
        search, json, numbered_row(now) | ({"log_steps": steps} if search.guide else {}), *lines
    )


def _meant(search: "ps.Search", number: int | None, correct: bool) -> "ps.Trial":
    """The trial that a `tell` is about. It is never one that `ask` has not handed out."""
    if number is None and correct:
        if not search.trials:
            raise InputError("no trial has been told yet, so there is nothing to correct")
        return search.trials[-1]
    if number is None and len(search.pending) > 1:
        raise InputError("several trials are waiting for a result; name one with --trial N")
    if number is None and search.pending:
        return search.pending[0]
    if number is None:
        last = [f"trial {t.number} is told as {outcome(t)}, and " for t in search.trials[-1:]]
        raise InputError(
            f"{''.join(last)}no trial is waiting for a result; ask for one, or use --correct"
        )
    meant = next((t for t in search.history + search.pending if t.number == number), None)
    if meant is None:
        raise InputError(f"trial {number} has not been handed out")
    if meant.told and not correct:
        raise InputError(f"trial {number} is told as {outcome(meant)}; --correct changes that")
    return meant


def _number(text: str) -> float:
    try:
        return float(text.replace("\N{MINUS SIGN}", "-"))  # as spreadsheets and plots write it
    except ValueError:
        raise InputError(
            f"the return must be a number such as -1234.5, with no comma or unit, not {text!r}"
        ) from None


def _check_no_flag_took_the_return(logs: list[Path] | None, columns: LogOptions) -> None:
    taken = [("--log", logs[-1])] if logs and _is_number(logs[-1]) else []
    for role in ("observations", "actions"):
        # A whole number from 0 up may be a column's position.
        taken += [
            (f"--{role}", words[-1])
            for words in getattr(columns, role)
            if len(words) > 1 and words[-1].startswith("-") and _is_number(Path(words[-1]))
        ]
    if taken:
        flag, number = taken[0]
        raise InputError(f"put the return {number} before {flag}, which takes all words after it")


def _is_number(word: Path) -> bool:
    return not word.exists() and re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", str(word)) is not None


def _have_one_log(trial: "ps.Trial", other: "ps.Trial") -> bool:
    """Whether two different policies are said to have taken exactly the same actions."""
    first, second = ([log.actions.tobytes() for log in each.recordings] for each in (trial, other))
    return first == second and trial.point.tobytes() != other.point.tobytes()
