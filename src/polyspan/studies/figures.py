"""The report's pictures, as SVG. Names go in the page around them, and never through Matplotlib."""

import io
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from polyspan.adaptation.strategies import Strategy
from polyspan.arrays import Array
from polyspan.studies.jobs import Kind, Name
from polyspan.studies.tables import Table
from polyspan.studies.work.base import Result

COLOURS = (
    *("#222222", "#d55e00", "#0072b2", "#009e73", "#cc79a7"),
    *("#e69f00", "#56b4e9", "#7b3294", "#8c6d31"),
)
DASHES = ((), (4, 2), (1, 1.5), (6, 2, 1, 2))
CURVE_POINTS = 50
SMALLEST_SPAN = 0.1  # of the vertical axis, as a share of the returns
SMALL, LARGE = (3.3, 2.2), (5.2, 3.1)  # inches


class Pen(NamedTuple):
    colour: str
    dashes: tuple[float, ...]


class Line(NamedTuple):
    method: str
    x: Array
    y: Array  # (seeds, points)
    style: Mapping[str, Any] = {}


def pens(table: Table) -> dict[str, Pen]:
    return {
        method: Pen(COLOURS[index % len(COLOURS)], DASHES[index // len(COLOURS) % len(DASHES)])
        for index, method in enumerate(table.comparison.methods)
    }


def learning(table: Table) -> str | None:
    lines = []
    for method in table.comparison.methods:
        curves = [result["curve"] for result in _results(table, "train", method)]
        if curves := [curve for curve in curves if curve["steps"]]:
            first = max(curve["steps"][0] for curve in curves)
            x = np.linspace(first, max(curve["steps"][-1] for curve in curves), CURVE_POINTS)
            y = np.array([np.interp(x, curve["steps"], curve["return"]) for curve in curves])
            lines.append(Line(method, x, y))
    return _draw(table, lines, LARGE, band=True, xlabel="training steps")


def against_trials(table: Table) -> dict[str, str]:
    """A picture for each search strategy."""
    pictures, counts = {}, np.array(table.protocol.trial_counts)
    for label, use in table.comparison.adaptations.items():
        lines = []
        for method in table.comparison.methods if isinstance(use, Strategy) else ():
            if results := _results(table, "trials", method, label):
                y = np.array([[each["returns"] for each in result.values()] for result in results])
                lines.append(Line(method, counts, y.mean(axis=1), {"marker": "o"}))
        if picture := _draw(table, lines, LARGE, xlabel="trials, K", xticks=counts):
            pictures[label] = picture
    return pictures


def along_subspace(table: Table) -> dict[str, str]:
    """A picture for each variant."""
    pictures = {}
    for variant in table.variants:
        lines = []
        for method in table.comparison.methods:
            for result in _results(table, "subspace", method):
                y = np.array([result[variant]["returns"]])
                style = {} if result[variant]["connected"] else {"marker": "o", "linestyle": ""}
                lines.append(Line(method, np.linspace(0, 1, y.size), y, style))
        ends = ["first anchor", "last"]
        if picture := _draw(table, lines, SMALL, xticks=[0, 1], xticklabels=ends):
            pictures[variant] = picture
    return pictures


def _results(table: Table, kind: Kind, method: str, detail: str = "") -> list[Result]:
    names = (Name(kind, table.task, method, seed, detail) for seed in table.protocol.seed_list())
    return [table.results[name] for name in names if name in table.results]


def _draw(
    table: Table,
    lines: Iterable[Line],
    size: tuple[float, float],
    band: bool = False,
    **labels: Any,
) -> str | None:
    if not (lines := list(lines)):
        return None
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    # Text stays text, and a fixed salt gives the same page for the same results.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure(figsize=size)
        figure.subplots_adjust(
            0.7 / size[0], (0.45 if "xlabel" in labels else 0.3) / size[1], 0.97, 0.97
        )
        axes = figure.add_subplot(ylabel="return")
        for method, x, y, style in lines:
            colour, dashes = pens(table)[method]
            look = {"color": colour, "linestyle": (0, dashes) if dashes else "-", **style}
            axes.plot(x, y.mean(axis=0), linewidth=1.5, markersize=4, **look)
            if band:
                axes.fill_between(x, y.min(axis=0), y.max(axis=0), color=colour, alpha=0.1, lw=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.ticklabel_format(axis="y", useOffset=False)
        low, high = axes.get_ylim()  # so that a change of 0.1% does not look like a cliff
        missing = max(0, SMALLEST_SPAN * max(abs(low), abs(high)) - (high - low)) / 2
        axes.set(ylim=(low - missing, high + missing), **labels)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        picture = io.StringIO()
        nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(picture, format="svg", metadata=nothing)
    return "<svg" + picture.getvalue().partition("<svg")[2]
