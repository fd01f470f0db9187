"""The results of one task, gathered into a table and summed up."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.studies import statistics
from polyspan.studies.jobs import TRAINING_TASK, Name, score_names
from polyspan.studies.methods import RANDOM, SPECIALIST
from polyspan.studies.plan import SETTINGS, TaskPlan
from polyspan.studies.rows import Row, estimate_if_any
from polyspan.studies.statistics import Estimate, estimate
from polyspan.studies.verdict import FEWEST_SEEDS, Verdict, against, combined, verdict_on
from polyspan.studies.work.adapters import NONE
from polyspan.studies.work.base import Result
from polyspan.training.methods import Single


class Table:
    def __init__(self, task: str, plan: TaskPlan, results: Mapping[Name, Result]) -> None:
        self.task, self.plan, self.results = task, plan, results
        self.variants, self.protocol = list(plan.variants), plan.protocol
        self.method_rows = sorted(self._method_rows(), key=lambda row: SETTINGS.index(row.setting))
        self.references = {row.method: row for row in self._references()}
        self.rows = [*self.method_rows, *self.references.values()]
        self.controllers = [self.references[label] for label in plan.controllers]
        self.complete = all(row.complete for row in self.rows)
        self.rivals = {  # the rows of each setting
            setting: list(rows)
            for setting, rows in groupby(self.method_rows, attrgetter("setting"))
        }
        self.baselines = {name: self._baseline(rows) for name, rows in self.rivals.items()}
        self.baseline = self.baselines[self.method_rows[0].setting]

    def __getitem__(self, name: str) -> Row:
        return {row.name: row for row in self.rows}[name]

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        """One for each setting, among its own rows."""
        if lacking := [row.name for row in self.rows if not row.complete]:
            text = f"No verdict: results are missing for {', '.join(lacking)}."
            return dict.fromkeys(self.rivals, Verdict(None, text))
        return {
            name: verdict_on({row.name: row.returns for row in rows}, self.baselines[name].name)
            for name, rows in self.rivals.items()
        }

    @cached_property
    def verdict(self) -> Verdict:
        contested = [setting for setting, rows in self.rivals.items() if len(rows) > 1]
        return combined(self.verdicts, contested)

    @property
    def scale(self) -> tuple[Array, Array] | None:
        """The returns that a gap is measured between, if both are there and in order."""
        rows = [self.references.get(name) for name in (SPECIALIST, RANDOM)]
        ends = [row.returns for row in rows if row and row.complete]
        return (ends[0], ends[1]) if len(ends) == 2 and ends[0].mean() > ends[1].mean() else None

    def gap(self, row: Row) -> Estimate | None:
        if not (self.scale and (row.adaptation or row.name in self.plan.controllers)):
            return None
        return estimate_if_any(statistics.gap, row.returns, *self.scale)

    def recovered(self, row: Row) -> Estimate | None:
        """Over the method's `clear_variants`."""
        clear = self.clear_variants(row.method) if row.adaptation and row.complete else None
        if clear is None or not clear.any() or row.adaptation == self.plan.unadapted(row.method):
            return None
        paired = np.stack([self._unadapted[row.method], row.returns], axis=1)
        specialist = self.references[SPECIALIST].returns
        return estimate(statistics.recovered, paired[..., clear], specialist[:, clear])

    @property
    def has_recovered(self) -> bool:
        return any(self.recovered(row) is not None for row in self.rows)

    def clear_variants(self, method: str) -> Array | None:
        """A mask of those where the specialist clearly beats the unadapted policy, if both ran."""
        specialist, unadapted = self.references.get(SPECIALIST), self._unadapted[method]
        if not (specialist and specialist.complete and len(unadapted) == self.protocol.seeds):
            return None
        return statistics.clearly_below(unadapted, specialist.returns)

    def beats(self, one: Row, other: Row) -> float | None:
        """None unless the two are rivals. Every method is a rival of the user's controllers."""
        against_own = one.adaptation and other.name in self.plan.controllers
        if one is other or not (against_own or (one.setting and one.setting == other.setting)):
            return None
        if not (len(one.returns) and len(other.returns)):
            return None
        return statistics.probability_of_beating(one.returns, other.returns)

    def notes(self) -> list[str]:
        notes = [f"Left out: {name} {why}." for name, why in self.plan.left_out.items()]
        notes += [
            f"{row.name} has only {len(row.returns)} of its {row.planned} seeds."
            for row in self.rows
            if not row.complete
        ]
        if {SPECIALIST, RANDOM} <= self.references.keys() and self.complete and not self.scale:
            notes.append("There is no gap, since the specialists do not beat the random policy.")
        elif self.scale and self.protocol.specialists == 1:
            notes.append("The specialists ran once, so the intervals leave out their luck.")
        notes += self._notes_on_controllers() + self._notes_on_recovered()
        if 1 < self.protocol.seeds < 10:
            notes.append(
                f"With {self.protocol.seeds} seeds, the intervals are too narrow for a method "
                "that fails now and then but did not here."
            )
        return notes

    def to_json(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "complete": self.complete,
            "verdict": self.verdict.text,
            "winner": self.verdict.winner,
            "baseline": self.baseline.name,
            "verdicts": {
                name: verdict._asdict() | {"baseline": self.baselines[name].name}
                for name, verdict in self.verdicts.items()
            },
            "notes": self.notes(),
            "left_out": dict(self.plan.left_out),
            "rows": [self._row_json(row) for row in self.rows],
            "settings": self.plan.to_json(),
        }

    @cached_property
    def _unadapted(self) -> dict[str, Array]:
        plan = self.plan
        return {method: self._scores(method, plan.unadapted(method)) for method in plan.methods}

    def _baseline(self, rows: list[Row]) -> Row:
        """The first row of `single`, or else the first row. With a simulator, it is a control."""
        rows = [row for row in rows if row.adaptation in self.plan.controls.values()] or rows
        singles = (row for row in rows if type(self.plan.methods[row.method].method) is Single)
        return next(singles, rows[0])

    def _notes_on_controllers(self) -> list[str]:
        if not self.complete or self.protocol.seeds < FEWEST_SEEDS:
            return []
        returns = {row.name: row.returns for row in self.method_rows}
        return [against(own.name, returns | {own.name: own.returns}) for own in self.controllers]

    def _notes_on_recovered(self) -> list[str]:
        adapted = (
            r.method for r in self.method_rows if r.adaptation != self.plan.unadapted(r.method)
        )
        masks = {method: self.clear_variants(method) for method in adapted}
        counts = [f"{m.sum()} of {m.size} for {name}" for name, m in masks.items() if m is not None]
        if not counts:
            return []
        clear = "the specialist clearly beats the unadapted policy"
        if not any(mask is not None and mask.any() for mask in masks.values()):
            return [f'There is no column "recovered", since there is no variant where {clear}.']
        return [f"Recovered counts the variants where {clear}: {', '.join(counts)}."]

    def _row_json(self, row: Row) -> dict[str, Any]:
        def plain(known: Estimate | None) -> dict[str, Any] | None:
            return known._asdict() if known else None

        rivals = [other for other in self.rivals.get(row.setting, ()) if other is not row]
        rivals += self.controllers if row.adaptation else []
        return {
            "name": row.name,
            "method": row.method,
            "adaptation": row.adaptation or None,
            "setting": row.setting or None,
            "simulator_steps": row.simulator_steps,
            "seeds": len(row.returns),
            "mean": plain(row.mean),
            "interquartile_mean": plain(row.interquartile_mean),
            "gap": plain(self.gap(row)),
            "recovered": plain(self.recovered(row)),
            "training_task": plain(row.training_task),
            "variants": dict(zip(self.variants, map(plain, row.by_variant), strict=True)),
            "beats": {other.name: self.beats(row, other) for other in rivals},
        }

    def _method_rows(self) -> Iterator[Row]:
        seeds = self.protocol.seed_list()
        for method in self.plan.methods:
            jobs = ([Name("home", self.task, method, seed)] for seed in seeds)
            training_returns = self._matrix(jobs, [TRAINING_TASK])
            one_member = not self.plan.has_subspace(method)
            for label, adapter in self.plan.adaptations_for(method).items():
                plain = [*self.plan.adaptations] == [label] or (label == NONE and one_member)
                name = method if plain else f"{method} + {label}"
                returns, setting = self._scores(method, label), self.plan.setting(method, label)
                steps = self._scores(method, label, "simulator_steps")
                mean_steps = float(steps.mean()) if adapter.has_simulator and steps.size else None
                yield Row(
                    name, method, label, returns, training_returns, len(seeds), setting, mean_steps
                )

    def _references(self) -> Iterator[Row]:
        protocol = self.protocol
        for method, seeds, details in (
            (SPECIALIST, protocol.seed_list(protocol.specialists), self.variants),
            (RANDOM, protocol.seed_list(None if protocol.random else 0), [""]),
            *((label, protocol.seed_list(), [""]) for label in self.plan.controllers),
        ):
            if seeds:
                jobs = ([Name("score", self.task, method, s, d) for d in details] for s in seeds)
                returns = self._matrix(jobs, self.variants)
                yield Row(method, method, "", returns, np.empty((0, 1)), len(seeds))

    def _scores(self, method: str, label: str, key: str = "returns") -> Array:
        trained = (Name("train", self.task, method, seed) for seed in self.protocol.seed_list())
        jobs = (score_names(self.plan, name, label) for name in trained)
        return self._matrix(jobs, self.variants, key)

    def _matrix(
        self, seeds: Iterable[list[Name]], variants: list[str], key: str = "returns"
    ) -> Array:
        """The means of `key`, for each seed whose jobs have all been done."""
        rows = []
        for names in seeds:
            if all(name in self.results for name in names):
                scores = {k: v for name in names for k, v in self.results[name].items()}
                rows.append([np.mean(scores[variant][key]) for variant in variants])
        return np.reshape(rows, (-1, len(variants)))


def mean_gaps(tables: Iterable[Table]) -> tuple[list[str], dict[str, Estimate]]:
    """The tasks that have a gap, and the mean gap over them of each row that all of them have."""
    scaled = [table for table in tables if table.complete and table.scale]
    if len(scaled) < 2:
        return [], {}

    def mean_gap(*samples: Array) -> Array:
        gaps = [statistics.gap(*samples[i : i + 3]) for i in range(0, len(samples), 3)]
        return np.mean(gaps, axis=0)

    gaps = {}
    for name in (row.name for row in scaled[0].method_rows):
        if all(name in (row.name for row in table.method_rows) for table in scaled):
            samples = [x for table in scaled for x in (table[name].returns, *(table.scale or ()))]
            found = estimate(mean_gap, *samples)
            one_seed = any(table.protocol.seeds == 1 for table in scaled)
            gaps[name] = Estimate(found.value) if one_seed else found
    return [table.task for table in scaled], gaps
