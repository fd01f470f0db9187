"""The slow step of a search by hand: fitting the simulator, and training in it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import polyspan as ps
from polyspan.storage import write_atomically

REPORT = "report.html"


def updated_search(
    search: "ps.Search", folder: Path, given: dict[str, Any], json: bool, at_end: bool
) -> "ps.Search":
    """The loaded `search` after its slow step, if one is due: between trials, or else `at_end`.

    The folder is not locked meanwhile, so that other commands answer at once. If one of them has
    changed it, the step is taken again from what it holds now.
    """
    from polyspan.adaptation.folder import Outdated

    while True:
        if search.done != at_end or not search.update():
            return search
        fit = search.calibration
        if new_fit := fit if fit and fit.traces else None:  # a stored one has no traces to draw
            _write_report(new_fit, folder)
        with suppress(Outdated):
            search.save(folder)
            if new_fit and not json:
                print(f"{fit}\nThe fit's report is {folder / REPORT}\n")
            return search
        search = ps.Search.load(folder, **given)


def _write_report(fit: "ps.Calibration", folder: Path) -> None:
    from polyspan.adaptation.records import search_folder
    from polyspan.calibration.report import render

    page = render(fit).encode()
    with search_folder(folder).writing():
        write_atomically(folder / REPORT, page)
