"""`polyspan trial`: a search whose episodes are run by hand."""

import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import polyspan as ps
from polyspan.cli.logs import NO_OPTIONS, LogOptions
from polyspan.cli.options import (
    File,
    Name,
    Number,
    PolicyPath,
    check_new,
    shown_as,
)
from polyspan.cli.printing import (
    outcome,
    predicted_line,
    predicted_row,
    print_json,
    print_trials,
    trial_row,
)
from polyspan.cli.simulator import NO_SIMULATOR, Logs, SimulatorOptions, log_files
from polyspan.cli.slow_step import updated_search
from polyspan.errors import InputError, SimulationError

Folder = Annotated[Path, shown_as("FOLDER")]


def trial() -> None:
    """Adapt by trials that you run yourself, even days apart: start, ask, tell, best."""


def start(
    policy: PolicyPath,
    folder: Folder,
    /,
    episodes: int = 10,
    strategy: Name = None,
    seed: int = 0,
    minimise: bool = False,
    shared_starts: bool = False,
    log: Logs = (),
    json: bool = False,
    simulation: SimulatorOptions = NO_SIMULATOR,
    columns: LogOptions = NO_OPTIONS,
) -> None:
    """Begin a search in a new folder.

    Args:
        policy: A policy file or a run folder. The search keeps a copy.
        folder: A new folder for the search.
        episodes: How many trials to run. The first is the unadapted policy.
        strategy: bayes (the default), cautious, grid, random, or module:Object.
        seed: For a strategy that draws points, and for the work in the simulator.
        minimise: You will tell costs, of which the lowest is best.
        shared_starts: You will begin trials that have the same start number in the same state.
        log: Earlier logs of the system, for the simulator.
        json: Print the result as JSON.
    """
    from polyspan.adaptation.strategies import DEFAULT_STRATEGY

    options: dict[str, Any] = dict(seed=seed, minimise=minimise, shared_starts=shared_starts)
    loaded = ps.load(policy)
    options |= dict(simulator=simulation.first(loaded), recordings=log_files(log))
    options |= dict(strategy=strategy or DEFAULT_STRATEGY, log_options=columns.options())
    search = ps.Search(loaded, episodes, **options)
    search.save(folder)
    _report(search, json, {"folder": str(folder)}, f"Started a search in {folder}.")


def ask(
    folder: Folder,
    /,
    out: File = None,
    strategy: Name = None,
    json: bool = False,
    simulation: SimulatorOptions = NO_SIMULATOR,
) -> None:
    """Write the policy for the next trial. Until that is told, asking again gives the same one.

    With a simulator this is the slow step. If that is your own code, name it again.

    Args:
        folder: The search's folder.
        out: A .safetensors, .onnx or .h file, which each trial replaces. The default is
            FOLDER/trial-N.safetensors.
        strategy: Your own strategy again, as module:Object.
        json: Print the result as JSON.
    """
    from polyspan.policy.export import check_ending, stored_trial, write_policy

    if out:
        check_ending(out)
    given: dict[str, Any] = dict(strategy=strategy, simulator=simulation.again())
    updated_search(folder, given, json, at_end=False)
    with ps.Search.open(folder, **given) as search:
        asked = search.ask()
        out = out or folder / f"trial-{asked.number}.safetensors"
        check_ending(out, asked.policy)
        if out.exists() and stored_trial(out) is None:
            raise InputError(f"{out} holds a policy that is not a trial's; choose another name")
        origin = {**asked.policy.origin, "trial": asked.number}
        write_policy(replace(asked.policy, origin=origin), out)
    begin = f", from start {asked.repeat}" if search.shared_starts else ""
    lines = [f"Trial {asked.number}: run {out} for one episode{begin}."]
    if asked.predicted is not None:
        noun = "cost" if search.minimise else "return"
        lines.append(f"The fitted simulator predicts a mean {noun} of {asked.predicted:.5g}.")
    if asked.distance is not None:
        moved = f"differ from the last trial's by {asked.distance:.1%} of their range, on average"
        lines.append(f"Its actions {moved if asked.distance else 'are those of the last trial'}.")
    if length := asked.policy.history_length:
        lines.append(f"It has a history of length {length}: carry its state from step to step.")
    report = _row(asked) | {"out": str(out), "history_length": length} | _fit(search)
    _report(search, json, report, *lines)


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
    if logs and value is None and _is_number(last := logs[-1]):
        raise InputError(f"put the return {last} before --log, which takes all words after it")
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
    _report(search, json, _row(now) | ({"log_steps": steps} if search.guide else {}), *lines)


def best(
    folder: Folder,
    /,
    out: File = None,
    strategy: Name = None,
    json: bool = False,
    simulation: SimulatorOptions = NO_SIMULATOR,
) -> None:
    """Show the trials, and write the best policy so far.

    After the last trial it fits the simulator once more. If that is your own code, name it again,
    or you see only the choice before that fit.

    Args:
        folder: The search's folder.
        out: A new .safetensors, .onnx or .h file for the best policy.
        strategy: Your own strategy again, as module:Object.
        json: Print the result as JSON.
    """
    from polyspan.policy.export import check_ending, write_policy

    if out:
        check_ending(out)
        check_new(out)
    given: dict[str, Any] = dict(strategy=strategy, simulator=simulation.again())
    search, chosen = ps.Search.load(folder, **given), None
    # Only looking at the trials needs no simulator.
    only_looks = not (out or given["simulator"]) and _needs_naming(search)
    if not only_looks:
        search = updated_search(folder, given, json, at_end=True)
    with nullcontext() if out else suppress(SimulationError):
        chosen = search.best_so_far if search.trials or search.done else None
    if out:
        if chosen is None:
            raise InputError("no trial has been told yet, so there is no best policy to write")
        check_ending(out, chosen)
        write_policy(chosen, out)
    trials = sorted(search.history + search.pending, key=lambda each: each.number)
    number = search.winner.number if search.winner else None
    noun = "cost" if search.minimise else "return"
    if trials and not json:
        print_trials(trials, number, noun, search.shared_starts)
    report = {"trials": [*map(_row, trials)], "chosen": number, "point": chosen and chosen.point}
    report |= {"basis": search.basis, "out": out and str(out)} | _fit(search)
    if search.guide:
        report["predicted"] = predicted_row(search.predicted)
    lines = [predicted_line(search.predicted, noun)] if search.predicted else []
    lines += [f"The choice rests on {search.basis}."] * bool(chosen) + search.notes
    lines += [f"The chosen policy is in {out}"] * bool(out)
    _report(search, json, report, *lines, hint=not out)


STEPS: dict[str, Callable[..., None]] = {step.__name__: step for step in (start, ask, tell, best)}


def _fit(search: "ps.Search") -> dict[str, Any]:
    return {"calibration": search.guide.simulation.fit_record} if search.guide else {}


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


def _is_number(word: Path) -> bool:
    return not word.exists() and re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", str(word)) is not None


def _have_one_log(trial: "ps.Trial", other: "ps.Trial") -> bool:
    """Whether two different policies are said to have taken exactly the same actions."""
    first, second = ([log.actions.tobytes() for log in each.recordings] for each in (trial, other))
    return first == second and trial.point.tobytes() != other.point.tobytes()


def _needs_naming(search: "ps.Search") -> bool:
    return bool(search.guide and search.guide.simulation.source.needs_naming)


def _row(trial: "ps.Trial") -> dict[str, Any]:
    return {"trial": trial.number} | trial_row(trial) | {"vetoed": trial.vetoed}


def _report(
    search: "ps.Search", json: bool, report: dict[str, Any], *lines: str, hint: bool = True
) -> None:
    told = len(search.trials)
    if json:
        progress = {"told": told, "episodes": search.episodes, "done": search.done}
        print_json(report | progress | {"notes": search.notes})
        return
    if search.pending and not search.done:
        step = "tell FOLDER RETURN" + " --log FILE" * bool(search.guide)
    else:
        step = "best FOLDER --out FILE" if search.done else "ask FOLDER"
        step += " --simulator ENV" * _needs_naming(search)
    following = f" Next: polyspan trial {step}" if hint else ""
    print(*lines, f"{told} of {search.episodes} trials are told.{following}", sep="\n")
