"""From the ways in which users name an environment to a function that makes it."""

import dataclasses
import difflib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from polyspan.envs.users.interface import Factory, innermost, is_from_old_gym
from polyspan.envs.users.transfer import sendable_spec
from polyspan.errors import InputError, MissingExtraError
from polyspan.settings import choose, import_object


def named_object(name: str) -> Any:
    """What `module:Object` names. An id, with or without its `module:`, stays as it is."""
    module, _, inner = name.rpartition(":")
    if module.endswith(".py"):
        raise InputError(f"name the module without its .py: {module[:-3]}:{inner}")
    if module:
        import_object(module)
    is_id = inner in gymnasium.registry or not all(map(str.isidentifier, inner.split(".")))
    return import_object(name) if module and not is_id else name


def factory(source: Any, kwargs: Mapping[str, Any], built_in: Sequence[str] = ()) -> Factory:
    """A function that a worker can get. Its keyword arguments override `kwargs`.

    The `built_in` ids are only for the message about an unknown id.
    """
    if isinstance(source, str) and isinstance(source := named_object(source), str):
        return partial(_make, _spec(source, built_in), **kwargs)
    if callable(source):
        return partial(source, **kwargs)
    if is_from_old_gym(source):
        raise InputError(
            f"{type(source).__name__} is an environment of the old package gym; port it to "
            "gymnasium, or wrap it with Shimmy"
        )
    raise InputError(
        "an environment is an id, a Task, Equations, a function that makes a gymnasium.Env, a "
        f"gymnasium.Env or a gymnasium.vector.VectorEnv, not {type(source).__name__}"
    )


def _spec(name: str, built_in: Sequence[str]) -> EnvSpec:
    env_id = name.rpartition(":")[2]
    if env_id not in gymnasium.registry:  # an exact id wins over one in another letter case
        try:
            env_id = choose(env_id, (*gymnasium.registry, *built_in), "environment")
        except InputError:
            raise InputError(_unknown(env_id, built_in)) from None
    if env_id not in gymnasium.registry:
        raise InputError(f"{env_id} takes no constructor arguments")
    # We reset before we step, so the wrapper that enforces this would only cost time.
    return dataclasses.replace(sendable_spec(gymnasium.registry[env_id]), order_enforce=False)


def _unknown(env_id: str, built_in: Sequence[str]) -> str:
    if env_id.endswith(".py"):
        module = PurePath(env_id).stem
        return f"{env_id} is a file; name the class or function in it, as in {module}:Name"
    if env_id.endswith(".xml"):
        return (
            f"{env_id} is a model, which has no reward; name it in a subclass of polyspan.Robot, "
            "or give it to a built-in robot's task with --model"
        )
    known = {name.casefold(): name for name in (*gymnasium.registry, *built_in)}
    near = difflib.get_close_matches(env_id.casefold(), known, n=1, cutoff=0.7)
    hint = f" (did you mean {known[near[0]]!r}?)" if near else ""
    forms = (*built_in, "any id registered with Gymnasium", "module:Id-v0 or module:Object")
    return f"unknown environment {env_id!r}{hint}; valid: {', '.join(forms)}"


def _make(spec: EnvSpec, /, **kwargs: Any) -> Any:
    try:
        # Our own checks take the place of Gymnasium's, which refuse forms that we can read.
        return gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        raise MissingExtraError(f"{spec.id} cannot be made: {error}") from error
    except TypeError as error:
        # Gymnasium raises a constructor's error anew with all arguments, passwords included.
        original = error.__cause__ or error
    # Arguments that do not fit a constructor fail in its caller, which is Gymnasium's code.
    if innermost(original).tb_frame.f_globals["__name__"].partition(".")[0] == "gymnasium":
        raise InputError(f"{spec.id} cannot be made: {original}")
    raise original
