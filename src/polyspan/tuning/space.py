"""The search space: which settings a search varies, and over which values."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from polyspan.envs.ranges import Range, read_ranges
from polyspan.errors import InputError
from polyspan.policy.spaces import Space
from polyspan.settings import choose, fields_of
from polyspan.studies.naming import inside, listed
from polyspan.training.config import Settings, setting_key

Values = dict[str, Any]  # by dotted names, such as `algo.gamma`
SearchSpace = dict[str, Range | tuple[Any, ...]]  # a range, or the values to choose from

TABLES = ("algo", "method", "network")
# An algorithm is searched over those of these settings that it has. The first two tables stand
# for values on both sides of the default, which already suits the algorithm and the environment.
WITHIN_A_FACTOR = {"algo.learning_rate": 6, "algo.tau": 4, "algo.target_kl": 4}
MULTIPLES = {
    "algo.rollout_steps": (0.25, 0.5, 1, 2),
    "algo.epochs": (0.5, 1, 2),
    "algo.batch_size": (0.5, 1, 2),
}
CHOICES = {
    "algo.gamma": (0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999),
    "algo.gae_lambda": (0.8, 0.9, 0.95, 0.98),
    "algo.entropy_bonus": (0.0, 0.003, 0.01, 0.03),
    "algo.n_steps": (1, 3, 5),
    "algo.target_entropy": (-2.0, -1.0, -0.5, 0.0),
    "network.log_std": (-1.5, -1.0, -0.5, 0.0),
}
ON_POLICY = ("algo.rollout_steps", "network.log_std")  # with a replay buffer they matter little


def default_space(defaults: Settings, actions: Space, fixed: Collection[str]) -> SearchSpace:
    """It holds the `defaults`, and leaves out the settings that the user has `fixed`."""
    space: SearchSpace = {}
    left_out = {*fixed, *(ON_POLICY if defaults.algo.off_policy else ())}
    if not actions.continuous.any():
        left_out.add("network.log_std")
    for key, value in values_of(defaults).items():
        if key in left_out or not _is_number(value):
            continue
        if key in WITHIN_A_FACTOR:  # each of these is at most 1
            factor = WITHIN_A_FACTOR[key]
            space[key] = Range(rounded(value / factor), rounded(min(value * factor, 1)))
        elif key in MULTIPLES:
            space[key] = tuple(sorted({max(1, round(value * each)) for each in MULTIPLES[key]}))
        elif key in CHOICES:
            space[key] = tuple(sorted({*CHOICES[key], value}))
    if not space:
        raise InputError("every setting of the default search is fixed; name others in `search`")
    return space


def users_space(search: Any, defaults: Settings, fixed: Collection[str]) -> SearchSpace:
    """Check each name, each choice and the ends of each range now, before any trial runs."""
    if not (isinstance(search, Mapping) and search):
        raise InputError(
            'search must be a table such as {"algo.gamma": [0.9, 0.99], '
            f'"algo.learning_rate": Range(1e-4, 1e-2)}}, not {search!r:.80}'
        )
    space: SearchSpace = {}
    for name, given in _dotted(read_ranges(dict(search))):
        key = _spelled(name, defaults)
        if key in space:
            raise InputError(f"{key} is searched twice")
        if key in fixed:
            raise InputError(f"{key} is both fixed and searched; choose one")
        with inside(f"the search over {key}"):
            space[key] = _checked(key, given, defaults)
    return space


def fixed_keys(given: Mapping[str, Any]) -> set[str]:
    """The names in the user's tables. An object such as `PPO()` names none, and so fixes none."""
    tables = {key: value for key, value in given.items() if isinstance(value, Mapping)}
    names = {name.casefold().replace("-", "_") for name, _ in _dotted(tables)}
    return names | {key for key, value in given.items() if value is not None}


def values_of(settings: Settings) -> Values:
    """All that can be searched."""
    parts = {table: fields_of(getattr(settings, table)) for table in TABLES}
    values = {f"{table}.{k}": value for table, part in parts.items() for k, value in part.items()}
    return values | {"normalise_observations": settings.normalise_observations}


def with_values(settings: Settings, values: Values) -> Settings:
    changes = {key: value for key, value in values.items() if "." not in key}
    for table in TABLES:
        own = {k.partition(".")[2]: v for k, v in values.items() if k.startswith(f"{table}.")}
        changes[table] = dataclasses.replace(getattr(settings, table), **own)
    return dataclasses.replace(settings, **changes)


def is_ordered(choices: tuple[Any, ...]) -> bool:
    return all(map(_is_number, choices))


def rounded(value: float) -> float:
    """To three digits, which is all that a search can tell apart."""
    return float(f"{value:.3g}")


def _dotted(table: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _spelled(name: str, defaults: Settings) -> str:
    head, dot, rest = name.partition(".")
    return choose(setting_key(head) + dot + rest, values_of(defaults), "setting to search")


def _checked(key: str, given: Any, defaults: Settings) -> Range | tuple[Any, ...]:
    def as_set(value: Any) -> Any:
        return values_of(with_values(defaults, {key: value}))[key]

    if isinstance(given, Range):
        low, high = as_set(given.low), as_set(given.high)
        return Range(low, high, whole=given.whole or isinstance(low, int))
    if isinstance(given, tuple) and len(given) == 2 and is_ordered(given):
        low, high = given  # elsewhere in polyspan, such a pair may be a range
        raise InputError(f"write Range({low}, {high}) for a range, or a list for two choices")
    choices = tuple(dict.fromkeys(_plain(as_set(each)) for each in listed(given, "the choices")))
    if len(choices) < 2:
        raise InputError("give a range, or a list of two or more values to choose from")
    return tuple(sorted(choices)) if is_ordered(choices) else choices


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if not isinstance(value, str | int | float):
        raise InputError(
            "a settings file holds only numbers, flags, text and lists of them, "
            f"not {type(value).__name__}"
        )
    return value


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
