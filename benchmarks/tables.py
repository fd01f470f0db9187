"""The tables and the picture that docs/results.md makes from the three studies in results/.

    python benchmarks/tables.py [PICTURE]

This trains nothing: results.toml, mismatch.toml and black-box.toml made the results.
"""

import csv
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from polyspan.studies import statistics

RESULTS = Path(__file__).parent / "results"
STOCK = "training task"
WITH_VARIANTS = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "HalfCheetah-v5")
MISMATCHED = ("Pendulum, mismatch", "HalfCheetah, mismatch")
COLUMNS = (*WITH_VARIANTS, *MISMATCHED)
# Each setting's rows, with their task, method and adaptation. The last one is polyspan's way.
SETTINGS = {
    "Returns only": {
        "`single`": ("{}", "single", "none"),
        "`span`, unadapted": ("{}", "span", "none"),
        "`span`, searched": ("{}", "span", "bayes"),
    },
    "Ranges": {
        "`single`": ("{}", "randomised", "none"),
        "`span`, unadapted": ("{}", "span with ranges", "none"),
        "`span`, searched": ("{}", "span with ranges", "bayes"),
    },
    "Simulator": {
        "More steps": ("{}", "span", "more-steps"),
        "Randomised, more steps": ("{}, randomised", "randomised", "none"),
        "`span`, adapted": ("{}", "span", "simulator"),
    },
}
PUBLISHED = ("span", "lop", "cop", "bop", "ensemble", "diayn", "diayn-l2", "lc")


@cache
def lines():
    files = (RESULTS / f"{study}.csv" for study in ("results", "mismatch", "black-box"))
    return [line for file in files for line in csv.DictReader(file.read_text().splitlines())]


def matrix(task, method, adaptation="none", column="return", stock=False):
    """A row for each seed and a column for each variant, or None if it was not measured."""
    by_seed = defaultdict(dict)
    for line in lines():
        wanted = (line["task"], line["method"], line["adaptation"]) == (task, method, adaptation)
        if wanted and (line["variant"] == STOCK) == stock:
            by_seed[line["seed"]][line["variant"]] = float(line[column])
    rows = [[values[variant] for variant in sorted(values)] for values in by_seed.values()]
    return np.array(rows) if rows else None


def gap(column, task, method, adaptation):
    if (returns := matrix(task.format(column), method, adaptation)) is None:
        return None
    return statistics.gap(returns, matrix(column, "specialist"), matrix(column, "random policy"))


def title(task):
    return task.partition("-v")[0]


def number(value, decimals=None):
    if value is None:
        return "–"
    decimals = int(abs(value) < 100) if decimals is None else decimals
    return f"{value:z,.{decimals}f}".replace("-", "−")


def markdown(heading, rows, texts=1):
    """The first `texts` columns are aligned to the left."""
    rule = ["---"] * texts + ["---:"] * (len(heading) - texts)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (heading, rule, *rows))


def gaps_table():
    rows = [
        [setting, policy, *(number(gap(column, *names), 2) for column in COLUMNS)]
        for setting, policies in SETTINGS.items()
        for policy, names in policies.items()
    ]
    return markdown(["Setting", "Policy", *map(title, COLUMNS)], rows, texts=2)


def simulator_row(task):
    before, after = (matrix(task, "span", each) for each in ("none", "simulator"))
    specialist, control = matrix(task, "specialist"), matrix(task, "span", "more-steps")
    clear, recovered = statistics.clearly_below(before, specialist), "–"
    if clear.any():
        paired = np.stack([before, after], axis=1)[..., clear]
        recovered = f"{statistics.recovered(paired, specialist[:, clear]):.0%} of {clear.sum()}"
    worse = (after < before - statistics.NOTICEABLE * np.abs(before)).sum()
    steps = matrix(task, "span", "simulator", "simulator_steps").mean()
    means = (number(each.mean()) for each in (before, control, after, specialist))
    size = "{1} × {0}".format(*before.shape)
    return [title(task), size, *means, recovered, worse, f"{steps / 1000:,.0f}k"]


def simulator_table():
    heading = ["Task", "Systems × seeds", "Unadapted", "More steps", "Adapted", "Specialist"]
    heading += ["Recovered", "Over 5% worse", "Simulator steps"]
    return markdown(heading, map(simulator_row, (*COLUMNS, "Tank", "Reacher")))


def mean_and_interval(returns):
    if returns is None:
        return "–"
    found = statistics.estimate(statistics.mean, returns)
    half = "" if found.high is None else f" ± {number(found.high - found.value, 0)}"
    return number(found.value, 0) + half


def methods_table():
    searched = {f"`{m}`, {s}": (m, s) for m in PUBLISHED for s in ("bayes", "grid")}
    named = {"`single`": ("single", "none"), **searched}
    named |= {"Specialist": ("specialist", "none"), "Random policy": ("random policy", "none")}
    rows = []
    for label, (method, adaptation) in named.items():
        cells = [mean_and_interval(matrix(task, method, adaptation)) for task in WITH_VARIANTS]
        stock = matrix("HalfCheetah-v5", method, stock=True) if adaptation != "grid" else None
        rows.append([label, *cells, "" if stock is None else number(stock.mean())])
    return markdown(["Method", *map(title, WITH_VARIANTS), "HalfCheetah, stock"], rows)


def draw(path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.3), layout="constrained")
    grid = figure.subplots(len(SETTINGS), len(COLUMNS), sharex=True)
    for panels, (setting, policies) in zip(grid, SETTINGS.items(), strict=True):
        labels = [policy.replace("`", "") for policy in policies]
        colours = ["0.7"] * (len(labels) - 1) + ["#08519c"]
        for column, axes in zip(COLUMNS, panels, strict=True):
            values = [gap(column, *names) for names in policies.values()]
            bars = axes.barh(labels, [max(value or 0, 0) for value in values], color=colours)
            axes.bar_label(bars, [number(value, 2) for value in values], padding=3, fontsize=9)
            axes.set(xlim=(-0.02, 1.2), xticks=[], ylim=(len(labels) - 0.4, -0.6))
            axes.tick_params(left=False, labelleft=column == COLUMNS[0])
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        panels[0].set_ylabel(setting, fontweight="bold")
    for axes, column in zip(grid[0], COLUMNS, strict=True):
        axes.set_title(title(column).replace(", ", ",\n"), fontsize=10, loc="left")
    figure.align_ylabels()
    figure.supxlabel(
        "The gap: 0 is as good as retraining, and 1 is as bad as random actions. "
        "Grey bars are controls, and a dash was not measured.",
        fontsize=10,
    )
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    print(gaps_table(), simulator_table(), methods_table(), sep="\n\n")
    if sys.argv[1:]:
        draw(sys.argv[1])
