"""The report of a calibration: one HTML page that needs no script, font or other file."""

import math

from polyspan.calibration import report_charts
from polyspan.calibration.findings import VERDICTS, Findings, percent
from polyspan.templates import report_template

ALL_SHOWN = 12  # with more parameters than this, those that kept their stock value are folded away


def render(findings: Findings) -> str:
    few = len(findings.values) <= ALL_SHOWN
    notable = {*findings.moved, *findings.at_bound}
    sensors = findings.sensors or map(str, range(len(findings.noise)))
    labels = [f"observation {name}" if name.isdigit() else name for name in sensors]
    return report_template("polyspan.calibration", percent=percent, number=_number).render(
        fit=findings,
        sentence=VERDICTS[findings.verdict],
        shown=[name for name in findings.values if few or name in notable],
        folded=[name for name in findings.values if not (few or name in notable)],
        sensors=labels,
        sections=[report_charts.section(trace, labels) for trace in findings.traces],
    )


def _number(value: float, interval: tuple[float, float] | None = None) -> str:
    """Four digits, or as many as it takes to tell the ends of a narrow `interval` apart."""
    digits, width = 4, abs(interval[1] - interval[0]) if interval else 0
    if 0 < width < abs(value) < math.inf:
        digits = min(7, max(4, math.ceil(math.log10(abs(value) / width)) + 1))
    return f"{value + 0:.{digits}g}".replace("-", "−")
