"""The table and the picture that open docs/results.md, from the raw results in results/.

    python benchmarks/gaps.py [PICTURE]

The gap is (specialist − policy) / (specialist − random policy), of the mean returns over a set of
changed systems. This trains nothing: adapting.py, growing.py and benchmark.toml made the results.
"""

import csv
import json
import sys
from pathlib import Path
from statistics import fmean

RESULTS = Path(__file__).parent / "results"

# Each column's task, and its row in adapting.py.
COLUMNS = {
    "CartPole": ("CartPole-v1", "classic"),
    "Acrobot": ("Acrobot-v1", "classic"),
    "Pendulum": ("Pendulum-v1", "classic"),
    "HalfCheetah": ("HalfCheetah-v5", "halfcheetah"),
    "Pendulum, mismatch": ("Pendulum-v1", "mismatch-pendulum"),
    "HalfCheetah, mismatch": ("HalfCheetah-v5", "mismatch-halfcheetah"),
}
# By setting, each policy and the start of its results' names. The last one is polyspan's way.
ROWS = {
    "Returns only": {
        "`single`": "growing.one.{env}.single.",
        "`span`, unadapted": "growing.one.{env}.span unadapted.",
        "`span`, searched": "growing.one.{env}.span.",
    },
    "Ranges": {
        "`single`": "growing.covering.{env}.single.",
        "`single`, randomised": "growing.covering.{env}.randomised.",
        "`span`, searched": "growing.covering.{env}.span.",
    },
    "Simulator": {
        "`span`, unadapted": "before.{row}.{env}.",
        "More steps": "more-steps.{row}.",
        "Randomised, more steps": "randomised.{row}.",
        "`span`, adapted": "adapted.{row}.{env}.",
    },
}


def read_returns() -> dict[str, float]:
    """The mean return of each stored result, by its name."""
    returns = {}
    for file in ("adapting.jsonl", "growing.jsonl"):
        for result in map(json.loads, (RESULTS / file).read_text().splitlines()):
            name = result["name"]
            if name.startswith("adapted."):
                returns[name] = result["after"]["return"]
                returns[name.replace("adapted", "before", 1)] = result["before"]["return"]
            else:
                returns[name] = fmean(result.get("returns") or [result["return"]])
    for file in ("classic.csv", "halfcheetah.csv"):
        for line in csv.DictReader((RESULTS / file).read_text().splitlines()):
            system, value = f"{line['task']}.{line['variant']}", float(line["return"])
            if line["method"] == "specialist":
                returns.setdefault(f"specialist.{system}", value)
            elif line["method"] == "random policy":
                returns[f"random.{system}.{line['seed']}"] = value
    return returns


def gap(returns: dict[str, float], start: str, env: str, row: str) -> float | None:
    """The gap of the results whose names begin with `start`, or None if there are none."""

    def named(start):
        return {name: value for name, value in returns.items() if name.startswith(start)}

    found = named(start.format(env=env, row=row))
    if not found or (start.startswith("growing") and row.startswith("mismatch")):
        return None
    adapted = f"adapted.{row}.{env}."
    systems = {name.removeprefix(adapted).rpartition(".")[0] for name in named(adapted)}
    specialist = fmean(returns[f"specialist.{env}.{system}"] for system in systems)
    random = fmean(named(f"random.{env}.").values())
    return (specialist - fmean(found.values())) / (specialist - random)


def gaps() -> dict[tuple[str, str], list[float | None]]:
    returns = read_returns()
    return {
        (setting, policy): [gap(returns, start, *column) for column in COLUMNS.values()]
        for setting, policies in ROWS.items()
        for policy, start in policies.items()
    }


def shown(value: float | None) -> str:
    return "–" if value is None else f"{value:z.2f}".replace("-", "−")


def table(found) -> str:
    rows = [["Setting", "Policy", *COLUMNS], ["---", "---", *["---:"] * len(COLUMNS)]]
    rows += [[*names, *map(shown, values)] for names, values in found.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(found, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    heights = [len(policies) for policies in ROWS.values()]
    grid = figure.subplots(len(ROWS), len(COLUMNS), sharex=True, height_ratios=heights)
    for panels, (setting, policies) in zip(grid, ROWS.items(), strict=True):
        labels = [policy.replace("`", "") for policy in policies]
        colours = ["0.7"] * (len(labels) - 1) + ["#08519c"]
        for column, axes in enumerate(panels):
            values = [found[setting, policy][column] for policy in policies]
            bars = axes.barh(labels, [max(value or 0, 0) for value in values], color=colours)
            axes.bar_label(bars, map(shown, values), padding=3, fontsize=9)
            axes.set(xlim=(-0.02, 1.1), xticks=[], ylim=(len(labels) - 0.4, -0.6))
            axes.tick_params(left=False, labelleft=column == 0)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        panels[0].set_ylabel(setting, fontweight="bold")
    for axes, title in zip(grid[0], COLUMNS, strict=True):
        axes.set_title(title.replace(", ", ",\n"), fontsize=10, loc="left")
    figure.align_ylabels()
    figure.supxlabel(
        "The gap: 0 is as good as retraining, and 1 is as bad as random actions. "
        "Grey bars are controls, and a dash was not measured.",
        fontsize=10,
    )
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    print(table(found := gaps()))
    if sys.argv[1:]:
        draw(found, sys.argv[1])
