"""The geometry of the report's charts, which its template draws as SVG.

Each chart has a signal with its predictions above, and the errors of those predictions below.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.findings import Trace

LEFT, RIGHT = 58, 472  # of both panels, in the units of the chart's view box
SIGNAL_PANEL, ERROR_PANEL = (6, 106), (120, 164)  # the top and the bottom of each
MOST_ROWS = 201  # any more would blur the lines
MOST_CHARTS = 24  # for one recording


class Tick(NamedTuple):
    position: float
    label: str


class Panel(NamedTuple):
    top: int
    bottom: int
    ticks: list[Tick]
    lines: dict[str, str]  # SVG paths for "before", "recorded" and "after"


class Chart(NamedTuple):
    name: str
    error_before: float  # over the whole trace, as shares of the signal's standard deviation
    error_after: float
    panels: tuple[Panel, Panel]


class Section(NamedTuple):
    """The charts of one recording, which all show the same steps."""

    name: str
    steps: range
    rows: int  # of the whole trace
    ticks: list[Tick]
    held_out: list[tuple[float, float]]  # the left edge and the width of each stretch
    charts: list[Chart]
    left_out: int  # how many signals have no chart


def section(trace: Trace, sensors: Sequence[str]) -> Section:
    recorded = trace.recorded
    seen = np.ma.masked_invalid(recorded)
    deviations = seen.std(axis=0).filled(0)
    deviations[deviations <= 1e-12 * np.abs(seen).max(axis=0).filled(0)] = np.inf  # constant
    with np.errstate(over="ignore", invalid="ignore"):  # an unstable simulator gives huge numbers
        squares = [((each - recorded) / deviations) ** 2 for each in (trace.before, trace.after)]
    squares = [np.ma.masked_invalid(each).clip(0, 1e12) for each in squares]
    before, after = (np.sqrt(each.mean(axis=0).filled(np.nan)) for each in squares)
    steps = _worst_stretch(squares[1].filled(0).sum(axis=1))
    rows, x = slice(steps.start, steps.stop), np.linspace(LEFT, RIGHT, len(steps))
    worst = np.argsort(-np.nan_to_num(after, nan=np.inf), kind="stable")[:MOST_CHARTS]
    charts = []
    for i in sorted(worst):
        lines = {"before": trace.before[rows, i], "after": trace.after[rows, i]}
        errors = {name: line - recorded[rows, i] for name, line in lines.items()}
        lines = {"before": lines["before"], "recorded": recorded[rows, i], "after": lines["after"]}
        panels = (
            _panel(SIGNAL_PANEL, x, lines, *_signal_limits(lines)),
            _panel(ERROR_PANEL, x, errors, *_error_limits(errors)),
        )
        charts.append(Chart(sensors[i], before[i], after[i], panels))
    marks = [mark for mark in _round_numbers(steps[0], steps[-1], 6) if mark.is_integer()]
    edges = np.flatnonzero(np.diff(trace.held_out[rows], prepend=False, append=False))
    edges = np.interp(edges - 0.5, range(len(x)), x).round(1)
    return Section(
        name=trace.name or f"recording {trace.recording + 1}",
        steps=steps,
        rows=len(recorded),
        ticks=[Tick(round(np.interp(mark, steps, x), 1), f"{mark:,.0f}") for mark in marks],
        held_out=[(left, round(right - left, 1)) for left, right in edges.reshape(-1, 2)],
        charts=charts,
        left_out=len(sensors) - len(charts),
    )


def _worst_stretch(errors: Array) -> range:
    length = min(len(errors), MOST_ROWS)
    first = int(np.convolve(errors, np.ones(length), "valid").argmax())
    return range(first, first + length)


def _signal_limits(lines: dict[str, Array]) -> tuple[float, float, list[float]]:
    """The recording's range, widened for the predictions by at most half of its own size."""
    seen, values = lines["recorded"], np.concatenate(list(lines.values()))
    seen, values = seen[np.isfinite(seen)], values[np.isfinite(values)]
    low, high = (seen.min(), seen.max()) if seen.size else (0, 0)
    size = high - low if high - low > 1e-9 * abs(high) else abs(high) or 1
    shown = np.append(values, [low, high]).clip(low - size / 2, high + size / 2)
    low, high = shown.min() - size / 16, shown.max() + size / 16
    return low, high, _round_numbers(low, high, 4)


def _error_limits(errors: dict[str, Array]) -> tuple[float, float, list[float]]:
    sizes = [np.abs(each[np.isfinite(each)]) for each in errors.values()]
    limit = max((np.quantile(each, 0.98) for each in sizes if each.size), default=0) or 1
    mark = _round_numbers(0, limit, 3)[-1]
    return -1.15 * limit, 1.15 * limit, [-mark, 0, mark]


def _panel(
    edges: tuple[int, int],
    x: Array,
    lines: dict[str, Array],
    low: float,
    high: float,
    marks: list[float],
) -> Panel:
    def y(values: Array) -> Array:
        share = (np.clip(values, 2 * low - high, 2 * high - low) - low) / (high - low)
        return edges[1] + share * (edges[0] - edges[1])

    digits = max(3, math.ceil(math.log10(max(abs(low), abs(high)) / (high - low))) + 2)
    labels = [f"{mark + 0:.{digits}g}".replace("-", "−") for mark in marks]
    ticks = [Tick(round(y(mark), 1), label) for mark, label in zip(marks, labels, strict=True)]
    return Panel(*edges, ticks, {name: _path(x, y(line)) for name, line in lines.items()})


def _path(x: Array, y: Array) -> str:
    """A line that is lifted where `y` is NaN. "h0" makes a lone point show as a dot."""
    drawn = np.isfinite(y)
    starts = drawn & ~np.append(False, drawn[:-1])
    points = zip(x[drawn].tolist(), y[drawn].tolist(), starts[drawn], strict=True)
    return "".join(f"M{a:.1f} {b:.1f}h0" if new else f"L{a:.1f} {b:.1f}" for a, b, new in points)


def _round_numbers(low: float, high: float, most: int) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, with at most `most` intervals in the range."""
    least = (high - low) / most or 1
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
