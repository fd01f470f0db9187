"""Tables laid out in cells, once for the terminal, Markdown and the report alike."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from polyspan.studies.rows import Row
from polyspan.studies.statistics import Estimate
from polyspan.studies.tables import Table, mean_gaps


class Cell(NamedTuple):
    text: str
    margin: str = ""  # half the width of the 95% interval
    highest: bool = False

    def __str__(self) -> str:
        return f"{self.text} ± {self.margin}" if self.margin else self.text


Grid = list[list[Cell]]  # the first row and the first column hold names
BLANK = Cell("–")


def caption(table: Table) -> str:
    protocol, steps = table.protocol, table.plan.specialist.steps
    return (
        f"{counted(len(table.variants), 'variant')}, {counted(protocol.seeds, 'seed')}, {steps:,} "
        f"training steps, K = {protocol.trials}, scored on "
        f"{counted(protocol.score_episodes, 'fresh episode')} with "
        f"{'sampled' if protocol.sample else 'deterministic'} actions"
    )


def summary(table: Table) -> Grid:
    rows, decimals = table.rows, _decimals(table)
    several = len(table.rivals) > 1
    steps = (row.simulator_steps for row in rows)
    columns = {
        "method": [Cell(row.name) for row in rows],
        "setting": [Cell(row.setting) if several and row.setting else BLANK for row in rows],
        "mean": _marked(rows, [row.mean for row in rows], decimals),
        "IQM": _marked(rows, [row.interquartile_mean for row in rows], decimals),
        "gap": [_cell(table.gap(row), 2) for row in rows],
        "recovered": [_share(table.recovered(row)) for row in rows],
        **{
            f"beats {baseline.name}": [_chance(table.beats(row, baseline)) for row in rows]
            for baseline in (*table.baselines.values(), *table.controllers)
        },
        "simulator steps": [BLANK if each is None else Cell(f"{each:,.0f}") for each in steps],
        "training task": [_cell(row.training_task, decimals) for row in rows],
    }
    filled = [[Cell(head), *cells] for head, cells in columns.items() if set(cells) != {BLANK}]
    return [list(row) for row in zip(*filled, strict=True)]


def by_variant(table: Table) -> Grid:
    rows, decimals = table.rows, _decimals(table)
    grid = [[Cell("variant"), *(Cell(row.name) for row in rows)]]
    for index, name in enumerate(table.variants):
        grid.append([Cell(name), *_marked(rows, [row.by_variant[index] for row in rows], decimals)])
    return grid


def head_to_head(table: Table) -> Grid:
    rows = table.method_rows
    return [[Cell("row beats column"), *(Cell(row.name) for row in rows)]] + [
        [Cell(one.name), *(_chance(table.beats(one, other)) for other in rows)] for one in rows
    ]


def across_tasks(tables: Iterable[Table]) -> tuple[str, Grid] | None:
    tasks, gaps = mean_gaps(tables)
    rows = [[Cell(name), _cell(gap, 2)] for name, gap in gaps.items()]
    title = f"Mean gap over {', '.join(tasks)}"
    return (title, [[Cell("method"), Cell("gap")], *rows]) if gaps else None


def as_text(grid: Grid) -> str:
    columns = []
    for index, cells in enumerate(zip(*grid, strict=True)):
        margin = max(len(cell.margin) for cell in cells)
        texts = [cells[0].text] + [
            cell.text + (f" ± {cell.margin}" if cell.margin else "").ljust(margin and margin + 3)
            for cell in cells[1:]
        ]
        width = max(map(cell_len, texts))
        padded = [(text, " " * (width - cell_len(text))) for text in texts]
        columns.append([pad + text if index else text + pad for text, pad in padded])
    return "\n".join("   ".join(row).rstrip() for row in zip(*columns, strict=True))


def as_markdown(grid: Grid) -> str:
    head, *rows = [[escaped(str(cell)) for cell in row] for row in grid]
    rule = ["---", *["---:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))


def escaped(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", text)


def _decimals(table: Table) -> int:
    """Enough for four digits of the largest mean, the same throughout a task."""
    largest = max((abs(row.mean.value) for row in table.method_rows if row.mean), default=0)
    return min(12, max(0, 3 - math.floor(math.log10(largest)))) if largest else 1


def _cell(known: Estimate | None, decimals: int) -> Cell:
    if known is None:
        return BLANK
    margin = "" if known.high is None else f"{known.high - known.value:,.{decimals}f}"
    return Cell(f"{known.value:z,.{decimals}f}", margin)


def _marked(rows: Sequence[Row], values: Sequence[Estimate | None], decimals: int) -> list[Cell]:
    """Cells with the highest of each setting marked, references aside."""
    pairs = list(zip(rows, values, strict=True))

    def is_highest(row: Row, known: Estimate | None) -> bool:
        rivals = {x.value for other, x in pairs if x and other.setting == row.setting}
        return bool(known and row.setting and len(rivals) > 1 and known.value == max(rivals))

    return [_cell(x, decimals)._replace(highest=is_highest(row, x)) for row, x in pairs]


def _share(known: Estimate | None) -> Cell:
    if known is None:
        return BLANK
    margin = "" if known.high is None else f"{known.high - known.value:.0%}"
    return Cell(f"{known.value:z.0%}", margin)


def _chance(probability: float | None) -> Cell:
    return BLANK if probability is None else Cell(f"{probability:.0%}")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
