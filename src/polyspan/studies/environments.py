"""A study's training environments and their variants, from the forms that users write."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from polyspan.calibration.preparation import spaces_of
from polyspan.envs.ranges import Range, read_ranges
from polyspan.envs.tasks import Task, task
from polyspan.envs.users.factories import named_object
from polyspan.envs.vec_env import VecEnv, check_spaces
from polyspan.errors import InputError
from polyspan.policy.spaces import Space
from polyspan.redaction import HIDDEN
from polyspan.settings import checked, import_object, with_valid_keys
from polyspan.studies.failures import message_of
from polyspan.studies.naming import as_table, by_name, inside, listed

KEYS = ("name", "env", "variant", "factors", "faults", "kwargs", "model")


def described(table: Mapping[str, Any], base: Task | None = None) -> Task:
    """The environment that `table` names, or else `base` with the table's changes.

    Factors multiply the stock physics, so new ones replace those of `base`. So do faults.
    """
    if "env" in table:
        base = _source(table["env"])
    elif base is None:
        raise InputError("a task needs the setting 'env'")
    else:
        physics = "variant" in table or "factors" in table
        base = _without_ranges(base.without(physics=physics, faults="faults" in table))
    for key in ("factors", "kwargs"):
        if not isinstance(table.get(key, {}), Mapping):
            raise InputError(f"{key} must be a table, not {type(table[key]).__name__}")
    changed = task(
        base,
        variant=checked("variant", table.get("variant"), str | None),
        faults=listed(table["faults"], "faults") if table.get("faults") else (),
        kwargs=read_ranges(dict(table.get("kwargs", {}))),
        model=table.get("model"),
    )
    return changed.scaled(table.get("factors", {}))


def variants_of(trained: Task, given: Any) -> dict[str, Task]:
    """The test environments by name. A built-in task has its own by default."""
    if isinstance(given, str) and ":" in given:
        given = import_object(given)
    if given is None:
        if not (trained.family and trained.family.variants):
            raise InputError(
                "it has no variants to test on. List some under `variants`, in Python or in a "
                'study file: variants = [{name = "lag", faults = ["delayed-actuators"]}]. '
                "Each can have faults, kwargs, an env of its own or, if built in, factors"
            )
        given = list(trained.family.variants)
    if isinstance(given, Mapping):
        given = [{"name": name, **as_table(item, "env")} for name, item in given.items()]
    items = listed(given, "variants")
    return by_name(numbered([_variant(trained, item) for item in items]), "variant", "name")


def common_actions(trained: Task, variants: Mapping[str, Task]) -> Space:
    """Open every environment once, so that a wrong one is refused before any training."""
    training = check_opens(trained)
    for name, variant in variants.items():
        with inside(f"variant {name!r}"), _no_text_shown(variant), variant.open(1) as envs:
            check_spaces(envs, training, "its", "that of training", any_order=True)
    return training.action_space


def check_opens(trained: Task) -> VecEnv:
    """Return one of its environments, closed."""
    with _no_text_shown(trained), (trained.drawn(1) if trained.varies else trained).open(1) as envs:
        return envs


def check_can_be_fitted(simulator: Task) -> None:
    with _no_text_shown(simulator):
        spaces_of(simulator)


def numbered(named: list[tuple[object, Task]]) -> list[tuple[object, Task]]:
    """Name each task whose name is None after itself.

    Such a name hides text arguments, so tasks that differ only in those also get a number.
    """
    names = [str(each) if name is None else name for name, each in named]
    result = []
    for number, (shown, (name, each)) in enumerate(zip(names, named, strict=True), 1):
        ambiguous = name is None and HIDDEN in str(shown) and names.count(shown) > 1
        result.append((f"{shown} #{number}" if ambiguous else shown, each))
    return result


@contextmanager
def _no_text_shown(opened: Task) -> Iterator[None]:
    """A constructor's error may quote its arguments."""
    try:
        yield
    except Exception as error:
        if (message := message_of(error, [opened])) == str(error):
            raise
        raise InputError(f"{opened} cannot be opened: {type(error).__name__}: {message}") from None


def _without_ranges(trained: Task) -> Task:
    """A variant is one system. What has a range in training is left at its default."""
    return replace(
        trained,
        factors={k: v for k, v in trained.factors.items() if not isinstance(v, Range)},
        kwargs={k: v for k, v in trained.kwargs.items() if not isinstance(v, Range)},
        faults=tuple(fault for fault in trained.faults if not fault.ranges),
    )


def _variant(trained: Task, item: Any) -> tuple[object, Task]:
    if isinstance(item, str):
        variant = described({"variant": item}, trained)
        return variant.variant, variant
    table = with_valid_keys(as_table(item, "env"), KEYS, "variant setting")
    with inside(f"variant {table['name']!r}" if "name" in table else "a variant"):
        variant = described(table, trained)
    return table.get("name"), variant


def _source(env: Any) -> Task:
    result = task(named_object(env) if isinstance(env, str) else env)
    if result.is_object:
        raise InputError(
            "a study opens many instances in other processes, so it cannot use an environment "
            "that is already made; pass a function that makes one"
        )
    return result
