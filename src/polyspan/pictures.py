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
FORMATS = ("png", "svg", "pdf")


def moving_average(values: Array, window: int) -> Array:
    """The mean of each `window` consecutive values, so `window - 1` fewer than came in."""
    sums = np.cumsum([0, *values])
    return (sums[window:] - sums[:-window]) / window


def draw_returns(history: History, window: int, title: str, path: Path) -> None:
    figure, axes = _figure(title, "episode")
    if (stressed := np.flatnonzero(history.stressed)).size:
        dots = stressed + 1, history.returns[stressed]
        axes.plot(*dots, ".", color="0.75", markersize=2, label="under stress")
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
    points: Sequence[Array], values: Sequence[float | None], best: int, title: str, path: Path
) -> None:
    """Return against point. A failure's value is None."""
    size = len(points[0])
    on_a_line = size <= 2
    figure, axes = _figure(title, "point" if on_a_line else "point (the anchors' weights)")
    places = np.array(points)[:, -1] if on_a_line else np.arange(len(points))
    returns = np.array(values, float)
    axes.plot(places, returns, "o", color=STRONG, label="trial")
    axes.plot(
        places[0], returns[0], "s", color="0.3", markersize=12, fillstyle="none", label="unadapted"
    )
    axes.plot(
        places[best],
        returns[best],
        "o",
        color=ACCENT,
        markersize=16,
        fillstyle="none",
        label="chosen",
    )
    if (failed := np.isnan(returns)).any():
        bottom = axes.get_xaxis_transform()
        axes.plot(
            places[failed],
            [0.03] * failed.sum(),
            "x",
            color=ACCENT,
            transform=bottom,
            label="failed",
        )
    if not on_a_line and len(points) <= 16 and size <= 8:
        axes.set_xticks(
            places, ["\n".join(f"{z:.2f}" for z in point) for point in points], fontsize=8
        )
        figure.subplots_adjust(bottom=0.1 + 0.035 * size)
    elif not on_a_line:
        axes.set_xlabel("trial")
    axes.margins(0.06, 0.1)
    _save(figure, axes, path)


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


def _save(figure: Any, axes: Any, path: Path) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.99), ncols=4, frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format=check_format(path), dpi=110)
    write_atomically(path, picture.getvalue())
