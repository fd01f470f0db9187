"""From a plan to its jobs. A job is known by the fingerprint of all that its result rests on."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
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
from polyspan.studies.work.adapters import Searching
from polyspan.studies.work.base import Result, Work
from polyspan.studies.work.baseline import BaselineScoring
from polyspan.studies.work.random_policy import RandomScoring
from polyspan.studies.work.scoring import Scoring
from polyspan.studies.work.simulated import Simulating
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
    variant: str = ""  # if the adaptation has a job for each

    def __str__(self) -> str:
        parts = (self.task, self.method, self.detail, self.variant, f"seed {self.seed}")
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
    reads: "tuple[Job, ...]" = ()  # the jobs whose results complete its work

    @property
    def waits_for(self) -> set[str]:
        return {job.key for job in (self.needs, *self.reads) if job}

    @property
    def fingerprint(self) -> dict[str, str]:
        policy = {"policy": self.needs.key} if self.needs else {}
        read = " ".join(job.key for job in self.reads)
        matched = {"the simulator's jobs": json.dumps(digest(read.encode()))} if read else {}
        return {**self.settings, **self.code, **policy, **matched}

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

    def order(self, results: Sequence[Result] = ()) -> bytes:
        """What a worker is sent, given the results of the jobs that this one `reads`."""
        survey = _our_parts(self.work), self.modules
        return pack(
            Order(self.work.after(results), self.program, self.identities, survey, self.code)
        )


def list_jobs(plan: Plan, sources: Sources, stored_name: StoredName) -> dict[Name, Job]:
    every = (each for task, task_plan in plan.tasks.items() for each in _work_of(task, task_plan))
    listed = list(itertools.islice(every, MOST_JOBS + 1))
    if len(listed) > MOST_JOBS:
        raise InputError(f"a study has at most {MOST_JOBS:,} jobs; split this one")
    maker = JobMaker(sources, stored_name)
    jobs: dict[Name, Job] = {}
    for name, work, needs, reads in listed:
        job = maker.job(name, work, plan.tasks[name.task].specialist.steps)
        policy, read = jobs[needs] if needs else None, tuple(jobs[each] for each in reads)
        jobs[name] = replace(job, needs=policy, reads=read)
    return jobs


class JobMaker:
    """Takes the fingerprint of each piece of work, and tries each environment only once."""

    def __init__(self, sources: Sources, stored_name: StoredName) -> None:
        self.sources, self.stored_name = sources, stored_name
        self.identities: dict[int, Identity] = {}  # by `id`: a task's arguments cannot be hashed

    def job(self, name: Name, work: Work, steps: int | None) -> Job:
        """A job that waits for no other. `steps` is the budget of a training on its task."""
        used: list[Identity] = []

        def name_of(task: Task) -> str:
            if id(task) not in self.identities:
                self.identities[id(task)] = identity_of(task, steps, self.stored_name)
            used.append(self.identities[id(task)])
            return used[-1].name

        plain = PlainData(values=True, name_of=name_of)
        settings = {key: json.dumps(value) for key, value in flattened(plain.of(work))}
        modules = frozenset(plain.modules).union(*(each.modules for each in used))
        code = self.sources.survey(_our_parts(work), modules)
        return Job(name, work, None, settings, tuple(used), modules, code)


class Listed(NamedTuple):
    """A `Job`, with other jobs by their names."""

    name: Name
    work: Work
    needs: Name | None = None
    reads: Sequence[Name] = ()


Listing = Iterator[Listed]


def score_names(plan: TaskPlan, trained: Name, label: str) -> list[Name]:
    """The jobs that score one policy after one adaptation.

    Adapting with a simulator can cost two trainings, so each variant is a job of its own.
    """
    name = trained._replace(kind="score", detail=label)
    if isinstance(plan.adapters[trained.method].get(label), Simulating):
        return [name._replace(variant=variant) for variant in plan.variants]
    return [name]


def _work_of(task: str, plan: TaskPlan) -> Listing:
    protocol = plan.protocol
    for method in plan.methods:
        for seed in protocol.seed_list():
            yield from _work_on_one_policy(Name("train", task, method, seed), plan)
    scoring = protocol.score_episodes, protocol.sample
    for label, variant in plan.variants.items():
        for seed in protocol.seed_list(protocol.specialists):
            name = Name("train", task, SPECIALIST, seed, label)
            settings = replace(plan.specialist_for(variant), seed=seed)
            yield Listed(name, PolicyTraining(variant, settings))
            yield Listed(
                name._replace(kind="score"), Scoring({label: variant}, seed, *scoring), name
            )
    for seed in protocol.seed_list() if protocol.random else ():
        work = RandomScoring(plan.variants, seed, protocol.score_episodes, sample=True)
        yield Listed(Name("score", task, RANDOM, seed), work)
    for (label, own), seed in itertools.product(plan.controllers.items(), protocol.seed_list()):
        scored = BaselineScoring(plan.variants, seed, *scoring, own)
        yield Listed(Name("score", task, label, seed), scored)


def _work_on_one_policy(trained: Name, plan: TaskPlan) -> Listing:
    protocol, method, seed = plan.protocol, trained.method, trained.seed
    scoring = Scoring(plan.variants, seed, protocol.score_episodes, protocol.sample)

    settings = replace(plan.methods[method], seed=seed)
    yield Listed(trained, PolicyTraining(plan.training_tasks[method], settings))
    unchanged = replace(scoring, variants={TRAINING_TASK: plan.task})
    yield Listed(trained._replace(kind="home"), unchanged, trained)
    if protocol.specialists and not plan.unadapted(method):  # "recovered" is measured from here
        yield Listed(trained._replace(kind="score"), scoring, trained)
    matched = {control: simulator for simulator, control in plan.controls.items()}
    adapters = plan.adaptations_for(method)
    for label in sorted(adapters, key=matched.__contains__):  # a control after its simulator
        adapter = adapters[label]
        trials = protocol.trials if adapter.runs_trials else 0
        curve = protocol.trial_counts if isinstance(adapter, Searching) else ()
        work = replace(scoring, adapter=adapter, trials=trials, curve=curve)
        reads = score_names(plan, trained, matched[label]) if label in matched else ()
        for name in score_names(plan, trained, label):
            variants = (
                {name.variant: plan.variants[name.variant]} if name.variant else plan.variants
            )
            yield Listed(name, replace(work, variants=variants), trained, reads)
    # The order of the anchors means nothing across seeds, so their walks could not be averaged.
    first = seed == protocol.first_seed
    if protocol.curve_episodes and first and plan.has_subspace(method):
        walk = AlongSubspace(plan.variants, seed, protocol.curve_episodes, protocol.sample)
        yield Listed(trained._replace(kind="subspace"), walk, trained)


def _our_parts(work: Work) -> tuple[str, ...]:
    return TRAINING if isinstance(work, PolicyTraining) else ADAPTING
