"""What a run shows while it trains. It all goes to standard error."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from polyspan.errors import InputError
from polyspan.policy.coding import Decoder
from polyspan.training.algorithms import SAC
from polyspan.training.config import Settings
from polyspan.training.config.profile import Profile
from polyspan.training.config.rules import choices
from polyspan.training.sac.limits import check_supported

SLOW_STEP = 2e-3  # seconds; about what one of SAC's updates takes
TIMED_ROWS = 3  # where no random play has timed a step, the first rows do


class Display:
    def __init__(
        self, name: str, settings: Settings, profile: Profile | None, spent: int, closing: ExitStack
    ) -> None:
        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        table = settings.to_table()
        unit = "steps" if settings.steps else "episodes"
        console.print(f"Training on {name} for {table[unit]:,} {unit}, seed {settings.seed}")
        console.print(f"  algorithm  {_described(table['algo'])}")
        console.print(f"  method     {_described(table['method'])}")
        console.print(f"  extras     {', '.join(settings.extras()) or 'none'}")
        for number, line in enumerate(_reasons(settings, profile) if profile and not spent else ()):
            console.print(f"  {'' if number else 'defaults':9}  {line}")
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
        self.unit, self.console = unit, console
        self.first_rows: list[Mapping[str, float]] = []
        self.may_suggest_sac = bool(profile and _could_change_to_sac(settings, profile))
        if profile and profile.play:
            self._advise(profile.play.seconds)

    def write(self, row: Mapping[str, float]) -> None:
        shown = {"return": row["return"], "new anchor": row.get("anchor_return", math.nan)}
        text = ", ".join(f"{name} {x:.5g}" for name, x in shown.items() if not math.isnan(x))
        self.bar.update(self.task, completed=row[self.unit], description=text)
        if len(self.first_rows) < TIMED_ROWS:
            self.first_rows.append(row)
            if len(self.first_rows) == TIMED_ROWS:  # the faster interval has no compiling in it
                marks = [(each["seconds"], each["steps"]) for each in self.first_rows]
                seconds, steps = np.diff(marks, axis=0).T
                self._advise(min(seconds / steps.clip(1)))

    def _advise(self, seconds: float) -> None:
        """A measured time is only ever advice, since the same seed must give the same run."""
        if self.may_suggest_sac and seconds >= SLOW_STEP:
            self.console.print(
                f"A step takes about {1000 * seconds:,.0f} ms. SAC would suit so slow a simulator, "
                "since it usually needs far fewer steps: try the algorithm sac."
            )
        self.may_suggest_sac = False


def _could_change_to_sac(settings: Settings, profile: Profile) -> bool:
    sac = SAC()
    if settings.algo.off_policy or sac.refusal(Decoder(profile.action_space).distribution):
        return False
    try:
        check_supported(sac, settings.method, settings.network, profile.observation_space)
    except InputError:
        return False
    return True


def _reasons(settings: Settings, profile: Profile) -> list[str]:
    """A line for each reason behind the defaults that are in force."""
    table, values = settings.to_table(), defaultdict(list)
    for choice in choices(profile, settings.steps, settings.algo.num_envs):
        part = "network" if choice.table == "network" else "algo"
        applies = choice.table != "sac" or settings.algo.off_policy
        if applies and table[part].get(choice.name) == choice.value:
            values[choice.reason].append(f"{part}.{choice.name}={choice.value}")
    return [f"{', '.join(each)}: {reason}" for reason, each in values.items()]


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
