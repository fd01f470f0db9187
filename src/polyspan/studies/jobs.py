"""From a plan to its jobs. A job is known by the fingerprint of all that its result rests on."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import cloudpickle

from polyspan.adaptation.strategies import Strategy
from polyspan.errors import InputError
from polyspan.studies.contenders import RANDOM, SPECIALIST
from polyspan.studies.fingerprint import Description
from polyspan.studies.plan import Comparison, Plan
from polyspan.studies.sources import Sources, digest
from polyspan.studies.work.base import Work
from polyspan.studies.work.chance import Chance
from polyspan.studies.work.curves import AgainstTrials, AlongSubspace
from polyspan.studies.work.scoring import Score
from polyspan.studies.work.training import Train

MOST_JOBS = 100_000
TRAINING_TASK = "training task"  # in place of a variant's name
Kind = Literal["train", "score", "home", "subspace", "trials"]


class Name(NamedTuple):
    """A job's place in the study."""

    kind: Kind
    task: str
    method: str
    seed: int
    detail: str = ""  # the adaptation, or a specialist's variant

    def __str__(self) -> str:
        parts = (self.task, self.method, self.detail, f"seed {self.seed}")
        return f"{self.kind}: {', '.join(filter(None, parts))}"


@dataclass(frozen=True, eq=False)
class Job:
    name: Name
    work: Work
    needs: "Job | None"  # the job that trains its policy
    description: Description
    code: Mapping[str, str]

    @property
    def fingerprint(self) -> dict[str, str]:
        policy = {"policy": self.needs.key} if self.needs else {}
        return {**self.description.settings, **self.code, **policy}

    @cached_property
    def key(self) -> str:
        """Labels are no part of it, so renaming a method runs nothing again."""
        return digest(json.dumps(self.fingerprint, sort_keys=True).encode())

    def order(self) -> bytes:
        """What a worker is sent."""
        modules, specs = frozenset(self.description.modules), self.description.specs
        return cloudpickle.dumps((self.work, specs, modules, self.code))


def list_jobs(plan: Plan, sources: Sources) -> dict[Name, Job]:
    steps = []
    for task, comparison in plan.comparisons.items():
        for step in _steps(task, comparison):
            steps.append(step)
            if len(steps) > MOST_JOBS:
                raise InputError(f"a study has at most {MOST_JOBS:,} jobs; split this one")
    jobs: dict[Name, Job] = {}
    for name, work, needs in steps:
        description = Description(work)
        code = sources.survey(frozenset(description.modules))
        jobs[name] = Job(name, work, jobs[needs] if needs else None, description, code)
    return jobs


Steps = Iterator[tuple[Name, Work, Name | None]]


def _steps(task: str, comparison: Comparison) -> Steps:
    protocol = comparison.protocol
    for method in comparison.methods:
        for seed in protocol.seed_list():
            yield from _method_steps(Name("train", task, method, seed), comparison)
    scoring = protocol.score_episodes, protocol.sample
    for label, variant in comparison.variants.items():
        for seed in protocol.seed_list(protocol.specialists):
            name = Name("train", task, SPECIALIST, seed, label)
            yield name, Train(variant, replace(comparison.specialist, seed=seed)), None
            yield name._replace(kind="score"), Score({label: variant}, seed, *scoring), name
    for seed in protocol.seed_list() if protocol.random else ():
        chance = Chance(comparison.variants, seed, protocol.score_episodes, sample=True)
        yield Name("score", task, RANDOM, seed), chance, None


def _method_steps(trained: Name, comparison: Comparison) -> Steps:
    def step(kind: Kind, work: Work, detail: str = "") -> tuple[Name, Work, Name]:
        return trained._replace(kind=kind, detail=detail), work, trained

    protocol, seed = comparison.protocol, trained.seed
    settings = replace(comparison.methods[trained.method], seed=seed)
    scoring: Any = seed, protocol.score_episodes, protocol.sample
    drawing = comparison.variants, seed, protocol.curve_episodes, protocol.sample

    yield trained, Train(comparison.task, settings), None
    yield step("home", Score({TRAINING_TASK: comparison.task}, *scoring))
    for label, use in comparison.adaptations_for(trained.method).items():
        work = Score(comparison.variants, *scoring)
        yield step("score", replace(work, use=use, trials=protocol.trials) if use else work, label)
        if protocol.curve_episodes and isinstance(use, Strategy):
            yield step("trials", AgainstTrials(*drawing, use, protocol.trial_counts), label)
    # The order of the anchors means nothing across seeds, so their walks could not be averaged.
    first = seed == protocol.first_seed
    if protocol.curve_episodes and first and settings.method.domain.anchors > 1:
        yield step("subspace", AlongSubspace(*drawing))
