"""A task: any environment, together with what was changed about it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from polyspan.envs.assembly import open_task
from polyspan.envs.catalogue import FAMILIES as FAMILIES
from polyspan.envs.catalogue import built_in_id, own_family, shadows_built_in
from polyspan.envs.classic.equations import Equations
from polyspan.envs.description import Description
from polyspan.envs.family import Family
from polyspan.envs.faults import FAULTS, Fault
from polyspan.envs.mujoco.robot import Robot
from polyspan.envs.ranges import Range, leaves, read_ranges
from polyspan.envs.storing import has_hidden_text, stored_kwargs_and_faults, stored_value
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError
from polyspan.redaction import HIDDEN, scrubbed_name
from polyspan.settings import choose

if TYPE_CHECKING:
    import gymnasium

Environment: TypeAlias = Union[
    str,
    "Task",
    Family,
    Callable[..., Any],
    "gymnasium.Env[Any, Any]",
    "gymnasium.vector.VectorEnv[Any, Any, Any]",
]
Factor: TypeAlias = float | Range | tuple[float, float]


class Task(Description):
    """An environment with its changes. Make one with `task`, and pass it wherever `env` is."""

    def open(
        self,
        num_envs: int,
        *,
        steps: int | None = None,
        workers: int | None = None,
        randomise: bool = False,
    ) -> VecEnv:
        """Open a vector env, which the caller closes. An environment object has its own size.

        Given the `steps` ahead, a user's environment moves to worker processes if that pays.
        A task that `varies` needs one of its `systems` for each env, or `randomise`: then each
        env draws a new system at every reset.
        """
        return open_task(self, num_envs, steps, workers, randomise)

    def make(self) -> "gymnasium.Env[Any, Any]":
        """This task as a Gymnasium environment."""
        from polyspan.envs.as_gymnasium import make_env

        name = self.family.id if self.family else "Task"
        # `Equations` may count on actions inside their bounds. Other tasks see to that themselves.
        return make_env(partial(self.open, 1), name, isinstance(self.family, Equations))

    def to_json(self) -> dict[str, Any]:
        """A record for people and for `from_json`, with `HIDDEN` for each text argument.

        Only a task that was named by an id has more than its name.
        """
        if not isinstance(self.source, str):
            return {"name": str(self)}
        record = {
            "name": str(self),
            "id": self.source,
            "variant": self.variant,
            "factors": {name: _stored_factor(value) for name, value in self.factors.items()},
            **stored_kwargs_and_faults(self),
        }
        record |= {"model": HIDDEN} if self.model else {}
        return record | {"registered": True} if self.registered else record

    @classmethod
    def from_json(
        cls,
        record: Mapping[str, Any],
        *,
        kwargs: Mapping[str, Any] | None = None,
        model: str | Path | None = None,
    ) -> "Task":
        """Rebuild a stored task, unless that would import code that the record names.

        `kwargs` and `model` replace the record's. What the record hides must be given again.
        """
        name = scrubbed_name(str(record.get("name", "an unknown environment")))
        names = [record.get("id"), *(fault["name"] for fault in record.get("faults", ()))]
        registered = bool(record.get("registered"))
        needs_code = not all(isinstance(each, str) and ":" not in each for each in names)
        if needs_code or (registered and not shadows_built_in(record["id"])):
            raise InputError(
                f"the policy was trained on {name}, which needs your own code; name the environment"
            )
        kept = {k: read_ranges(v) for k, v in record["kwargs"].items() if k not in (kwargs or {})}
        missing = [f"--kwargs {key}=..." for key in kept if has_hidden_text(kept[key])]
        missing += ["--model FILE"] if record.get("model") and not model else []
        if missing:
            raise InputError(
                f"the policy was trained on {name}, and its file holds no text arguments; give "
                f"them again: {' '.join(missing)}"
            )
        return task(
            cls(record["id"], registered=registered),
            variant=record["variant"],
            faults=record["faults"],
            kwargs={**record["kwargs"], **kept, **(kwargs or {})},
            model=model,
        ).scaled(record["factors"])


def _stored_factor(value: float | Range) -> Any:
    if isinstance(value, Range) and not value.whole:
        return [value.low, value.high]
    return stored_value(value)


def _holds_range(value: Any) -> bool:
    return any(isinstance(leaf, Range) for _, leaf in leaves({"": value}))


def task(
    env: Environment,
    /,
    *,
    variant: str | None = None,
    faults: Iterable[Fault | Mapping[str, Any] | str] = (),
    kwargs: Mapping[str, Any] | None = None,
    model: str | Path | None = None,
    **factors: Factor,
) -> Task:
    """Describe a changed environment. A `Range` in place of a number says that it is unknown.

    Args:
        env: An id, a `Task`, `Equations`, a `Robot`, a function that makes a Gymnasium
            environment, or an environment. A function that needs an argument `rng`, a NumPy
            generator, draws systems to train on.
        variant: A named variant of a built-in task, of `Equations` or of a `Robot`.
        faults: Sensor and actuator faults, which suit any environment.
        kwargs: Arguments for the environment's constructor. With them, Gymnasium makes the
            environment even if its id is built in.
        model: A MuJoCo file to use in place of a built-in robot's, or of a `Robot`'s.
        **factors: Multipliers on the physics, such as `gravity=0.5`. A pair, such as
            `mass=(0.5, 2)`, is a range.
    """
    base = env if isinstance(env, Task) else _unchanged(env)
    listed = [faults] if isinstance(faults, Fault | Mapping | str) else faults
    added = tuple(map(FAULTS.make, listed))
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise InputError(f"kwargs must be a table of arguments, not a {type(kwargs).__name__}")
    if not (variant or added or kwargs or model or factors):
        return base
    result = replace(base, variant=None, factors={}, faults=base.faults + added, systems=())
    if kwargs:
        if isinstance(base.source, Family) or base.model:
            raise InputError(f"{result} takes no kwargs; change it through its factors")
        result = replace(result, kwargs={**base.kwargs, **kwargs}, built=None)
    if model:
        result = _with_model(result, model)
    if variant := variant or base.variant:
        if (family := result.family) is None:
            raise result.no_physics()
        result = replace(result, variant=choose(variant, family.variants, f"{family.id} variant"))
    return result.scaled(base.factors).scaled(factors)


def _unchanged(env: Any) -> Task:
    if isinstance(env, str) and shadows_built_in(env):
        return Task(env, registered=True)
    if isinstance(env, str) and (found := built_in_id(env)):
        # The user may have registered the exact spelling, and then means that.
        return Task(found, registered=shadows_built_in(found))
    if isinstance(env, partial):  # its ranges become the task's
        ranged = {k: v for k, v in env.keywords.items() if _holds_range(v)}
        if ranged:
            others = {k: v for k, v in env.keywords.items() if k not in ranged}
            return Task(partial(env.func, *env.args, **others), kwargs=ranged)
    return Task(own_family(env) or env)


def _with_model(base: Task, model: str | Path) -> Task:
    robot = replace(base, model=None).family
    if not isinstance(robot, Robot):
        robots = ", ".join(id_ for id_, family in FAMILIES.items() if isinstance(family, Robot))
        raise InputError(
            f"{base} takes no model; only a polyspan.Robot does, or {robots} with no kwargs. "
            "A Gymnasium MujocoEnv may take one among its kwargs, as xml_file"
        )
    robot = robot.with_model(model)
    return replace(base, model=str(robot.model), built=robot)
