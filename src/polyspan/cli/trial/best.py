"""`polyspan trial best`."""

from contextlib import nullcontext, suppress
from typing import Any

import polyspan as ps
from polyspan.cli.controllers import ControllerName
from polyspan.cli.options import (
    File,
    Name,
    check_new,
)
from polyspan.cli.printing import (
    predicted_line,
    predicted_row,
    print_trials,
)
from polyspan.cli.simulator import NO_SIMULATOR, SimulatorOptions
from polyspan.cli.trial.slow_step import updated_search
from polyspan.cli.trial.status import (
    Folder,
    fit_report,
    missing_options,
    numbered_row,
    report_status,
)
from polyspan.errors import InputError, SimulationError


def best(
    folder: Folder,
    /,
    out: File = None,
    strategy: Name = None,
    controller: ControllerName = None,
    json: bool = False,
    simulation: SimulatorOptions = NO_SIMULATOR,
) -> None:
    """Show the trials, and write the best policy so far.

    After the last trial it fits the simulator once more. If that is your own code, name it again,
    and likewise your controller, or you see only the choice before that fit.

    Args:
        folder: The search's folder.
        out: A new .safetensors, .onnx or .h file for the best policy. If nothing has beaten
            your controller, none is written.
        strategy: Your own strategy again, as module:Object.
        controller: Your own controller again, as module:object or an ONNX file.
        json: Print the result as JSON.
    """
    from polyspan.policy.export import check_ending, write_policy

    if out:
        check_ending(out)
        check_new(out)
    given: dict[str, Any] = dict(strategy=strategy, controller=controller)
    given["simulator"] = simulation.again()
    search, chosen = ps.Search.load(folder, **given), None
    # Only looking at the trials needs no simulator.
    if out or given["simulator"] or controller or not missing_options(search):
        search = updated_search(search, folder, given, json, at_end=True)
    with nullcontext() if out else suppress(SimulationError):
        chosen = search.best_member if search.trials or search.done else None
    if out and chosen is None:
        raise InputError("no trial has been told yet, so there is no best policy to write")
    stays = bool(chosen and search.start.own and search.start.own.stood_for_by(chosen))
    hint = not out
    if stays and chosen and not chosen.residual:
        out = None  # its copy must not pass for the controller
    if out and chosen:
        check_ending(out, chosen)
        write_policy(chosen, out)
    trials = sorted(search.history + search.pending, key=lambda each: each.number)
    number = search.winner.number if search.winner else None
    noun = "cost" if search.minimise else "return"
    if trials and not json:
        print_trials(trials, number, noun, search.shared_starts)
    report = {
        "trials": [*map(numbered_row, trials)],
        "chosen": number,
        "point": chosen and chosen.point,
    }
    report |= {"basis": search.basis, "out": out and str(out)} | fit_report(search)
    if search.guide:
        report["predicted"] = predicted_row(search.predicted)
    lines = [predicted_line(search.predicted, noun)] if search.predicted else []
    lines += [f"The choice rests on {search.basis}."] * bool(chosen) + search.notes
    if search.start.own:
        report["kept"] = chosen and ("controller" if stays else "chosen")
        lines += ["Nothing has beaten your controller, so keep it."] * stays
        lines += ["No policy was written."] * (not hint and not out)
    lines += [f"The chosen policy is in {out}"] * bool(out)
    report_status(search, json, report, *lines, hint=hint and not (stays and search.done))
