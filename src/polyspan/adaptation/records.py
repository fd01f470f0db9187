"""Strategies and trials as JSON, for the records of searches and monitors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, NoReturn

from polyspan.adaptation.folder import Record
from polyspan.adaptation.strategies import STRATEGIES, Strategy
from polyspan.adaptation.trial import Trial
from polyspan.errors import InputError
from polyspan.policy.policy import Policy
from polyspan.settings import Bounds, checked

Count = Annotated[int, Bounds(0)]
SEARCH_FORMAT = 2
# Format 1 stored these as the defaults of `bayes`. They are too low for today's posterior.
FORMAT_1_DEFAULTS = {"confidence": 0.88, "shared_confidence": 0.6}


@dataclass(frozen=True)
class Absent(Strategy):
    """Stands for a stored strategy that is not built in, so that results can still be told."""

    table: Record

    def propose(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"this search uses the strategy {self.table['name']!r:.80}, which this polyspan cannot "
            "make from the folder alone; pass it again, as strategy=... or --strategy"
        )

    choose = propose


def strategy_table(strategy: Strategy) -> Record:
    if isinstance(strategy, Absent):
        return strategy.table
    name = STRATEGIES.name(strategy)
    # The settings of a user's strategy may be any objects, and the user brings them again.
    return STRATEGIES.table(strategy) if name in STRATEGIES.kinds else {"name": name}


def stored_strategy(table: Record, version: int = SEARCH_FORMAT) -> Strategy:
    if table["name"] not in STRATEGIES.kinds:  # any other name would be imported
        return Absent(table)
    if version == 1:
        table = {key: x for key, x in table.items() if (key, x) not in FORMAT_1_DEFAULTS.items()}
    with suppress(InputError):  # another version's settings
        return STRATEGIES.make(table)
    return Absent(table)


def trial_row(trial: Trial) -> Record:
    row = {name: getattr(trial, name) for name in ("value", "failed", "vetoed")}
    return {"point": trial.point.tolist(), "repeat": int(trial.repeat)} | row


def stored_trials(rows: Sequence[Record], policy: Policy, episodes: int) -> list[Trial]:
    trials = [_trial(number, row, policy) for number, row in enumerate(rows)]
    if not trials or sum(not trial.vetoed for trial in trials) > episodes:
        raise ValueError(f"it has {len(trials)} trials for {episodes} episodes")
    return trials


def _trial(number: int, row: Record, policy: Policy) -> Trial:
    value = checked("value", row["value"], float | None)
    failed, vetoed = (checked(name, row[name], bool) for name in ("failed", "vetoed"))
    if failed + vetoed + (value is not None) > 1:
        raise ValueError(f"trial {number} has more than one result")
    repeat = checked("repeat", row["repeat"], Count)
    return Trial(number, policy.at(row["point"]), repeat, value, failed, vetoed)
