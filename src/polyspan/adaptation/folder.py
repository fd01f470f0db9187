"""The trial folder: a search on disk. One record holds all that changes, and is replaced whole."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, NoReturn

from polyspan import __version__
from polyspan.adaptation.strategies import STRATEGIES, Strategy
from polyspan.adaptation.trial import Trial
from polyspan.errors import InputError
from polyspan.formats import check_version, reading
from polyspan.policy.policy import Policy, load
from polyspan.settings import Bounds, checked
from polyspan.storage import LOCK, PathLike, locked, write_atomically

FORMAT = 1
RECORD = "search.json"
# Not a run folder's name for it: `load` would then give the unadapted policy for the winner.
POLICY = "unadapted.safetensors"
LOCK_SECONDS = 60
Count = Annotated[int, Bounds(0)]


@dataclass(frozen=True)
class Snapshot:
    """All that a search knows."""

    SETTINGS: ClassVar = {
        "episodes": Count,
        "seed": Count,
        "minimise": bool,
        "shared_starts": bool,
        "typical": float,
        "notes": tuple[str, ...],
    }

    policy: Policy
    strategy: Strategy
    trials: Sequence[Trial]
    handed_out: int
    episodes: int
    seed: int
    minimise: bool
    shared_starts: bool
    typical: float
    notes: Sequence[str]


@dataclass(frozen=True)
class Absent(Strategy):
    """Stands for a stored strategy that is not built in, so that results can still be told."""

    table: Mapping[str, Any]

    def propose(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"this search uses the strategy {self.table['name']!r:.80}, which this polyspan cannot "
            "make from the folder alone; pass it again, as strategy=... or --strategy"
        )

    choose = propose


class TrialFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.record, self.policy = self.path / RECORD, self.path / POLICY

    def writing(self, *, new: bool = False) -> AbstractContextManager[None]:
        """Keep other writers waiting."""
        if not new:
            self._check_started()
        elif self.path.exists() and not self._is_ours():
            raise InputError(f"{self.path} holds something else; choose another folder")
        busy = f"{self.path} has been in use for {LOCK_SECONDS} s"
        return locked(self.path, busy, seconds=LOCK_SECONDS)

    def write(self, state: Snapshot, over: Collection[bytes]) -> bytes:
        """Store `state` unless the folder has a stamp that is not in `over`; give the new stamp."""
        old = _stamp(self.record.read_bytes()) if self.record.exists() else None
        if old is None:
            state.policy.save(self.policy)
        elif old not in over:
            raise InputError(
                f"{self.path} holds another search, or one that has gone on since it was loaded; "
                "go on with that one, or choose another folder"
            )
        record = {"format": FORMAT, "polyspan": __version__}
        record |= {"policy_sha256": _stamp(self.policy.read_bytes()).hex()}
        record |= {name: getattr(state, name) for name in (*state.SETTINGS, "handed_out")}
        record |= {"strategy": _table(state.strategy), "trials": [*map(_row, state.trials)]}
        data = (json.dumps(record, indent=2, allow_nan=False) + "\n").encode()
        if _stamp(data) != old:
            write_atomically(self.record, data)
        return _stamp(data)

    def read(self) -> tuple[Snapshot, bytes]:
        """The stored state, and its stamp."""
        self._check_started()
        data, policy = self.record.read_bytes(), load(self.policy)
        with reading(f"{self.record} does not describe a search"):
            record = json.loads(data)
            check_version(self.record, record["format"], FORMAT)
            if record["policy_sha256"] != _stamp(self.policy.read_bytes()).hex():
                raise ValueError(f"{POLICY} is not the policy that the search began with")
            return _snapshot(record, policy), _stamp(data)

    def _check_started(self) -> None:
        if not self.record.is_file():
            raise InputError(f"there is no search in {self.path}; start or save one there first")

    def _is_ours(self) -> bool:
        """Whether it holds a search, or at most what a start that was killed has left."""
        if not self.path.is_dir():
            return False
        names = {file.name for file in self.path.iterdir() if not file.name.startswith(".")}
        return RECORD in names or not names or (names == {POLICY} and (self.path / LOCK).exists())


def _stamp(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _table(strategy: Strategy) -> Mapping[str, Any]:
    if isinstance(strategy, Absent):
        return strategy.table
    name = STRATEGIES.name(strategy)
    # The settings of a user's strategy may be any objects, and the user brings them again.
    return STRATEGIES.table(strategy) if name in STRATEGIES.kinds else {"name": name}


def _strategy(table: Mapping[str, Any]) -> Strategy:
    if table["name"] in STRATEGIES.kinds:  # any other name would be imported
        with suppress(InputError):  # another version's settings
            return STRATEGIES.make(table)
    return Absent(table)


def _row(trial: Trial) -> dict[str, Any]:
    row = {name: getattr(trial, name) for name in ("value", "failed", "vetoed")}
    return {"point": trial.point.tolist(), "repeat": int(trial.repeat)} | row


def _snapshot(record: Mapping[str, Any], policy: Policy) -> Snapshot:
    settings = {key: checked(key, record[key], hint) for key, hint in Snapshot.SETTINGS.items()}
    trials = [_trial(number, row, policy) for number, row in enumerate(record["trials"])]
    if not trials or sum(not trial.vetoed for trial in trials) > settings["episodes"]:
        raise ValueError(f"it has {len(trials)} trials for {settings['episodes']} episodes")
    handed_out = checked("handed_out", record["handed_out"], Annotated[int, Bounds(0, len(trials))])
    return Snapshot(policy, _strategy(record["strategy"]), trials, handed_out, **settings)


def _trial(number: int, row: Mapping[str, Any], policy: Policy) -> Trial:
    value = checked("value", row["value"], float | None)
    failed, vetoed = (checked(name, row[name], bool) for name in ("failed", "vetoed"))
    if failed + vetoed + (value is not None) > 1:
        raise ValueError(f"trial {number} has more than one result")
    repeat = checked("repeat", row["repeat"], Count)
    return Trial(number, policy.at(row["point"]), repeat, value, failed, vetoed)
