"""How many seeds, trials and scoring episodes a study gives each method."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from polyspan.adaptation.search import MAX_TRIALS
from polyspan.envs.classic.equations import Equations
from polyspan.envs.family import Family
from polyspan.envs.tasks import Task
from polyspan.settings import Bounds, Checked


@dataclass(frozen=True, kw_only=True)
class Protocol(Checked):
    seeds: Annotated[int, Bounds(1, 1000)] = 5
    first_seed: Annotated[int, Bounds(0, 2**62)] = 0
    trials: Annotated[int, Bounds(1, MAX_TRIALS // 2)]  # K; the report tries 2K too
    sample: bool
    score_episodes: Annotated[int, Bounds(1, 10_000)]
    curve_episodes: Annotated[int, Bounds(0, 1000)]  # for a point along the subspace; 0 skips it
    specialists: Annotated[int, Bounds(0, 1000)] = 0  # seeds, on each variant
    random: bool

    def seed_list(self, count: int | None = None) -> range:
        return range(self.first_seed, self.first_seed + (self.seeds if count is None else count))

    @property
    def trial_counts(self) -> tuple[int, ...]:
        """Where the return against K is measured, unless the pictures are skipped."""
        counts = {1, (self.trials + 1) // 2, self.trials, 2 * self.trials}
        return tuple(sorted(counts)) if self.curve_episodes else ()


PROTOCOL_KEYS = tuple(field.name for field in dataclasses.fields(Protocol))


def protocol_of(trained: Task, table: Mapping[str, Any]) -> Protocol:
    family = trained.family
    cheap = isinstance(family, Equations)  # many of its episodes at once cost little more than one
    defaults: dict[str, Any] = {
        "trials": (family or Family).trials,
        "sample": trained.sampled,
        "score_episodes": 50 if cheap else 10,
        "curve_episodes": 10 if cheap else 2,
        "random": bool(table.get("specialists")),  # the gap needs both
    }
    return Protocol(**defaults | {key: table[key] for key in PROTOCOL_KEYS if key in table})
