"""Strategies, trials, logs and grown policies as JSON, for the records of searches and monitors."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import numpy as np

from polyspan.adaptation.folder import Files, Folder, Record
from polyspan.adaptation.start import Start
from polyspan.adaptation.strategies import STRATEGIES, Grid, Strategy
from polyspan.adaptation.trial import Trial
from polyspan.adaptation.trial_list import TrialList
from polyspan.errors import InputError
from polyspan.policy.policy import Policy
from polyspan.settings import Bounds, checked
from polyspan.storage import PathLike

if TYPE_CHECKING:  # without a simulator nothing is recorded, and the import would slow the start
    from polyspan.adaptation.own_controller import OwnController
    from polyspan.recordings.recording import Recording

Count = Annotated[int, Bounds(0)]
SEARCH_FORMAT = 3
# Format 1 stored these as the defaults of `bayes`. They are too low for today's posterior.
FORMAT_1_DEFAULTS = {"confidence": 0.88, "shared_confidence": 0.6}
STAND_IN = Grid()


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


def search_folder(path: PathLike) -> Folder:
    return Folder(path, "search", SEARCH_FORMAT)


def search_format(start: Start) -> int:
    """The oldest that can hold it. A reader of format 2 would take a copy for the controller."""
    return SEARCH_FORMAT if start.own else 2


def controller_record(own: "OwnController | None") -> Record:
    return {"controller": own.to_record()} if own else {}


def stored_controller(record: Record, files: Files) -> "OwnController | None":
    if "controller" not in record:
        return None
    from polyspan.adaptation.own_controller import OwnController

    return OwnController.from_record(record["controller"], files.controller)


def give_controller(folder: Folder, controller: Any) -> None:
    """Have what is read from `folder` use the user's `controller`, if they give it again."""
    if controller is not None:
        from polyspan.policy.attaching import as_controller

        folder.files.controller = as_controller(controller)


def check_controller(folder: Folder, own: "OwnController | None", policy: Policy | None) -> None:
    """Refuse a controller that was given again, if it is not the folder's."""
    if own:
        own.check_is_the_same()
    elif folder.files.controller and not (policy and policy.residual):
        raise InputError(f"this {folder.kind} was started with a policy, and not with a controller")


def or_stand_in(strategy: Strategy) -> Strategy:
    """In place of an absent strategy, one that chooses the highest mean."""
    return STAND_IN if isinstance(strategy, Absent) else strategy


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


def algo_record(algo: Any) -> Record:
    if algo is None:
        return {}
    from polyspan.training.algorithms import ALGORITHMS

    if ":" in (table := ALGORITHMS.table(algo)).get("name", ""):
        raise InputError(
            f"a folder cannot hold your own algorithm {table['name']}, since polyspan imports "
            "nothing that a folder names; use a built-in one"
        )
    return {"algo": table}


def stored_algo(record: Record) -> Record | None:
    if (table := record.get("algo")) is not None:
        table = {str(key).lower(): value for key, value in dict(table).items()}
        if ":" in str(table.get("name")):
            raise ValueError("it names an algorithm that is not built in")
    return table


def store_policy(policy: Policy, files: Files) -> str:
    arrays = [part for layer in policy.actor.all_layers for part in layer] + [policy.point]
    return files.add(f"grown-{_digest(arrays)}.safetensors", policy.save)


def store_logs(recordings: "Sequence[Recording]", label: str, files: Files) -> list[str]:
    digests = (_digest([each.observations, each.actions, each.rewards]) for each in recordings)
    pairs = zip(digests, recordings, strict=True)
    return [files.add(f"log-{label}-{digest}.csv", each.save) for digest, each in pairs]


def load_logs(names: Sequence[str], files: Files) -> "tuple[Recording, ...]":
    from polyspan.recordings.recording import Recording

    return tuple(Recording.load(files.path(name)) for name in names)


def trials_record(trials: TrialList, files: Files) -> Record:
    return {"handed_out": trials.handed_out, "trials": [_row(trial, files) for trial in trials]}


def stored_trials(
    record: Record, policy_at: Callable[[Sequence[float]], Policy], files: Files
) -> TrialList:
    rows, episodes = record["trials"], record["episodes"]
    trials = [_trial(i, row, policy_at(row["point"]), files) for i, row in enumerate(rows)]
    if bool(trials) != bool(episodes) or sum(not trial.vetoed for trial in trials) > episodes:
        raise ValueError(f"it has {len(trials)} trials for {episodes} episodes")
    within = Annotated[int, Bounds(0, len(trials))]
    return TrialList(trials, checked("handed_out", record["handed_out"], within))


def _digest(arrays: Sequence[Any]) -> str:
    return hashlib.sha256(b"".join(np.asarray(x, float).tobytes() for x in arrays)).hexdigest()[:12]


def _row(trial: Trial, files: Files) -> Record:
    row = {name: getattr(trial, name) for name in ("value", "failed", "vetoed")}
    if trial.recordings:
        row["logs"] = store_logs(trial.recordings, str(trial.number), files)
    if trial.distance is not None:
        row |= {"predicted": trial.predicted, "distance": trial.distance}
    return {"point": trial.point.tolist(), "repeat": int(trial.repeat)} | row


def _trial(number: int, row: Record, policy: Policy, files: Files) -> Trial:
    value = checked("value", row["value"], float | None)
    failed, vetoed = (checked(name, row[name], bool) for name in ("failed", "vetoed"))
    if failed + vetoed + (value is not None) > 1:
        raise ValueError(f"trial {number} has more than one result")
    repeat = checked("repeat", row["repeat"], Count)
    forecast = {key: checked(key, row.get(key), float | None) for key in ("predicted", "distance")}
    logs = load_logs(row["logs"], files) if "logs" in row else ()
    return Trial(number, policy, repeat, value, failed, vetoed, recordings=logs, **forecast)
