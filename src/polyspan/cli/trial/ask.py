"""`polyspan trial ask`."""

from dataclasses import replace
from typing import Any

import polyspan as ps
from polyspan.cli.controllers import ControllerName
from polyspan.cli.options import (
    File,
    Name,
)
from polyspan.cli.simulator import NO_SIMULATOR, SimulatorOptions
from polyspan.cli.trial.slow_step import updated_search
from polyspan.cli.trial.status import Folder, fit_report, numbered_row, report_status
from polyspan.errors import InputError


def ask(
    folder: Folder,
    /,
    out: File = None,
    strategy: Name = None,
    controller: ControllerName = None,
    json: bool = False,
    simulation: SimulatorOptions = NO_SIMULATOR,
) -> None:
    """Write the policy for the next trial. Until that is told, asking again gives the same one.

    With a simulator this is the slow step. If that is your own code, name it again, and
    likewise your controller. For a trial of the controller itself, no file is written.

    Args:
        folder: The search's folder.
        out: A .safetensors, .onnx or .h file, which each trial replaces. The default is
            FOLDER/trial-N.safetensors.
        strategy: Your own strategy again, as module:Object.
        controller: Your own controller again, as module:object or an ONNX file.
        json: Print the result as JSON.
    """
    from polyspan.policy.export import check_ending, stored_trial, write_policy

    if out:
        check_ending(out)
    given: dict[str, Any] = dict(strategy=strategy, controller=controller)
    given["simulator"] = simulation.again()
    updated_search(ps.Search.load(folder, **given), folder, given, json, at_end=False)
    with ps.Search.open(folder, **given) as search:
        asked = search.ask()
        out = out or folder / f"trial-{asked.number}.safetensors"
        check_ending(out, asked.member)
        if out.exists() and stored_trial(out) is None:
            raise InputError(f"{out} holds a policy that is not a trial's; choose another name")
        own = search.start.own if asked.stand_in and not asked.member.residual else None
        if own:
            out.unlink(missing_ok=True)  # or the last trial's policy could run in its place
        else:
            origin = {**asked.member.origin, "trial": asked.number}
            write_policy(replace(asked.member, origin=origin), out)
    what = f"your controller {own.name}" if own else out
    begin = f", from start {asked.repeat}" if search.shared_starts else ""
    lines = [f"Trial {asked.number}: run {what} for one episode{begin}."]
    if asked.predicted is not None:
        noun = "cost" if search.minimise else "return"
        lines.append(f"The fitted simulator predicts a mean {noun} of {asked.predicted:.5g}.")
    if asked.distance is not None:
        moved = f"differ from the last trial's by {asked.distance:.1%} of their range, on average"
        lines.append(f"Its actions {moved if asked.distance else 'are those of the last trial'}.")
    if asked.member.residual:
        lines.append("It takes your controller's action as an input, and corrects it.")
    length = 0 if own else asked.member.history_length
    if not own and asked.member.step.carry_size:
        kind = f"history of length {length}" if length else "memory"
        lines.append(f"It has a {kind}: carry its state from step to step.")
    report = (
        numbered_row(asked)
        | {"out": None if own else str(out), "history_length": length}
        | fit_report(search)
    )
    report_status(search, json, report, *lines)
