"""All that a search knows, and its form in a folder."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Self

from polyspan.adaptation import records
from polyspan.adaptation.folder import Files, Folder, Record
from polyspan.adaptation.planner import ByReturns, Planner
from polyspan.adaptation.start import Start
from polyspan.adaptation.strategies import Strategy
from polyspan.adaptation.strategies.prior import returns_table
from polyspan.adaptation.trial_list import TrialList
from polyspan.settings import Bounds, Seed, checked

if TYPE_CHECKING:  # a search without a simulator does not need it
    from polyspan.adaptation.simulated.guide import Guide

MAX_TRIALS = 4096
PLAIN = {
    "seed": Seed,
    "minimise": bool,
    "shared_starts": bool,
    "typical": float,
}  # with their types


@dataclass(eq=False, repr=False)
class SearchState:
    start: Start
    strategy: Strategy
    episodes: int
    seed: int
    minimise: bool
    shared_starts: bool
    guide: "Guide | None"  # the planner, if there is a simulator
    typical: float = 0.0  # the size of a return, if the caller knows it
    notes: list[str] = field(default_factory=list)
    _trials: TrialList = field(default_factory=lambda: TrialList([]))
    _stored: set[bytes] = field(default_factory=set)  # hashes of the records that it has grown from
    _open_in: Folder | None = None  # where it is saved before a slow step

    def __post_init__(self) -> None:
        returns_table(self.start.policy)  # refuses a malformed one before any trial is spent

    def to_record(self, files: Files) -> Record:
        """All that the search knows besides its start, as JSON that names some `files`."""
        record = {
            "format": records.search_format(self.start),
            **{name: getattr(self, name) for name in ("episodes", *PLAIN, "notes")},
            "strategy": records.strategy_table(self.strategy),
            **records.trials_record(self._trials, files),
        }
        return record | ({"simulation": self.guide.to_record(files)} if self.guide else {})

    @classmethod
    def from_record(
        cls, start: Start, record: Record, files: Files, strategy: Strategy | None = None
    ) -> Self:
        strategy = strategy or records.stored_strategy(record["strategy"], record["format"])
        plain = {name: checked(name, record[name], kind) for name, kind in PLAIN.items()}
        guide = None
        if "simulation" in record:
            from polyspan.adaptation.simulated.guide import Guide

            guide = Guide.from_record(record["simulation"], files, start, plain["seed"])
        allowed = Annotated[int, Bounds(int(not guide), MAX_TRIALS)]
        episodes = checked("episodes", record["episodes"], allowed)
        search = cls.__new__(cls)  # a subclass's constructor would begin a new search
        SearchState.__init__(search, start, strategy, episodes, guide=guide, **plain)
        search.notes = list(checked("notes", record["notes"], tuple[str, ...]))
        search._trials = records.stored_trials(record, search._planner.policy_at, files)
        return search

    @cached_property
    def _planner(self) -> Planner:
        return self.guide or ByReturns(self.start.policy, self.seed)

    def _write(self, folder: Folder) -> None:
        record = {**self.to_record(folder.files), **records.controller_record(self.start.own)}
        self._stored.add(folder.write(self.start.policy, record, self._stored))
