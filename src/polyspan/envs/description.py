"""What a task consists of, and the numbers in it that can be set or given a range."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from polyspan.arrays import Array
from polyspan.envs import naming
from polyspan.envs.catalogue import FAMILIES, gymnasium_family, resolved
from polyspan.envs.family import Family, Parameter, Variant
from polyspan.envs.faults import Fault
from polyspan.envs.randomisation import WithRng, latin_hypercube, needs_rng
from polyspan.envs.ranges import Range, leaves, middles, with_leaves
from polyspan.envs.task_settings import FAULT_OF, Setting, checked_factors, equal, named_settings
from polyspan.errors import InputError
from polyspan.redaction import HIDDEN
from polyspan.settings import choose


@dataclass(frozen=True, repr=False, eq=False)
class Description:
    """The fields of a `Task`, and all that follows from them with no environment open."""

    source: Any  # an id, a family, a function that makes an environment, or an environment
    variant: str | None = None
    factors: Mapping[str, float | Range] = field(default_factory=dict)  # on top of the variant's
    faults: tuple[Fault, ...] = ()  # after the variant's
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    systems: tuple[Self, ...] = ()  # one for each env, once they are `drawn`
    model: str | None = None  # the MuJoCo file that replaces a robot's own
    registered: bool = False  # the id spells a built-in task, but the user has registered it
    # The family that was built for `model`, or for a Gymnasium `MujocoEnv`. That takes time.
    built: Family | None = None

    @property
    def family(self) -> Family | None:
        """The family whose simulator is ours, unless the environment is Gymnasium's to make."""
        if self.model:
            return self.built
        if isinstance(self.source, Family):
            return self.source
        built_in = isinstance(self.source, str) and not (self.kwargs or self.registered)
        return FAMILIES.get(self.source) if built_in else None

    @cached_property
    def physics_family(self) -> Family | None:
        """The `family`, or else that of a Gymnasium `MujocoEnv`. It may make one instance."""
        if self.family or self.built or self.is_object:
            return self.family or self.built
        ranges = {name: each for name, each in leaves(self.kwargs) if isinstance(each, Range)}
        kwargs = with_leaves(self.kwargs, middles(ranges))
        source = WithRng(resolved(self.source), 0, 0) if self.draws_from_rng else self.source
        return gymnasium_family(source, kwargs, naming.source_name(self.source))

    @property
    def physics(self) -> dict[str, Any]:
        """The family's factors and any parameter that is set, with the variant's changes included.

        Each is a number or a range, or an array over the `systems`.
        """
        if not (each := [system.physics for system in self.systems]):
            return self.physics_at({})
        names = {name: None for physics in each for name in physics}
        return {
            name: np.array([p[name] if name in p else self._parameters[name].stock for p in each])
            for name in names
        }

    @property
    def all_faults(self) -> tuple[Fault, ...]:
        return self._variant.faults + self.faults

    @cached_property
    def settings(self) -> dict[str, Setting]:
        """Every number and range that the task holds, by the name that `at` takes."""
        return named_settings(self.kwargs, self._own_factors, self.faults)

    @property
    def ranges(self) -> dict[str, Range]:
        """Everything that is unknown about the system, by name."""
        return {n: each.value for n, each in self.settings.items() if isinstance(each.value, Range)}

    @property
    def sampled(self) -> bool:
        """Whether policies sample their actions in this task, unless the caller says otherwise."""
        return bool(self.family and self.family.sampled)

    @property
    def is_object(self) -> bool:
        """Whether the source is an environment that is already made, perhaps a real machine."""
        gymnasium = sys.modules.get("gymnasium")
        made = (gymnasium.Env, gymnasium.vector.VectorEnv) if gymnasium else ()
        return isinstance(self.source, made)

    @property
    def draws_from_rng(self) -> bool:
        """Whether the source is a function of `rng`."""
        return not self.family and needs_rng(resolved(self.source), self.kwargs)

    @property
    def varies(self) -> bool:
        """Whether this is many systems: it has a range, or is made by a function of `rng`."""
        return bool(self.ranges) or self.draws_from_rng

    def at(self, values: Mapping[str, Any]) -> Self:
        """This task with each of these `settings` set to a number or a range.

        Any parameter of the family can be named too. So can `delay`, `gain`, `bias`, `noise` and
        `dropout`, which add that fault if the task has none.
        """
        factors, arguments, faults = {}, {}, list(self.faults)
        for name, value in values.items():
            if setting := self.settings.get(name):
                value = setting.converted(value)
            if setting is None and name in FAULT_OF:
                faults.append(FAULT_OF[name](value))
            elif setting is None or setting.kind == "factor":
                factors[setting.key if setting else name] = value
            elif setting.kind == "kwarg":
                arguments[setting.key] = value
            else:
                faults[setting.fault] = replace(faults[setting.fault], **{setting.key: value})
        if factors and self.physics_family is None:
            choose(next(iter(factors)), {*self.settings, *FAULT_OF}, f"setting of {self}")
        return replace(
            self._with_factors(self._checked_factors(factors)),
            kwargs=with_leaves(self.kwargs, arguments),
            faults=tuple(faults),
            systems=(),
        )

    def nominal(self) -> Self:
        """This task with each range at the value that changes least, or else at its middle."""
        values = {}
        for name, each in self.ranges.items():
            kind, key, _, index = self.settings[name]
            usual = self.faults[index].harmless.get(key) if kind == "fault" else None
            usual = self._parameters[key].stock if kind == "factor" else usual
            values[name] = each.middle if usual is None else min(max(usual, each.low), each.high)
        return self.at(values)

    def physics_at(self, values: Mapping[str, Array]) -> dict[str, Any]:
        """`physics` with `values` for these ranges. They are unchecked, and may be JAX arrays."""
        physics = self._own_factors | self._among(values, "factor")
        for name, value in self._variant.factors.items():
            parameter = self._parameters[name]
            physics[name] = parameter.combined(physics.get(name, parameter.stock), value)
        return physics

    def faults_at(self, values: Mapping[str, Array]) -> tuple[Fault, ...]:
        """`all_faults` with `values` for these ranges, as in `physics_at`."""
        settings = [self._among(values, "fault", index) for index in range(len(self.faults))]
        faults = (f.at(each) if each else f for f, each in zip(self.faults, settings, strict=True))
        return (*self._variant.faults, *faults)

    def scaled(self, factors: Mapping[str, Any]) -> Self:
        """This task with more changes to its physics: multipliers multiply, and offsets add up."""
        combined = {}
        for name, value in self._checked_factors(factors).items():
            parameter = self._parameters[name]
            combined[name] = parameter.combined(self.factors.get(name, parameter.stock), value)
        return self._with_factors(combined)

    def drawn(self, count: int, seed: int = 0) -> Self:
        """This task with `count` of its `systems`, each of which is an ordinary task."""
        systems = [self.at(values) for values in latin_hypercube(self.ranges, count, seed)]
        if self.draws_from_rng:
            function = resolved(self.source)
            systems = [replace(s, source=WithRng(function, seed, i)) for i, s in enumerate(systems)]
        return replace(self, systems=tuple(systems))

    def without(self, *, physics: bool, faults: bool) -> Self:
        """Drop what a test is about to replace: its factors multiply the stock physics."""
        task = replace(self, variant=None, factors={}) if physics else self
        return replace(task, faults=()) if faults else task

    def __eq__(self, other: object) -> bool:
        names = (each.name for each in fields(self) if each.name != "built")
        return isinstance(other, Description) and all(
            equal(getattr(self, name), getattr(other, name)) for name in names
        )

    def __str__(self) -> str:
        changes = [f"model={HIDDEN}"] if self.model else []
        changes += [self.variant] if self.variant else []
        changes += [naming.factor_label(n, v, self._parameters[n]) for n, v in self.factors.items()]
        changes += [naming.argument_label(name, value) for name, value in self.kwargs.items()]
        changes += [naming.fault_label(fault) for fault in self.faults]
        name = naming.source_name(self.source)
        return f"{name} ({', '.join(changes)})" if changes else name

    def __repr__(self) -> str:
        return f"<Task {self}>"

    @property
    def _variant(self) -> Variant:
        return self.family.variants[self.variant] if self.family and self.variant else Variant()

    @property
    def _own_factors(self) -> dict[str, Any]:
        """`factors`, with 1 for each other factor of the family."""
        family = self.family or self.built
        return {**dict.fromkeys(family.factors if family else (), 1.0), **self.factors}

    @cached_property
    def _parameters(self) -> Mapping[str, Parameter]:
        if self.physics_family is None:
            raise self.no_physics()
        return self.physics_family.parameters

    def no_physics(self) -> InputError:
        """The error for a variant or a factor that is asked of a task with no family."""
        if isinstance(self.source, str) and self.source in FAMILIES and not self.registered:
            return InputError(
                "constructor arguments (kwargs) cannot be combined with a variant or factors"
            )
        return InputError(
            f"{self} has no variants or factors. Change it with faults, or through its "
            "constructor's arguments: --kwargs NAME=VALUE in a command, kwargs={...} in Python. "
            "Factors belong to Equations, a Robot, a MujocoEnv (only if polyspan makes it), and "
            f"the built-in tasks: {', '.join(FAMILIES)}"
        )

    def _with_factors(self, factors: Mapping[str, float | Range]) -> Self:
        if not factors:
            return self
        built = self.built if self.family else self.physics_family
        return replace(self, factors={**self.factors, **factors}, built=built, systems=())

    def _checked_factors(self, given: Mapping[str, Any]) -> dict[str, float | Range]:
        name = naming.source_name(self.source)
        return checked_factors(given, self._parameters, name) if given else {}

    def _among(self, values: Mapping[str, Any], kind: str, fault: int = -1) -> dict[str, Any]:
        """Those of `values` that are of one kind, by their `Setting.key`."""
        found = ((self.settings[name], value) for name, value in values.items())
        return {s.key: value for s, value in found if (s.kind, s.fault) == (kind, fault)}
