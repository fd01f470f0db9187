"""A study's methods and adaptations, from the forms that users write."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from polyspan.adaptation.strategies import DEFAULT_STRATEGY, STRATEGIES, Strategy
from polyspan.envs.ranges import Range
from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.policy.loading import is_object_name
from polyspan.policy.user_controller import name_of
from polyspan.settings import build, choose
from polyspan.studies.naming import as_table, by_name, inside, listed
from polyspan.studies.work.adapters import FINETUNE, NONE, Adapter, FineTuning, Searching, Unadapted
from polyspan.studies.work.baseline import Baseline
from polyspan.studies.work.ranges import ranges_in
from polyspan.studies.work.simulated import MORE_STEPS, SIMULATOR, MoreSteps, Simulating
from polyspan.training.methods import METHODS, Method

T = TypeVar("T")
SPECIALIST, RANDOM = "specialist", "random policy"  # the references
OWN_TRAINING: tuple[str, ...] = ("algo", "network")  # the budget is the same for all
ADAPTERS: dict[str, type[Adapter]] = {  # besides the searches
    NONE: Unadapted,
    FINETUNE: FineTuning,
    SIMULATOR: Simulating,
    MORE_STEPS: MoreSteps,
}


@dataclass(frozen=True)
class Entry:
    """A method, and the settings that hold for it alone."""

    method: Method
    training: Mapping[str, Any]
    ranges: Mapping[str, Range] = field(default_factory=dict)  # added to the training task
    adaptations: list[Any] | None = None  # the labels of those that it gets; by default, all


def methods_of(given: Any) -> dict[str, Entry]:
    methods = _labelled(list(METHODS.kinds) if given is None else given, "method", _entry)
    if taken := methods.keys() & {SPECIALIST, RANDOM}:
        raise InputError(f"the label {taken.pop()!r} belongs to a reference; choose another")
    return methods


def controllers_of(given: Any, task: Task, taken: Collection[str]) -> dict[str, Baseline]:
    """`given` is a list of controllers, or a table from labels to them. Each is tried on `task`."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        pairs = [(label, given[label]) for label in listed(list(given), "controllers")]
    else:
        pairs = [(_label_of(each), each) for each in listed(given, "controllers")]
    controllers = {}
    for label, each in by_name(pairs, "controller", "label").items():
        if label in (*taken, SPECIALIST, RANDOM):
            raise InputError(f"the label {label!r} belongs to another row; choose another")
        with inside(f"controller {label!r}"):
            controllers[label] = Baseline.of(each, task)
    return controllers


def _label_of(controller: Any) -> str:
    if is_object_name(controller):
        return controller.partition(":")[2]
    return (
        Path(controller).stem if isinstance(controller, str | os.PathLike) else name_of(controller)
    )


def adaptations_of(given: Any) -> dict[str, Adapter]:
    return _labelled(DEFAULT_STRATEGY if given is None else given, "adaptation", _adapter)


def controls_of(adaptations: Mapping[str, Adapter]) -> dict[str, str]:
    """The label of each simulator's control. Those that are listed go to the first simulators."""
    simulators = [label for label, each in adaptations.items() if isinstance(each, Simulating)]
    labels = [label for label, each in adaptations.items() if isinstance(each, MoreSteps)]
    if len(labels) > len(simulators):
        raise InputError(
            f"{MORE_STEPS} takes as many steps as the adaptation {SIMULATOR} took, so list that too"
        )
    for simulator in simulators[len(labels) :]:
        labels.append(MORE_STEPS if len(simulators) == 1 else f"{MORE_STEPS} for {simulator}")
        if labels[-1] in adaptations:
            raise InputError(f"the label {labels[-1]!r} belongs to a control; choose another")
    return dict(zip(simulators, labels, strict=True))


def _labelled(given: Any, what: str, make: Callable[[Any], tuple[str, T]]) -> dict[str, T]:
    """`given` is a list whose tables may hold a `label`, or a table from labels to items."""
    if isinstance(given, Mapping) and "name" not in given:
        pairs = [(label, given[label]) for label in listed(list(given), f"{what}s")]
    else:
        pairs = [(None, item) for item in listed(given, f"{what}s")]
    made = []
    for label, item in pairs:
        if isinstance(item, Mapping):
            item = {str(key).casefold(): value for key, value in item.items()}
            label = item.pop("label", label)
        with inside(f"{what}s"):
            name, value = make(item)
        made.append((name.rpartition(":")[2] if label is None else label, value))
    return by_name(made, what, "label")


def _entry(item: Any) -> tuple[str, Entry]:
    if isinstance(item, type) and issubclass(item, Method):
        item = build(item, {}, item.__name__)
    if not isinstance(item, type | Method) and (callable(item) or hasattr(item, "predict")):
        raise InputError(f"{name_of(item)} is no method; list a controller under `controllers`")
    table = METHODS.table(item)
    if isinstance(item, Method):
        return table["name"], Entry(item, {})
    training = {key: table.pop(key) for key in OWN_TRAINING if key in table}
    ranges = ranges_in(table.pop("ranges", {}), "ranges")
    labels = listed(table.pop("adaptations"), "adaptations") if "adaptations" in table else None
    method = METHODS.make(table)
    return table["name"], Entry(method, training, ranges, labels)


def _adapter(item: Any) -> tuple[str, Adapter]:
    if isinstance(item, type) and issubclass(item, Strategy):
        item = build(item, {}, item.__name__)
    if isinstance(item, Strategy):
        return STRATEGIES.name(item), Searching(item)
    table = as_table(item, "name")
    name = str(table.pop("name", ""))
    if ":" not in name:
        name = choose(name, (*STRATEGIES.kinds, *ADAPTERS), "adaptation")
    if name in ADAPTERS:
        return name, ADAPTERS[name].from_table(table)
    return name, Searching.from_table({"name": name, **table})
