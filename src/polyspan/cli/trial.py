"""`polyspan trial`: a search whose episodes are run by hand."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import polyspan as ps
from polyspan.cli.options import (
    File,
    Name,
    Number,
    PolicyPath,
    check_new,
    shown_as,
)
from polyspan.cli.printing import outcome, print_json, print_trials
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
    json: bool = False,
) -> None:
    """Begin a search in a new folder.

    Args:
        policy: A policy file or a run folder. The search keeps a copy.
        folder: A new folder for the search.
        episodes: How many trials to run. The first is the unadapted policy.
        strategy: bayes (the default), cautious, grid, random, or module:Object.
        seed: For a strategy that draws points.
        minimise: You will tell costs, of which the lowest is best.
        shared_starts: You will begin trials that have the same start number in the same state.
        json: Print the result as JSON.
    """
    from polyspan.adaptation.strategies import DEFAULT_STRATEGY

    options: dict[str, Any] = dict(seed=seed, minimise=minimise, shared_starts=shared_starts)
    search = ps.Search(policy, episodes, strategy=strategy or DEFAULT_STRATEGY, **options)
    search.save(folder)
    _report(search, json, {"folder": str(folder)}, f"Started a search in {folder}.")


def ask(folder: Folder, /, out: File = None, strategy: Name = None, json: bool = False) -> None:
    """Write the policy for the next trial. Until that is told, asking again gives the same one.

    Args:
        folder: The search's folder.
        out: A .safetensors, .onnx or .h file, which each trial replaces. The default is
            FOLDER/trial-N.safetensors.
        strategy: Your own strategy again, as module:Object.
        json: Print the result as JSON.
    """
    from polyspan.policy.export import check_ending, stored_trial, write_policy

    with ps.Search.open(folder, strategy=strategy) as search:
        asked = search.ask()
        out = out or folder / f"trial-{asked.number}.safetensors"
        check_ending(out, asked.policy)
        if out.exists() and stored_trial(out) is None:
            raise InputError(f"{out} holds a policy that is not a trial's; choose another name")
        origin = {**asked.policy.origin, "trial": asked.number}
        write_policy(replace(asked.policy, origin=origin), out)
    begin = f", from start {asked.repeat}" if search.shared_starts else ""
    text = f"Trial {asked.number}: run {out} for one episode{begin}."
    _report(search, json, _row(asked) | {"out": str(out)}, text)


def tell(
    folder: Folder,
    value: Annotated[str | None, shown_as("[RETURN]")] = None,
    /,
    failed: bool = False,
    veto: bool = False,
    trial: Number = None,
    correct: bool = False,
    json: bool = False,
) -> None:
    """Record how the trial went.

    Args:
        folder: The search's folder.
        value: The episode's return, or its cost if the search minimises.
        failed: The trial failed. It counts, and its point never wins.
        veto: You will not run this trial. It does not count, and its point never comes again.
        trial: The trial that you mean. The default is the one that was handed out.
        correct: Replace a result that was told wrongly: by default, the last trial's.
        json: Print the result as JSON.
    """
    if (value is not None) + failed + veto != 1:
        raise InputError("tell one of these: the return, --failed or --veto")
    if veto and correct:
        raise InputError("a trial that has run cannot be vetoed; use --correct --failed")
    number = None if value is None else _number(value)
    with ps.Search.open(folder) as search:
        meant = _meant(search, trial, correct)
        if veto:
            search.veto(meant)
        else:
            (search.correct if correct else search.tell)(meant, number, failed=failed)
    now = next(each for each in search.history if each.number == meant.number)
    was = f", in place of {outcome(meant)}" if correct else ""
    _report(search, json, _row(now), f"Trial {now.number}: {outcome(now)}{was}.")


def best(folder: Folder, /, out: File = None, strategy: Name = None, json: bool = False) -> None:
    """Show the trials, and write the best policy so far.

    Args:
        folder: The search's folder.
        out: A new .safetensors, .onnx or .h file for the best policy.
        strategy: Your own strategy again, as module:Object.
        json: Print the result as JSON.
    """
    from polyspan.policy.export import check_ending, write_policy

    search, winner = ps.Search.load(folder, strategy=strategy), None
    with contextlib.nullcontext() if out else contextlib.suppress(SimulationError):
        member = search.best
        winner = next((each for each in search.trials if each.policy is member), None)
    if out:
        if winner is None:
            raise InputError("no trial has been told yet, so there is no best policy to write")
        check_ending(out, winner.policy)
        check_new(out)
        write_policy(winner.policy, out)
    trials = sorted(search.history + search.pending, key=lambda each: each.number)
    chosen = winner.number if winner else None
    if not json:
        print_trials(trials, chosen, "cost" if search.minimise else "return", search.shared_starts)
    report = {"trials": [*map(_row, trials)], "chosen": chosen, "point": winner and winner.point}
    report |= {"basis": search.basis, "out": out and str(out)}
    lines = [f"The choice rests on {search.basis}."] * bool(winner) + search.notes
    _report(
        search, json, report, *lines, *[f"The chosen policy is in {out}"] * bool(out), hint=not out
    )


STEPS: dict[str, Callable[..., None]] = {step.__name__: step for step in (start, ask, tell, best)}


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


def _row(trial: "ps.Trial") -> dict[str, Any]:
    row = {"trial": trial.number, "point": trial.point, "repeat": trial.repeat}
    return row | {"return": trial.value, "failed": trial.failed, "vetoed": trial.vetoed}


def _report(
    search: "ps.Search", json: bool, report: dict[str, Any], *lines: str, hint: bool = True
) -> None:
    told = len(search.trials)
    if json:
        progress = {"told": told, "episodes": search.episodes, "done": search.done}
        print_json(report | progress | {"notes": search.notes})
        return
    step = "best FOLDER --out FILE" if search.done else "tell" if search.pending else "ask"
    following = f" Next: polyspan trial {step}" if hint else ""
    print(*lines, f"{told} of {search.episodes} trials are told.{following}", sep="\n")
