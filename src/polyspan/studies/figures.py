"""The report's pictures, as SVG. Names go in the page around them, and never through Matplotlib."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.studies.formatting import counted
from polyspan.studies.jobs import Kind, Name
from polyspan.studies.rows import Row
from polyspan.studies.statistics import estimate, mean
from polyspan.studies.tables import Table
from polyspan.studies.work.adapters import NONE, Searching
from polyspan.studies.work.base import Result

COLOURS = (
    *("#222222", "#d55e00", "#0072b2", "#009e73", "#cc79a7"),
    *("#e69f00", "#56b4e9", "#7b3294", "#8c6d31"),
)
DASHES = ((), (4, 2), (1, 1.5), (6, 2, 1, 2))
CURVE_POINTS = 50
SMALLEST_SPAN = 0.1  # of the vertical axis, as a share of the returns
SMALL, LARGE = (3.3, 2.2), (5.2, 3.1)  # inches


class Style(NamedTuple):
    colour: str
    dashes: tuple[float, ...]


class Line(NamedTuple):
    method: str
    x: Array
    y: Array
    band: Array | None = None  # (2, points): its lower and upper edges
    look: Mapping[str, Any] = {}


class Picture(NamedTuple):
    """All that is needed to read it without the rest of the page."""

    title: str
    legend: dict[str, Style]
    svg: str
    caption: str


def learning(table: Table) -> list[Picture]:
    lines = []
    for method in table.plan.methods:
        curves = [result["curve"] for result in _results(table, "train", method)]
        if curves := [curve for curve in curves if curve["steps"]]:
            first = max(curve["steps"][0] for curve in curves)
            x = np.linspace(first, max(curve["steps"][-1] for curve in curves), CURVE_POINTS)
            y = np.array([np.interp(x, curve["steps"], curve["return"]) for curve in curves])
            lines.append(Line(method, x, y.mean(axis=0), np.array([y.min(axis=0), y.max(axis=0)])))
    seeds = counted(table.protocol.seeds, "seed")
    caption = (
        f"A moving average of the training episodes: the mean of {seeds}, with a band from the "
        "worst to the best. Unlike the table's scores, they include exploration noise. A line "
        "stays level while new anchors are grown."
    )
    axes = {"xlabel": "training steps", "ylabel": "return in training"}
    return _pictures(table, "Learning curves", lines, caption, LARGE, axes)


def against_trials(table: Table) -> list[Picture]:
    """A picture for each search strategy. At the table's K, each line has the table's mean."""
    pictures, protocol = [], table.protocol
    counts = protocol.trial_counts
    caption = (
        f"Each K is a search of its own, scored on the table's {protocol.score_episodes} fresh "
        "episodes. K = 1 is the unadapted policy, and a flat line with no dots has one member."
    ) + " Bands are 95% intervals over seeds." * (protocol.seeds > 1)
    axes = {
        "xlabel": "trials, K",
        "ylabel": "mean return over the variants",
        "xticks": counts,
        "xticklabels": [f"{k}\n(table)" if k == protocol.trials else str(k) for k in counts],
    }
    for label, adapter in table.plan.adaptations.items():
        if counts and isinstance(adapter, Searching):
            title = f"Return against K: {label}"
            pictures += _pictures(table, title, trial_lines(table, label), caption, LARGE, axes)
    return pictures


def trial_lines(table: Table, label: str) -> list[Line]:
    def is_shown(row: Row) -> bool:
        return row.adaptation == (label if table.plan.has_subspace(row.method) else NONE)

    lines, counts = [], table.protocol.trial_counts
    for row in (row for row in table.method_rows if is_shown(row) and row.mean):
        if searched := row.adaptation == label:
            results = _results(table, "score", row.method, label)
            curves = np.array([[each["curve"] for each in result.values()] for result in results])
            points = [estimate(mean, returns) for returns in np.moveaxis(curves, -1, 0)]
        else:
            points = [estimate(mean, row.returns)] * len(counts)
        y, *band = np.array(points, float).T
        lines.append(Line(row.method, counts, y, np.array(band), {"marker": "o" * searched}))
    return lines


def along_subspace(table: Table) -> list[Picture]:
    """A picture for each variant."""
    pictures, protocol = [], table.protocol
    episodes = counted(protocol.curve_episodes, "episode")
    caption = f"Seed {protocol.first_seed} alone, {episodes} a point."
    axes = {"xlabel": "point in the subspace", "ylabel": "return", "xticks": [0, 1]}
    for variant in table.variants:
        lines = []
        for method in table.plan.methods:
            for result in _results(table, "subspace", method):
                y = np.array(result[variant]["returns"])
                look = {} if result[variant]["connected"] else {"marker": "o", "linestyle": ""}
                lines.append(Line(method, np.linspace(0, 1, y.size), y, look=look))
        ends = {"xticklabels": ["first anchor", "last anchor"]}
        pictures += _pictures(table, variant, lines, caption, SMALL, axes | ends)
    return pictures


def _results(table: Table, kind: Kind, method: str, detail: str = "") -> list[Result]:
    names = (Name(kind, table.task, method, seed, detail) for seed in table.protocol.seed_list())
    return [table.results[name] for name in names if name in table.results]


def _pictures(
    table: Table,
    title: str,
    lines: Sequence[Line],
    caption: str,
    size: tuple[float, float],
    labels: Mapping[str, Any],
) -> list[Picture]:
    """One picture, or none if there is no line. A method has the same style in all of them."""
    styles = {
        method: Style(COLOURS[index % len(COLOURS)], DASHES[index // len(COLOURS) % len(DASHES)])
        for index, method in enumerate(table.plan.methods)
    }
    legend = {line.method: styles[line.method] for line in lines}
    return [Picture(title, legend, _svg(lines, legend, size, labels), caption)] if lines else []


def _svg(
    lines: Sequence[Line],
    styles: Mapping[str, Style],
    size: tuple[float, float],
    labels: Mapping[str, Any],
) -> str:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    # Text stays text, and a fixed salt gives the same page for the same results.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure(figsize=size, layout="tight")  # margins fit the labels, however wide
        axes = figure.add_subplot()
        for method, x, y, band, look in lines:
            colour, dashes = styles[method]
            style = {"color": colour, "linestyle": (0, dashes) if dashes else "-", **look}
            axes.plot(x, y, linewidth=1.5, markersize=4, **style)
            if band is not None:
                axes.fill_between(x, *band, color=colour, alpha=0.1, linewidth=0)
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
