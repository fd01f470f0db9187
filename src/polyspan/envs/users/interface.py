"""Checks that an environment keeps to Gymnasium's interface, with errors that name the cause."""

import dis
import inspect
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any

import gymnasium
import numpy as np

from polyspan.errors import InputError, PolyspanError

Factory = Callable[..., Any]
WRONG_STEP = "the environment's step must return (observation, reward, terminated, truncated, info)"
ONE_INSTANCE = "pass the environment object itself, or set algo.num_envs=1"


def made(factory: Factory) -> gymnasium.Env[Any, Any]:
    try:
        env = factory()
    except TypeError as error:
        # Arguments that do not fit a constructor fail in its caller, which is our code.
        if innermost(error).tb_frame.f_globals["__name__"].startswith("polyspan.envs"):
            raise InputError(f"the environment cannot be made: {error}") from None
        raise
    if not isinstance(env, gymnasium.Env):
        old = is_from_old_gym(env)
        port = "; port it from the old package gym, or wrap it with Shimmy" if old else ""
        raise InputError(
            f"the function must return a gymnasium.Env, not {type(env).__name__}{port}"
        )
    return env


def is_from_old_gym(env: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__)


def made_again(factory: Factory) -> gymnasium.Env[Any, Any]:
    """Make an environment when an earlier instance has opened without trouble."""
    try:
        return made(factory)
    except PolyspanError:
        raise
    except Exception as error:
        raise InputError(
            f"one instance of the environment opened, but another raised {type(error).__name__}: "
            f"{error}. If your simulator allows only one instance, {ONE_INSTANCE}"
        ) from error


def check_interface(env: gymnasium.Env[Any, Any]) -> None:
    for name in ("observation_space", "action_space"):
        if not hasattr(env, name):
            raise InputError(f"the environment has no {name}")
    wrapped = {"options": None} if env is not env.unwrapped else {}
    try:
        inspect.signature(env.unwrapped.reset).bind(seed=0, **wrapped)
    except TypeError:
        raise InputError("the environment needs reset(self, *, seed=None, options=None)") from None


def innermost(error: BaseException) -> TracebackType:
    """The place where `error` was raised."""
    place: Any = error.__traceback__
    while place.tb_next:
        place = place.tb_next
    return place


def failed_to_unpack_step(error: ValueError) -> bool:
    """Whether a wrapper raised `error` as it took apart the five results of a step."""
    place = innermost(error)
    code = place.tb_frame.f_code
    instruction = tuple(code.co_code[place.tb_lasti : place.tb_lasti + 2])
    in_wrapper = isinstance(place.tb_frame.f_locals.get("self"), gymnasium.Wrapper)
    return in_wrapper and instruction == (dis.opmap["UNPACK_SEQUENCE"], 5)


def number(value: Any, what: str) -> Any:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "fiub":
        raise InputError(f"the environment's {what} must be one number, not {value!r:.80}")
    return array.item()


def info_numbers(info: Any, keys: tuple[str, ...]) -> list[float]:
    """The numbers under `keys` in one step's `info`, with NaN for those that it lacks."""
    found = info if isinstance(info, Mapping) else {}
    return [np.nan if found.get(k) is None else number(found[k], f"info[{k!r}]") for k in keys]
