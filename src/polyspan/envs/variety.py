"""The two ways to describe many systems: ranges of factors, and a function of a generator."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, TypeAlias

import numpy as np

from polyspan.errors import InputError
from polyspan.seeds import stream
from polyspan.settings import Bounds, checked

Factor: TypeAlias = float | tuple[float, float]


def checked_factor(name: str, value: Any, allowed: Bounds) -> Any:
    """A number, or a range as a pair of them."""
    hint = Annotated[float, allowed]
    if not isinstance(value, list | tuple):
        return checked(name, value, hint)
    ends = tuple(checked(f"each end of {name}", end, hint) for end in value)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"a range of {name} is a low end and a higher one, not {value!r:.80}")
    return ends


def product(one: Factor, other: Factor) -> Any:
    result = np.multiply(one, other)
    return tuple(result.tolist()) if result.ndim else float(result)


def written(factor: Factor) -> str:
    return " to ".join(f"{end:g}" for end in np.atleast_1d(factor))


def draw_factors(factors: Mapping[str, Factor], count: int, seed: int) -> list[dict[str, float]]:
    """A Latin hypercube: each of `count` equal slices of a range has one system."""
    columns = {}
    for name, factor in factors.items():
        rng, (low, high) = stream(seed, f"range of {name}"), np.broadcast_to(factor, 2)
        shares = (rng.permutation(count) + rng.random(count)) / count
        columns[name] = low * (high / low) ** shares if low else high * shares
    return [{name: float(each[i]) for name, each in columns.items()} for i in range(count)]


def drawing_function(source: Any, kwargs: Mapping[str, Any]) -> Callable[..., Any] | None:
    """The function that `source` is or names, if it needs an argument `rng`."""
    if isinstance(source, str) and ":" in source:
        from polyspan.envs.users.opening import named_object

        source = named_object(source)
    try:
        rng = inspect.signature(source).parameters.get("rng")
    except (TypeError, ValueError):
        return None
    return source if rng and rng.default is rng.empty and "rng" not in kwargs else None


def draw_makers(function: Callable[..., Any], count: int, seed: int) -> list[Callable[..., Any]]:
    """Each makes the same system at every call, in any process."""
    return [partial(_make, function, seed, index) for index in range(count)]


def _make(function: Callable[..., Any], seed: int, index: int, /, **kwargs: Any) -> Any:
    return function(rng=stream(seed, "system", index), **kwargs)
