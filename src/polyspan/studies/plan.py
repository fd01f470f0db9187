"""What a study compares: a file or arguments, checked and with every default filled in."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from polyspan.adaptation.search import MAX_TRIALS
from polyspan.envs.classic.equations import Equations
from polyspan.envs.family import Family
from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.formats import check_version
from polyspan.policy.coding import Decoder
from polyspan.settings import Bounds, Checked, choose, read_toml, with_valid_keys
from polyspan.studies import environments
from polyspan.studies.contenders import adaptations_of, methods_of, use_table
from polyspan.studies.naming import as_table, by_name, checked_name, inside, listed
from polyspan.studies.work.scoring import Use
from polyspan.training.algorithms import Reinforce
from polyspan.training.config import Settings, resolve

FORMAT = 1
Table = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Protocol(Checked):
    seeds: Annotated[int, Bounds(1, 1000)] = 5
    first_seed: Annotated[int, Bounds(0, 2**62)] = 0
    trials: Annotated[int, Bounds(1, MAX_TRIALS // 2)]  # K; the report tries 2K too
    sample: bool
    score_episodes: Annotated[int, Bounds(1, 10_000)]
    curve_episodes: Annotated[int, Bounds(0, 1000)]  # for each point of a picture; 0 draws none
    specialists: Annotated[int, Bounds(0, 1000)] = 0  # seeds, on each variant
    random: bool

    def seed_list(self, count: int | None = None) -> range:
        return range(self.first_seed, self.first_seed + (self.seeds if count is None else count))

    @property
    def trial_counts(self) -> tuple[int, ...]:
        """Where the return against K is measured."""
        return tuple(sorted({1, (self.trials + 1) // 2, self.trials, 2 * self.trials}))


PROTOCOL_KEYS = tuple(field.name for field in dataclasses.fields(Protocol))
TRAINING_KEYS = ("steps", "algo", "network", "normalise_observations")
SHARED_KEYS = ("methods", "adaptations", "variants", *TRAINING_KEYS, *PROTOCOL_KEYS)


@dataclass(frozen=True)
class Comparison:
    """The part of a study that is about one training task."""

    task: Task
    variants: Mapping[str, Task]
    methods: Mapping[str, Settings]
    left_out: Mapping[str, str]  # the methods that do not apply, and why
    adaptations: Mapping[str, Use]
    specialist: Settings
    protocol: Protocol

    def adaptations_for(self, method: str) -> dict[str, Use]:
        """No search can change a policy with one member, so the first stands for all of them."""
        if self.methods[method].method.domain.anchors > 1:
            return dict(self.adaptations)
        alike = [name for name, use in self.adaptations.items() if not isinstance(use, Reinforce)]
        return {name: use for name, use in self.adaptations.items() if name not in alike[1:]}

    def to_json(self) -> dict[str, Any]:
        def training(settings: Settings) -> dict[str, Any]:
            return {k: v for k, v in settings.to_table().items() if k in (*TRAINING_KEYS, "method")}

        return dataclasses.asdict(self.protocol) | {
            "env": self.task.to_json(),
            "variants": {name: variant.to_json() for name, variant in self.variants.items()},
            "methods": {name: training(settings) for name, settings in self.methods.items()},
            "adaptations": {name: use_table(use) for name, use in self.adaptations.items()},
        }


@dataclass(frozen=True)
class Plan:
    name: str
    comparisons: Mapping[str, Comparison]


def is_file(given: object) -> bool:
    return isinstance(given, os.PathLike) or str(given).lower().endswith(".toml")


def make_plan(given: Any, overrides: Table, only: Iterable[str] | None = None) -> Plan:
    """A task's settings win over the study's, and `overrides` win over both."""
    if is_file(given):
        given = read_toml(Path(given).expanduser())
    elif not isinstance(given, Mapping):
        given = {"tasks": given}
    study = with_valid_keys(given, ("name", "format", "tasks", *SHARED_KEYS), "study setting")
    check_version("the study file", study.get("format", FORMAT), FORMAT)
    if "tasks" not in study:
        raise InputError('a study needs a task: add the lines [[tasks]] and env = "CartPole-v1"')
    overrides = with_valid_keys(overrides, SHARED_KEYS, "study setting")
    overrides = {key: value for key, value in overrides.items() if value is not None}

    items = enumerate(listed(study["tasks"], "tasks"), 1)
    tasks = by_name((_task(number, item) for number, item in items), "task", "name")
    if only is not None:
        names = [choose(name, tasks, "task") for name in listed(only, "only")]
        tasks = {name: tasks[name] for name in names}
    comparisons = {}
    for name, (trained, table) in tasks.items():
        with inside(f"task {name!r}"):
            comparisons[name] = _comparison(trained, [study, table], overrides)
    title = study.get("name", next(iter(tasks)) if len(tasks) == 1 else f"{len(tasks)} tasks")
    return Plan(checked_name(title, "the study's name"), comparisons)


def _task(number: int, item: Any) -> tuple[object, tuple[Task, Table]]:
    with inside(f"task {number}"):
        table = as_table(item, "env")
        table = with_valid_keys(table, (*environments.KEYS, *SHARED_KEYS), "task setting")
        trained = environments.described(table)
    return table.get("name", str(trained)), (trained, table)


def _comparison(trained: Task, layers: list[Table], overrides: Table) -> Comparison:
    written = {key: value for layer in layers for key, value in layer.items()}
    table = written | dict(overrides)
    for key, labelled in (("methods", methods_of), ("adaptations", adaptations_of)):
        if key in overrides and key in written:
            table[key] = _picked(overrides[key], written[key], labelled)
    variants = environments.variants_of(trained, table.get("variants"))
    distribution = Decoder(environments.common_actions(trained, variants)).distribution

    shared = [{k: layer[k] for k in TRAINING_KEYS if k in layer} for layer in (*layers, overrides)]
    methods, left_out = {}, {}
    for label, entry in methods_of(table.get("methods")).items():
        if refusal := entry.method.refusal(distribution):
            left_out[label] = refusal
        else:
            methods[label] = resolve(trained, *shared, {"method": entry.method, **entry.training})
    if not methods:
        reasons = "; ".join(f"{label} {refusal}" for label, refusal in left_out.items())
        raise InputError(f"no method applies: {reasons}")
    return Comparison(
        trained,
        variants,
        methods,
        left_out,
        adaptations_of(table.get("adaptations")),
        resolve(trained, *shared, {"method": "single"}),
        _protocol(trained.family, table),
    )


def _picked(asked: Any, written: Any, labelled: Any) -> Any:
    """An override that names a label of the file keeps the settings that the file gives it."""
    if isinstance(asked, Mapping):
        return asked
    if isinstance(written, Mapping) and "name" not in written:
        items = [as_table(item, "name") | {"label": label} for label, item in written.items()]
    else:
        items = listed(written, "the list")
    known = dict(zip(labelled(written), items, strict=True))
    return [known.get(x, x) if isinstance(x, str) else x for x in listed(asked, "the list")]


def _protocol(family: Family | None, table: Table) -> Protocol:
    cheap = isinstance(family, Equations)  # many of its episodes at once cost little more than one
    defaults: dict[str, Any] = {
        "trials": (family or Family).trials,
        "sample": (family or Family).sampled,
        "score_episodes": 50 if cheap else 10,
        "curve_episodes": 10 if cheap else 2,
        "random": bool(table.get("specialists")),  # the gap needs both
    }
    return Protocol(**defaults | {key: table[key] for key in PROTOCOL_KEYS if key in table})
