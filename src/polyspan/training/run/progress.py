"""What a run shows while it trains. It all goes to standard error."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from polyspan.training.config import Settings


class Display:
    def __init__(self, name: str, settings: Settings, spent: int, closing: ExitStack) -> None:
        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        table = settings.to_table()
        unit = "steps" if settings.steps else "episodes"
        console.print(f"Training on {name} for {table[unit]:,} {unit}, seed {settings.seed}")
        console.print(f"  algorithm  {_described(table['algo'])}")
        console.print(f"  method     {_described(table['method'])}")
        console.print(f"  extras     {', '.join(settings.extras()) or 'none'}")
        if spent:
            console.print(f"Resuming after {spent:,} {unit}")
        self.bar = Progress(
            BarColumn(),
            TextColumn(f"{{task.completed:,}} of {{task.total:,}} {unit}"),
            TextColumn("{task.description}"),
            TimeRemainingColumn(),
            console=console,
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
            disable=not (console.is_terminal or console.is_jupyter),
        )
        self.task = self.bar.add_task("compiling", total=table[unit], completed=spent)
        if not self.bar.disable:
            closing.enter_context(self.bar)
        self.unit = unit

    def write(self, row: Mapping[str, float]) -> None:
        shown = {"return": row["return"], "new anchor": row.get("anchor_return", math.nan)}
        text = ", ".join(f"{name} {x:.5g}" for name, x in shown.items() if not math.isnan(x))
        self.bar.update(self.task, completed=row[self.unit], description=text)


SHOWN_AS_EXTRAS = (
    "name",
    "anneal",
    "normalise_advantages",
    "entropy_bonus",
    "bound_penalty",
    "max_grad_norm",
)


def _described(table: Mapping[str, Any]) -> str:
    values = ", ".join(
        f"{k}={str(v).lower()}" for k, v in table.items() if k not in SHOWN_AS_EXTRAS
    )
    return f"{table['name']} ({values})" if values else table["name"]
