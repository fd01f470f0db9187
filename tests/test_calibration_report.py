"""The HTML report, rendered from findings that are made by hand."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from polyspan.calibration.findings import Findings, Trace
from polyspan.calibration.report import render
from polyspan.calibration.report_charts import LEFT, RIGHT, section


def trace(rows=60, width=2):
    recorded = np.sin(np.arange(rows)[:, None] / 5 + np.arange(width))
    before, after = recorded + 0.5 * recorded.std(axis=0), recorded + 0.02 * recorded.std(axis=0)
    before[0] = after[0] = np.nan
    return Trace(0, recorded, before, after, np.arange(rows) >= 0.75 * rows)


FINDINGS = Findings(
    simulator="Tank",
    verdict="partial",
    values={"leak": 0.123456, "lag": 5.0, "area": 1.0},
    intervals={"leak": (0.123401, 0.123511), "lag": (4.2, 5.0), "area": (0.05, 20.0)},
    stock={"leak": 0.1, "lag": 1.0, "area": 1.0},
    moved=("leak", "lag"),
    undetermined=("area",),
    at_bound=("lag",),
    needs_excitation=(),
    error_before=0.5,
    error_after=0.02,
    noise_error=0.01,
    reward_error=None,
    noise=(0.003, 0.0),
    dropout=0.0,
    dead_sensors=(),
    mistake=None,
    notes=("lag is at the end of its range.",),
    episodes=1,
    steps=59,
    horizon=5,
    traces=(trace(),),
)


class Page(HTMLParser):
    def __init__(self, findings):
        super().__init__()
        self.tags, self.attributes, self.words = set(), set(), []
        self.feed(render(findings))
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.words.append(data)


def test_the_report_has_the_verdict_the_values_and_the_errors():
    page = Page(FINDINGS)
    for expected in (
        "Partial: the fit can be trusted only in part",
        "lag is at the end of its range.",
        "Stock simulator 50% Fitted simulator 2%",
        "leak 0.1 0.12346 0.1234 to 0.12351",
        "lag 1 5 4.2 to 5 on a bound",
        "area 1 1 0.05 to 20 undetermined",
        "observation 1 error 50% → 2%",
    ):
        assert expected in page.text
    assert not page.attributes & {"src", "href"} and "svg" in page.tags


def test_among_many_parameters_those_that_kept_their_value_are_folded_away():
    more = {f"joint{index}": 1.0 for index in range(20)}
    values = {name: {**getattr(FINDINGS, name), **more} for name in ("values", "stock")}
    intervals = {**FINDINGS.intervals, **dict.fromkeys(more, (0.9, 1.1))}
    text = Page(replace(FINDINGS, intervals=intervals, **values)).text
    shown, folded = text.split("21 that stay at their stock values, 1 of them undetermined")
    assert "leak 0.1" in shown and "joint7" not in shown and "joint7 1 1 0.9 to 1.1" in folded


def test_users_text_stays_text():
    text = '"><script onload=x>{{ 7 }}'
    page = Page(
        replace(
            FINDINGS,
            simulator=text,
            notes=(text,),
            sensors=(text, "b"),
            traces=(trace()._replace(name=text),),
            values={text: 1.0},
            intervals={text: (0, 2)},
            stock={text: 1.0},
        )
    )
    assert "script" not in page.tags and "onload" not in page.attributes
    assert page.text.count(text) == 7


def test_a_long_trace_shows_where_the_fit_is_worst_and_the_worst_signals():
    long = trace(1000, 30)
    long.after[700:720, 27] += 1
    found = section(long, [f"s{index}" for index in range(30)])
    assert {700, 719} <= set(found.steps) and found.left_out == 6
    assert "s27" in [chart.name for chart in found.charts]


def test_lines_agree_with_the_axes():
    ramp = np.arange(11.0)[:, None]
    found = section(Trace(0, ramp, ramp + 2, ramp, np.arange(11) > 10), ["ramp"])
    signal, errors = found.charts[0].panels
    ticks = {label: position for position, label in signal.ticks}
    assert signal.lines["recorded"].startswith(f"M{LEFT:.1f} {ticks['0']}")
    assert signal.lines["recorded"].endswith(f"L{RIGHT:.1f} {ticks['10']}")
    assert errors.lines["before"].endswith(f" {errors.ticks[2].position}")
    assert errors.ticks[2].label == "2"


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300, 0.0])
@pytest.mark.parametrize("field", ["recorded", "before", "after"])
def test_constant_and_unstable_signals_are_drawn_with_finite_numbers(field, value):
    broken = trace()
    getattr(broken, field)[:, 0] = 0 if field == "recorded" and value > 1 else value
    html = render(replace(FINDINGS, traces=(broken, trace(2)), error_before=value))
    assert not re.search(r"\b(nan|inf)\b", html)
