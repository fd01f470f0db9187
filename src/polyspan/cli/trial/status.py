"""What all the `trial` commands print."""

from pathlib import Path
from typing import Annotated, Any

import polyspan as ps
from polyspan.cli.options import (
    shown_as,
)
from polyspan.cli.printing import (
    print_json,
    trial_row,
)

Folder = Annotated[Path, shown_as("FOLDER")]


def fit_report(search: "ps.Search") -> dict[str, Any]:
    return {"calibration": search.guide.simulation.fit_record} if search.guide else {}


def missing_options(search: "ps.Search") -> str:
    """Those by which the user must name again what the folder does not hold."""
    simulator = bool(search.guide and search.guide.simulation.source.needs_naming)
    controller = bool(search.start.own or search.start.policy.residual)
    return " --simulator ENV" * simulator + " --controller MODULE:OBJECT" * controller


def numbered_row(trial: "ps.Trial") -> dict[str, Any]:
    return {"trial": trial.number} | trial_row(trial) | {"vetoed": trial.vetoed}


def report_status(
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
        step += missing_options(search)
    following = f" Next: polyspan trial {step}" if hint else ""
    print(*lines, f"{told} of {search.episodes} trials are told.{following}", sep="\n")
