"""`polyspan calibrate`."""

from pathlib import Path
from typing import Annotated

import polyspan as ps
from polyspan.cli.logs import NO_OPTIONS, LogOptions
from polyspan.cli.options import UNCHANGED, ChangeOptions, Words, shown_as
from polyspan.cli.printing import print_json
from polyspan.cli.simulator import Simulator
from polyspan.errors import InputError


def calibrate(
    env: Annotated[str, shown_as("ENV")],
    logs: Annotated[tuple[Path, ...], shown_as("LOG ...")],
    /,
    unknown: Annotated[Words, shown_as("NAME=LOW:HIGH ...")] = (),
    out: Annotated[Path | None, shown_as("DIR")] = None,
    seed: int = 0,
    json: bool = False,
    columns: LogOptions = NO_OPTIONS,
    changes: ChangeOptions = UNCHANGED,
) -> None:
    """Fit a simulator's parameters to recorded episodes, and say how well it explains them.

    Args:
        env: The simulator: an id, or module:Name for your own.
        logs: CSV, TSV or NPZ files, or folders of them.
        unknown: What to fit: factors, constructor's arguments, delay, gain or bias. A number
            fixes one. Ranges in --scale and --kwargs are fitted too. With no range, a default
            set is fitted, which has the physics only of built-in tasks, MuJoCo and Equations.
        out: A new folder for the fitted values and an HTML report.
        seed: Fixes the random choices of the fit.
        json: Print the result as JSON.
    """
    from polyspan.recordings.record import new_folder

    if not logs:
        raise InputError(
            "name at least one log file or folder right after the simulator, before any flags"
        )
    simulator = Simulator(unknown=unknown).with_unknowns(changes.applied(env))
    folder = out and new_folder(out)
    fit = ps.calibrate(simulator, logs, seed=seed, progress=True, **columns.options())
    try:
        if folder:
            fit.save(folder)
    finally:  # a full disk must not cost the result
        if json:
            print_json(fit.to_json() | {"out": out and str(out)})
        else:
            print(fit)
    if folder and not json:
        print(f"The values are in {folder}, and the report is {folder / 'report.html'}")
    elif not json:
        print("Nothing was saved; --out DIR keeps the values and writes a report.")
