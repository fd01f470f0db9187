"""A task: any environment, together with what was changed about it."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from polyspan.envs import classic, maze, mujoco, variety
from polyspan.envs.classic.equations import Equations
from polyspan.envs.family import Family, Variant
from polyspan.envs.faults import FAULTS, Fault
from polyspan.envs.faulty import FaultyVecEnv
from polyspan.envs.users.equations import own_equations
from polyspan.envs.variety import Factor
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError
from polyspan.settings import Bounds, choose, with_valid_keys

if TYPE_CHECKING:
    import gymnasium

FAMILIES: dict[str, Family] = {
    family.id: family for family in (*classic.FAMILIES, *mujoco.FAMILIES, maze.Maze())
}
MAX_FACTOR = 1_000_000

Environment: TypeAlias = Union[
    str,
    "Task",
    Equations,
    Callable[..., Any],
    "gymnasium.Env[Any, Any]",
    "gymnasium.vector.VectorEnv[Any, Any, Any]",
]


@dataclass(frozen=True)
class Task:
    """Make one with `polyspan.task`."""

    source: Any  # an id, equations, a function that makes an environment, or an environment
    variant: str | None = None
    factors: Mapping[str, Factor] = field(default_factory=dict)  # on top of the variant's
    faults: tuple[Fault, ...] = ()  # after the variant's
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    systems: tuple["Task", ...] = ()  # one for each lane, once they are `drawn`

    @property
    def family(self) -> Family | None:
        """The built-in task or the user's equations, unless this one is Gymnasium's to make."""
        if isinstance(self.source, Equations):
            return self.source
        return (
            FAMILIES.get(self.source) if isinstance(self.source, str) and not self.kwargs else None
        )

    @property
    def physics(self) -> dict[str, Any]:
        """Every factor of the family, times the variant's; an array if lanes have systems."""
        names, own = self.family.factors if self.family else (), self._variant.factors
        if lanes := [system.physics for system in self.systems]:
            return {name: np.array([lane[name] for lane in lanes]) for name in names}
        return {n: variety.product(own.get(n, 1.0), self.factors.get(n, 1.0)) for n in names}

    @property
    def varies(self) -> bool:
        """Whether this is many systems: it has a range, or is made by a function of `rng`."""
        ranged = any(isinstance(factor, tuple) for factor in self.factors.values())
        return ranged or variety.drawing_function(self.source, self.kwargs) is not None

    @property
    def all_faults(self) -> tuple[Fault, ...]:
        return self._variant.faults + self.faults

    def scaled(self, factors: Mapping[str, Factor]) -> "Task":
        """This task with more factors multiplied in."""
        if not factors:
            return self
        family, combined = self._built_in(), dict(self.factors)
        for name, value in with_valid_keys(factors, family.factors, f"{family.id} factor").items():
            allowed = Bounds(0, MAX_FACTOR, open_low=name not in family.may_be_zero)
            factor = variety.checked_factor(name, value, allowed)
            combined[name] = variety.product(combined.get(name, 1), factor)
        return replace(self, factors=combined, systems=())

    def drawn(self, count: int, seed: int = 0) -> "Task":
        """This task with `count` of its `systems`, each of which is an ordinary task."""
        changes: list[dict[str, Any]]
        if function := variety.drawing_function(self.source, self.kwargs):
            changes = [{"source": each} for each in variety.draw_makers(function, count, seed)]
        else:
            changes = [{"factors": f} for f in variety.draw_factors(self.factors, count, seed)]
        return replace(self, systems=tuple(replace(self, systems=(), **c) for c in changes))

    def without(self, *, physics: bool, faults: bool) -> "Task":
        """Drop what a test is about to replace: its factors multiply the stock physics."""
        task = replace(self, variant=None, factors={}) if physics else self
        return replace(task, faults=()) if faults else task

    def open(self, lanes: int, *, steps: int | None = None, workers: int | None = None) -> VecEnv:
        """Open a batch, which the caller closes. An environment object brings its own lanes.

        Given the `steps` ahead, a user's environment moves to worker processes if that pays.
        """
        if self.varies and len(self.systems) != lanes:
            fix = "give each factor one value" if self.family else "give one of its environments"
            raise InputError(f"{self} is many systems, which suits only training; {fix}")
        if self.family:
            batch = self.family.open(self.physics, self.variant, lanes)
        else:
            from polyspan.envs.users.opening import open_envs

            sources = [system.source for system in self.systems] or [self.source]
            batch = open_envs(sources, self.kwargs, lanes, steps, workers)
        try:
            for index, fault in enumerate(self.all_faults):
                batch = FaultyVecEnv(batch, fault, index)
        except BaseException:
            batch.close()
            raise
        return batch

    def make(self) -> "gymnasium.Env[Any, Any]":
        """This task as a Gymnasium environment."""
        from polyspan.envs.as_gymnasium import make_env

        return make_env(self)

    def to_json(self) -> dict[str, Any]:
        """A record for people and for `from_json`. It has an `id` only if that is enough."""
        name = {"name": str(self)}
        changes: dict[str, Any] = {
            "variant": self.variant,
            "factors": dict(self.factors),
            "kwargs": dict(self.kwargs),
        }
        changes |= {"faults": [FAULTS.table(fault) for fault in self.faults]}
        try:
            stored = json.loads(json.dumps(changes, allow_nan=False))
        except (TypeError, ValueError):
            return name
        return name | {"id": self.source} | stored if isinstance(self.source, str) else name

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Task":
        """Rebuild a stored task, unless that would import code that the record names."""
        names = [record.get("id"), *(fault["name"] for fault in record.get("faults", ()))]
        if not all(isinstance(name, str) and ":" not in name for name in names):
            raise InputError(
                f"the policy was trained on {record.get('name', 'an unknown environment')}, "
                "which needs your own code; name the environment"
            )
        changes = {key: record[key] for key in ("variant", "faults", "kwargs")}
        return task(record["id"], **changes).scaled(record["factors"])

    def __str__(self) -> str:
        source = self.family.id if self.family else self.source
        if not isinstance(source, str):
            inner = getattr(source, "unwrapped", source)
            source = getattr(inner, "__name__", type(inner).__name__)
        changes = [self.variant] if self.variant else []
        changes += [f"{name} ×{variety.written(value)}" for name, value in self.factors.items()]
        changes += [f"{name}={value!r:.40}" for name, value in self.kwargs.items()]
        changes += [_label(fault) for fault in self.faults]
        return f"{source} ({', '.join(changes)})" if changes else source

    def _built_in(self) -> Family:
        if self.kwargs and isinstance(self.source, str) and self.source in FAMILIES:
            raise InputError(
                "constructor arguments (kwargs) cannot be combined with a variant or factors"
            )
        if self.family is None:
            raise InputError(
                f"{self} is not a built-in task, so it has no variants or factors; change it "
                "through its constructor's arguments (kwargs) or with faults. "
                f"Built in: {', '.join(FAMILIES)}"
            )
        return self.family

    @property
    def _variant(self) -> Variant:
        return self.family.variants[self.variant] if self.family and self.variant else Variant()


def _label(fault: Fault) -> str:
    table = FAULTS.table(fault)
    return " ".join(
        [table.pop("name"), *(f"{k}={v!r:.40}" for k, v in table.items() if v is not None)]
    )


def task(
    env: Environment,
    /,
    *,
    variant: str | None = None,
    faults: Iterable[Fault | Mapping[str, Any] | str] = (),
    kwargs: Mapping[str, Any] | None = None,
    **factors: Factor,
) -> Task:
    """Describe a changed environment.

    Args:
        env: An id, a `Task`, `Equations`, a function that makes a Gymnasium environment, or an
            environment. A function that needs an argument `rng`, a NumPy generator, draws systems
            to train on.
        variant: A named variant of a built-in task or of `Equations`.
        faults: Sensor and actuator faults, which suit any environment.
        kwargs: Arguments for the environment's constructor. With them, Gymnasium makes the
            environment even if its id is built in.
        **factors: Multipliers on such a task's physics, such as `gravity=0.5`, or ranges to
            train on, such as `mass=(0.5, 2)`.
    """
    base = env if isinstance(env, Task) else Task(own_equations(env) or env)
    kwargs = {**base.kwargs, **(kwargs or {})}
    source = base.source
    if kwargs and isinstance(source, Equations):
        raise InputError(f"{source.id} takes no kwargs; change it through its factors")
    if isinstance(source, str):
        source = {name.casefold(): name for name in FAMILIES}.get(source.casefold(), source)
    listed = [faults] if isinstance(faults, Fault | Mapping | str) else faults
    result = Task(source, faults=(*base.faults, *map(FAULTS.make, listed)), kwargs=kwargs)
    if variant := variant or base.variant:
        family = result._built_in()
        result = replace(result, variant=choose(variant, family.variants, f"{family.id} variant"))
    result = result.scaled(base.factors).scaled(factors)
    # Systems that were drawn before a change would lack it.
    return base if base.systems and result == replace(base, systems=()) else result
