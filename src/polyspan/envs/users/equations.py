"""A user's own `Equations`, checked before a compiler can complain in its own words."""

import copy
import inspect
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

from polyspan.envs.classic.equations import Equations
from polyspan.envs.family import Parameter, Variant
from polyspan.envs.ranges import Range
from polyspan.errors import InputError
from polyspan.policy.spaces import Space
from polyspan.settings import Bounds, Weight, checked

REQUIRED = ("observation_space", "action_space", "limit", "start_spread")
NUM_ENVS = 37  # an unlikely number of rows, so that a transposed result shows


def own_equations(source: Any) -> Equations | None:
    """A checked copy of the equations that `source` is or is the class of, if any."""
    if isinstance(source, type) and issubclass(source, Equations):
        if inspect.isabstract(source):
            raise InputError(f"{source.__name__} needs a method step")
        source = source()
    if not isinstance(source, Equations):
        return None
    # Compiled programs are kept by this object, and would not see a later change to it.
    equations = copy.deepcopy(source)
    try:
        _check_attributes(equations)
        _check_step(equations)
    except InputError as error:
        raise InputError(f"{equations.id}: {error}") from None
    return equations


def _check_attributes(equations: Equations) -> None:
    if missing := [name for name in REQUIRED if not hasattr(equations, name)]:
        raise InputError(f"it needs {', '.join(missing)}")
    try:
        hash(equations)
    except TypeError:
        raise InputError("a dataclass must be frozen, with tuples for lists and arrays") from None
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(equations, name), Space):
            raise InputError(f"{name} must be a polyspan.Space, such as Space.box(low, high)")
    if not equations.observation_space.continuous.all():
        raise InputError("observation_space must be a box; give a discrete value one-hot")
    checked("limit", equations.limit, Annotated[int, Bounds(1, 2**31 - 1)])
    checked("start_spread", equations.start_spread, tuple[Weight, ...])
    parameters = equations.parameters
    if not (
        isinstance(parameters, Mapping)
        and all(isinstance(p, Parameter) for p in parameters.values())
    ):
        raise InputError("the name parameters is polyspan's own; give your attribute another")
    if equations.state_size != len(equations.start_spread):
        raise InputError("state_size must be the length of start_spread")
    for name, variant in equations.variants.items():
        if not isinstance(variant, Variant):
            raise InputError(f"the variant {name!r} must be a polyspan.Variant")
        if unknown := variant.factors.keys() - set(equations.factors):
            raise InputError(f"the variant {name!r} changes {min(unknown)!r}, which is no factor")
        ranged = any(isinstance(each, Range | list | tuple) for each in variant.factors.values())
        if ranged or any(fault.ranges for fault in variant.faults):
            raise InputError(f"the variant {name!r} has a range, but a variant is one system")


@np.errstate(all="ignore")
def _check_step(equations: Equations) -> None:
    rows = equations.state_size
    state = equations.starts(np.full((rows, NUM_ENVS), 0.75))
    action = equations.action_space.nearest_zero.repeat(NUM_ENVS, axis=1)
    factors = dict.fromkeys(equations.factors, np.float64(1))
    after, reward, terminated = equations.step(np, state, action, factors)
    _check_shape("the next state", after, rows)
    _check_shape("the reward", reward)
    _check_shape("the terminated flag", terminated)
    observations = equations.observe(np, after)
    _check_shape("the observation", observations, equations.observation_space.width)
    if (recovered := equations.state_of(observations)) is not None:
        _check_shape("the result of state_of", recovered, rows)
    if terminated.dtype != bool:
        raise InputError(f"the terminated flag must be boolean, not {terminated.dtype}")


def _check_shape(what: str, value: Any, *rows: int) -> None:
    shape = getattr(value, "shape", None)
    if shape != (*rows, NUM_ENVS):
        found = f"a {type(value).__name__}" if shape is None else shape
        raise InputError(
            f"with {NUM_ENVS} envs, {what} must be an array of the shape {(*rows, NUM_ENVS)}, "
            f"not {found}"
        )
