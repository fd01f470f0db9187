"""From a plan to its jobs. A job is known by the fingerprint of all that its result rests on."""

import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from polyspan.envs.tasks import Task
from polyspan.envs.users.transfer import pack
from polyspan.errors import InputError
from polyspan.settings import flattened
from polyspan.studies.fingerprint import PlainData
from polyspan.studies.identities import Identity, StoredName, identity_of
from polyspan.studies.methods import RANDOM, SPECIALIST
from polyspan.studies.plan import Plan, TaskPlan
from polyspan.studies.sources import ADAPTING, TRAINING, Sources, digest
from polyspan.studies.work.adapters import Searching, Unadapted
from polyspan.studies.work.base import Work
from polyspan.studies.work.random_policy import RandomScoring
from polyspan.studies.work.scoring import Scoring
from polyspan.studies.work.subspace import AlongSubspace
from polyspan.studies.work.training import PolicyTraining
from polyspan.studies.worker import Order
from polyspan.training.methods import Single

MOST_JOBS = 100_000
TRAINING_TASK = "training task"  # in place of a variant's name
Kind = Literal["train", "score", "home", "subspace"]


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
    settings: Mapping[str, str]  # the work's fields in JSON, under dotted names
    identities: tuple[Identity, ...]  # of the environments among them
    modules: frozenset[str]  # that they name
    code: Mapping[str, str]

    @property
    def fingerprint(self) -> dict[str, str]:
        policy = {"policy": self.needs.key} if self.needs else {}
        return {**self.settings, **self.code, **policy}

    @cached_property
    def key(self) -> str:
        """Labels are no part of it, so renaming a method runs nothing again."""
        return digest(json.dumps(self.fingerprint, sort_keys=True).encode())

    @cached_property
    def program(self) -> str | None:
        """Training jobs with the same `program` compile the same functions."""
        if not isinstance(self.work, PolicyTraining):
            return None
        settings = self.work.settings
        method = Single() if isinstance(settings.method, Single) else settings.method  # `span` too
        return f"{self.name.task}, {settings.algo}, {settings.network}, {method}"

    def order(self) -> bytes:
        """What a worker is sent."""
        survey = _our_parts(self.work), self.modules
        return pack(Order(self.work, self.program, self.identities, survey, self.code))


def list_jobs(plan: Plan, sources: Sources, stored_name: StoredName) -> dict[Name, Job]:
    every = (each for task, task_plan in plan.tasks.items() for each in _work_of(task, task_plan))
    listed = list(itertools.islice(every, MOST_JOBS + 1))
    if len(listed) > MOST_JOBS:
        raise InputError(f"a study has at most {MOST_JOBS:,} jobs; split this one")
    identities: dict[int, Identity] = {}  # by `id`, since a task's arguments cannot be hashed

    def job(name: Name, work: Work, needs: Job | None) -> Job:
        used: list[Identity] = []

        def name_of(task: Task) -> str:
            if id(task) not in identities:
                steps = plan.tasks[name.task].specialist.steps
                identities[id(task)] = identity_of(task, steps, stored_name)
            used.append(identities[id(task)])
            return used[-1].name

        plain = PlainData(values=True, name_of=name_of)
        settings = {key: json.dumps(value) for key, value in flattened(plain.of(work))}
        modules = frozenset(plain.modules).union(*(each.modules for each in used))
        code = sources.survey(_our_parts(work), modules)
        return Job(name, work, needs, settings, tuple(used), modules, code)

    jobs: dict[Name, Job] = {}
    for name, work, needs in listed:
        jobs[name] = job(name, work, jobs[needs] if needs else None)
    return jobs


Listing = Iterator[tuple[Name, Work, Name | None]]  # the last name is that of the job it needs


def _work_of(task: str, plan: TaskPlan) -> Listing:
    protocol = plan.protocol
    for method in plan.methods:
        for seed in protocol.seed_list():
            yield from _work_on_one_policy(Name("train", task, method, seed), plan)
    scoring = protocol.score_episodes, protocol.sample
    for label, variant in plan.variants.items():
        for seed in protocol.seed_list(protocol.specialists):
            name = Name("train", task, SPECIALIST, seed, label)
            yield name, PolicyTraining(variant, replace(plan.specialist, seed=seed)), None
            yield name._replace(kind="score"), Scoring({label: variant}, seed, *scoring), name
    for seed in protocol.seed_list() if protocol.random else ():
        work = RandomScoring(plan.variants, seed, protocol.score_episodes, sample=True)
        yield Name("score", task, RANDOM, seed), work, None


def _work_on_one_policy(trained: Name, plan: TaskPlan) -> Listing:
    protocol, seed = plan.protocol, trained.seed
    scoring = Scoring(plan.variants, seed, protocol.score_episodes, protocol.sample)

    yield trained, PolicyTraining(plan.task, replace(plan.methods[trained.method], seed=seed)), None
    unchanged = replace(scoring, variants={TRAINING_TASK: plan.task})
    yield trained._replace(kind="home"), unchanged, trained
    for label, adapter in plan.adaptations_for(trained.method).items():
        trials = 0 if isinstance(adapter, Unadapted) else protocol.trials
        curve = protocol.trial_counts if isinstance(adapter, Searching) else ()
        work = replace(scoring, adapter=adapter, trials=trials, curve=curve)
        yield trained._replace(kind="score", detail=label), work, trained
    # The order of the anchors means nothing across seeds, so their walks could not be averaged.
    first = seed == protocol.first_seed
    if protocol.curve_episodes and first and plan.has_subspace(trained.method):
        walk = AlongSubspace(plan.variants, seed, protocol.curve_episodes, protocol.sample)
        yield trained._replace(kind="subspace"), walk, trained


def _our_parts(work: Work) -> tuple[str, ...]:
    return TRAINING if isinstance(work, PolicyTraining) else ADAPTING
