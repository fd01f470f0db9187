"""What a study compares: a file or arguments, checked and with every default filled in."""

import dataclasses
import os
import pickle
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle

from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.formats import check_version
from polyspan.policy.coding import Decoder
from polyspan.policy.loading import is_object_name
from polyspan.settings import choose, read_toml, with_valid_keys
from polyspan.studies import environments
from polyspan.studies.failures import message_of
from polyspan.studies.methods import Entry, adaptations_of, controllers_of, controls_of, methods_of
from polyspan.studies.naming import as_table, by_name, checked_name, inside, listed
from polyspan.studies.protocol import PROTOCOL_KEYS, Protocol, protocol_of
from polyspan.studies.work.adapters import NONE, Adapter, Unadapted
from polyspan.studies.work.baseline import Baseline
from polyspan.studies.work.plug_ins import shared_settings
from polyspan.studies.work.ranges import with_ranges
from polyspan.studies.work.simulated import MoreSteps, Simulating
from polyspan.training.config import Settings, resolve_for
from polyspan.training.methods import Span

FORMAT = 1
Section = Mapping[str, Any]  # of a study file, or the arguments that stand for one
# What a method has to work with. Only rows in the same setting are rivals.
SETTINGS = RETURNS_ONLY, RANGES, WITH_SIMULATOR = "returns only", "ranges", "simulator"


TRAINING_KEYS = ("steps", "algo", "network", "normalise_observations")
SHARED_KEYS = ("methods", "adaptations", "controllers", "variants", *TRAINING_KEYS, *PROTOCOL_KEYS)


@dataclass(frozen=True)
class TaskPlan:
    """The part of a study that is about one training task."""

    task: Task
    variants: Mapping[str, Task]
    methods: Mapping[str, Settings]
    left_out: Mapping[str, str]  # the methods that do not apply, and why
    training_tasks: Mapping[str, Task]  # of each method: `task`, with any ranges of its own
    adaptations: Mapping[str, Adapter]
    adapters: Mapping[str, Mapping[str, Adapter]]  # each method's, made for its training task
    controls: Mapping[str, str]  # the label of each simulator's control
    specialist: Settings
    protocol: Protocol
    controllers: Mapping[str, Baseline]  # the user's own, by their labels

    def has_subspace(self, method: str) -> bool:
        """`span` is trained as a single policy, and gets its other anchors afterwards."""
        kind = self.methods[method].method
        return isinstance(kind, Span) or kind.domain.anchors > 1

    def adaptations_for(self, method: str) -> dict[str, Adapter]:
        """No search can change a policy with one member, so `none` stands for all of them."""
        adapters = dict(self.adapters[method])
        if self.has_subspace(method):
            return adapters
        others = {name: each for name, each in adapters.items() if not each.picks_a_member}
        return others if len(others) == len(adapters) else {NONE: Unadapted(), **others}

    def unadapted(self, method: str) -> str:
        """The label of the method's unadapted scores. It is empty if they have no row."""
        adapters = self.adaptations_for(method).items()
        return next((label for label, each in adapters if isinstance(each, Unadapted)), "")

    def setting(self, method: str, adaptation: str) -> str:
        if self.adaptations_for(method)[adaptation].has_simulator:
            return WITH_SIMULATOR
        return RANGES if self.training_tasks[method].varies else RETURNS_ONLY

    def specialist_for(self, variant: Task) -> Settings:
        """Under a delay, the actions that are on their way are part of the state."""
        network, delay = self.specialist.network, sum(each.max_lag for each in variant.all_faults)
        network = replace(network, history=max(network.history, delay))
        return replace(self.specialist, network=network)

    def to_json(self) -> dict[str, Any]:
        def training(method: str) -> dict[str, Any]:
            table, own = (
                shared_settings(self.methods[method].to_table()),
                self.training_tasks[method],
            )
            table = {k: v for k, v in table.items() if k in (*TRAINING_KEYS, "method")}
            return table if own is self.task else table | {"env": own.to_json()}

        return dataclasses.asdict(self.protocol) | {
            "env": self.task.to_json(),
            "variants": {name: variant.to_json() for name, variant in self.variants.items()},
            "methods": {name: training(name) for name in self.methods},
            "adaptations": {name: each.to_table() for name, each in self.adaptations.items()},
            **({"controllers": list(self.controllers)} if self.controllers else {}),
        }


@dataclass(frozen=True)
class Plan:
    name: str
    tasks: Mapping[str, TaskPlan]


def is_file(given: object) -> bool:
    return isinstance(given, os.PathLike) or str(given).lower().endswith(".toml")


def make_plan(given: Any, overrides: Section, only: Iterable[str] | None = None) -> Plan:
    """A task's settings win over the study's, and `overrides` win over both."""
    if is_file(given):
        path = Path(given).expanduser()
        given = _with_models_in(path.parent, read_toml(path))
    elif not isinstance(given, Mapping):
        given = {"tasks": given}
    study = with_valid_keys(given, ("name", "format", "tasks", *SHARED_KEYS), "study setting")
    check_version("the study file", study.get("format", FORMAT), FORMAT)
    if "tasks" not in study:
        raise InputError('a study needs a task: add the lines [[tasks]] and env = "CartPole-v1"')
    overrides = with_valid_keys(overrides, SHARED_KEYS, "study setting")
    overrides = {key: value for key, value in overrides.items() if value is not None}

    items = [_task(number, item) for number, item in enumerate(listed(study["tasks"], "tasks"), 1)]
    named = environments.numbered([(table.get("name"), trained) for trained, table in items])
    tasks = by_name(zip((name for name, _ in named), items, strict=True), "task", "name")
    if only is not None:
        names = [choose(name, tasks, "task") for name in listed(only, "only")]
        tasks = {name: tasks[name] for name in names}
    plans = {}
    for name, (trained, table) in tasks.items():
        with inside(f"task {name!r}"):
            plans[name] = _task_plan(trained, [study, table], overrides)
            _check_sendable(plans[name])
    title = study.get("name", next(iter(tasks)) if len(tasks) == 1 else f"{len(tasks)} tasks")
    return Plan(checked_name(title, "the study's name"), plans)


def _with_models_in(folder: Path, section: dict[str, Any]) -> dict[str, Any]:
    """The path of a `model` or of a controller's file is relative to the study file."""

    def located(controller: Any) -> Any:
        if isinstance(controller, dict):
            return {label: located(each) for label, each in controller.items()}
        if isinstance(controller, list):
            return [*map(located, controller)]
        is_path = isinstance(controller, str) and not is_object_name(controller)
        return folder / Path(controller).expanduser() if is_path else controller

    if "controllers" in section:
        section["controllers"] = located(section["controllers"])
    if isinstance(section.get("model"), str):
        section["model"] = str(folder / Path(section["model"]).expanduser())
    for key in ("tasks", "variants"):
        items = section.get(key)
        items = list(items.values()) if isinstance(items, dict) else items
        for item in items if isinstance(items, list) else ():
            if isinstance(item, dict):
                _with_models_in(folder, item)
    return section


def _task(number: int, item: Any) -> tuple[Task, Section]:
    with inside(f"task {number}"):
        table = as_table(item, "env")
        table = with_valid_keys(table, (*environments.KEYS, *SHARED_KEYS), "task setting")
        trained = environments.described(table)
    return trained, table


def _task_plan(trained: Task, layers: list[Section], overrides: Section) -> TaskPlan:
    written = {key: value for layer in layers for key, value in layer.items()}
    table = written | dict(overrides)
    for key, labelled in (("methods", methods_of), ("adaptations", adaptations_of)):
        if key in overrides and key in written:
            table[key] = _picked(overrides[key], written[key], labelled)
    variants = environments.variants_of(trained, table.get("variants"))
    distribution = Decoder(environments.common_actions(trained, variants)).distribution

    shared = [{k: layer[k] for k in TRAINING_KEYS if k in layer} for layer in (*layers, overrides)]
    adaptations = adaptations_of(table.get("adaptations"))
    controls = controls_of(adaptations)
    adaptations |= {label: MoreSteps() for label in controls.values()}
    methods, left_out, training_tasks, adapters = {}, {}, {}, {}
    for label, entry in methods_of(table.get("methods")).items():
        if refusal := entry.method.refusal(distribution):
            left_out[label] = refusal
            continue
        methods[label] = resolve_for(trained, *shared, {"method": entry.method, **entry.training})
        with inside(f"method {label!r}"):
            training_tasks[label] = with_ranges(trained, entry.ranges)
            if entry.ranges:
                environments.check_opens(training_tasks[label])
            adapters[label] = _adapters(entry, training_tasks[label], adaptations, controls)
    if not methods:
        reasons = "; ".join(f"{label} {refusal}" for label, refusal in left_out.items())
        raise InputError(f"no method applies: {reasons}")
    return TaskPlan(
        trained,
        variants,
        methods,
        left_out,
        training_tasks,
        adaptations,
        adapters,
        controls,
        resolve_for(trained, *shared, {"method": "single"}),
        protocol_of(trained, table),
        controllers_of(table.get("controllers"), next(iter(variants.values())), methods),
    )


def _adapters(
    entry: Entry, trained: Task, adaptations: Mapping[str, Adapter], controls: Mapping[str, str]
) -> dict[str, Adapter]:
    """Those of the study's `adaptations` that a method gets. It can always ask for `none`."""
    known = {NONE: Unadapted(), **adaptations}
    labels = [choose(each, known, "adaptation") for each in entry.adaptations or adaptations]
    for simulator, control in controls.items():
        if simulator in labels or control in labels:
            labels += [simulator, control]
    adapters = {}
    for label in dict.fromkeys(labels):
        with inside(f"adaptation {label!r}"):
            adapters[label] = adapter = known[label].for_task(trained)
            if isinstance(adapter, Simulating) and adapter.simulator:
                environments.check_can_be_fitted(adapter.simulator)
    return adapters


def _check_sendable(plan: TaskPlan) -> None:
    try:
        cloudpickle.dumps(plan)
    except (TypeError, pickle.PicklingError) as error:
        reason = message_of(error, [plan.task, *plan.variants.values()])
        raise InputError(
            f"a study sends your objects to other processes, but {reason}; create it inside the "
            "function that makes the environment, or define it in a module"
        ) from None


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
