"""The pictures of a run and of a search. They need no display."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.history import History
from polyspan.storage import write_atomically

FAINT, STRONG, ACCENT = "#9ecae1", "#08519c", "#d94801"
START_COLOURS, START_MARKERS = (STRONG, "#1b9e77", "#7570b3", "#e6ab02", "0.4"), "os^Dv"
FORMATS = ("png", "svg", "pdf")


def moving_average(values: Array, window: int) -> Array:
    """The mean of each `window` consecutive values, so `window - 1` fewer than came in."""
    sums = np.cumsum([0, *values])
    return (sums[window:] - sums[:-window]) / window


def draw_returns(history: History, window: int, title: str, path: Path) -> None:
    figure, axes = _figure(title, "episode")
    if (stressed := np.flatnonzero(history.stressed)).size:
        dots = stressed + 1, history.returns[stressed]
        axes.plot(*dots, ".", color="0.75", markersize=2, label="growing an anchor")
    plain = np.flatnonzero(history.stressed == 0)
    episodes, returns = plain + 1, history.returns[plain]
    axes.plot(
        episodes,
        returns,
        color=FAINT,
        linewidth=0.6,
        marker="." if len(returns) < 50 else "",
        label="return",
    )
    axes.xaxis.get_major_locator().set_params(integer=True)
    if not len(history.returns):
        axes.text(0.5, 0.5, "No whole episode ended.", ha="center", transform=axes.transAxes)
    if len(returns) >= window:
        label = f"moving average of {window}"
        axes.plot(
            episodes[window - 1 :], moving_average(returns, window), color=STRONG, label=label
        )
    _save(figure, axes, path)


def draw_trials(
    points: Sequence[Array],
    values: Sequence[float | None],
    shared_starts: Sequence[int] | None,
    chosen: Array,
    title: str,
    path: Path,
    predicted: Sequence[float | None] = (),
) -> None:
    """Return against member, with a marker for each shared start. A failure's value is None.

    The `chosen` point need not have been tried. `predicted` has a simulator's returns.
    """
    members = list(dict.fromkeys(map(tuple, [*points, chosen])))
    size = len(members[0])
    on_a_line = size <= 2
    figure, axes = _figure(title, "point")
    place_of = {point: point[-1] if on_a_line else i for i, point in enumerate(members)}
    places = np.array([place_of[tuple(point)] for point in points])
    returns, kept = np.array(values, float), place_of[tuple(chosen)]

    axes.axvline(places[0], color="0.85", linewidth=16, zorder=0)
    axes.axvline(kept, color=ACCENT, linewidth=1, linestyle="--", zorder=1)
    labels = {places[0]: "unadapted", kept: "chosen" if kept != places[0] else "unadapted, chosen"}
    for place, label in labels.items():
        axes.text(place, 1.01, label, ha="center", transform=axes.get_xaxis_transform())

    last = len(START_MARKERS) - 1
    starts = np.minimum(shared_starts or [0] * len(points), last)
    # Markers of different starts stand side by side, so that equal returns do not hide each other.
    beside = places + 0.015 * (np.ptp(places) or 1) * (starts - starts.max() / 2)
    for start in np.unique(starts).tolist():
        label = f"start {start}" + " or later" * (start == last)
        label = label if shared_starts else "trial, from a start of its own"
        style = {"color": START_COLOURS[start], "label": label}
        axes.plot(beside[starts == start], returns[starts == start], START_MARKERS[start], **style)
    if np.isfinite(expected := np.array(predicted, float)).any():
        axes.plot(places, expected, "_", color="0.2", markersize=18, label="predicted", zorder=1)
    if (failed := np.isnan(returns)).any():
        style = {"color": "red", "transform": axes.get_xaxis_transform(), "label": "failed"}
        axes.plot(places[failed], [0.03] * failed.sum(), "x", **style)

    if not on_a_line and len(members) <= 12:
        names = [_weights(member, in_words=len(members) <= 6) for member in members]
        axes.set_xticks(range(len(members)), names, fontsize=8)
        axes.set_xlabel("member, as a mixture of anchors")
        figure.subplots_adjust(bottom=0.2)
    elif not on_a_line:
        axes.set_xlabel("member, in the order of their first trials")
        axes.xaxis.get_major_locator().set_params(integer=True)
    axes.margins(0.1)
    figure.subplots_adjust(top=0.8)
    _save(figure, axes, path, legend_height=1.05)


def _weights(point: Sequence[float], in_words: bool) -> str:
    """The three largest, a line for each."""
    largest = sorted(np.argsort(-np.abs(point), kind="stable")[:3])
    form = "{1:.0%} of anchor {0}" if in_words else "{0}: {1:.0%}"
    return "\n".join(form.format(i, point[i]) for i in largest if round(point[i], 2))


def check_format(path: Path) -> str:
    if (suffix := path.suffix[1:].lower()) not in FORMATS:
        raise InputError(f"cannot draw {path.name}; valid endings: .{', .'.join(FORMATS)}")
    return suffix


def _figure(title: str, across: str) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5))
    figure.subplots_adjust(left=0.11, right=0.97, top=0.86, bottom=0.12)
    figure.text(0.11, 0.94, title, fontsize=12, parse_math=False)
    axes = figure.add_subplot(xlabel=across, ylabel="return")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def _save(figure: Any, axes: Any, path: Path, legend_height: float = 0.99) -> None:
    style = {"ncols": 6, "frameon": False, "columnspacing": 1, "handletextpad": 0.4}
    axes.legend(loc="lower right", bbox_to_anchor=(1, legend_height), **style)
    picture = io.BytesIO()
    figure.savefig(picture, format=check_format(path), dpi=110)
    write_atomically(path, picture.getvalue())
