"""The layers of a Gymnasium environment: the environment itself, and the wrappers around it."""

import copy
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from polyspan.envs.vec_env import Statistics
from polyspan.envs.wrapper_names import subclasses

UNLISTED = ("OrderEnforcing", "PassiveEnvChecker", "Redrawn")  # wrappers that no user chose
WRAPPER = gymnasium.Wrapper | VectorWrapper


def layers_of(env: Any, index: int = 0) -> list[Any]:
    """An environment and its wrappers, innermost first. In a `SyncVectorEnv`, those at `index`."""
    if isinstance(env, SyncVectorEnv):
        return layers_of(env.envs[index])
    if not isinstance(env, WRAPPER):
        return [env]
    return layers_of(env.env, index) + [env] * (type(env).__name__ not in UNLISTED)


def wrappers_of(env: Any) -> tuple[str, ...]:
    """Their names, innermost first, after those whose work the environment says it includes."""
    core, *wrappers = layers_of(env)
    included = (getattr(env, "metadata", None) or {}).get("includes", ())
    return (*included, *remote_wrappers(core), *(type(each).__name__ for each in wrappers))


def remote_wrappers(core: Any) -> list[str]:
    """The names of the wrappers in the processes of an `AsyncVectorEnv`."""
    if not isinstance(core, AsyncVectorEnv):
        return []
    # An environment prints as <Outer<Inner<Core<id>>>>, or ends in <Core instance>.
    names = re.findall(r"<(\w+)(?=<)", core.call("__str__")[0])
    environments = {k.__name__ for k in subclasses(gymnasium.Env) if not issubclass(k, WRAPPER)}
    return [name for name in reversed(names) if name not in {*UNLISTED, *environments}]


def time_limit(env: Any) -> int | None:
    # `env.spec` would copy the environment's arguments, and is missing without `gymnasium.make`.
    limits = (w for w in layers_of(env) if isinstance(w, gymnasium.wrappers.TimeLimit))
    return min((wrapper._max_episode_steps for wrapper in limits), default=None)


def replace_attribute(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    """Set an attribute of a user's object, until `undo` is closed."""
    if name in vars(owner) or isinstance(getattr(type(owner), name, None), property):
        undo.callback(setattr, owner, name, getattr(owner, name))
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, value)


def intercept(owner: Any, name: str, around: Callable[..., Any], undo: ExitStack) -> None:
    """Until `undo` is closed, a call of a method becomes `around(method, *arguments)`."""
    replace_attribute(owner, name, partial(around, getattr(owner, name)), undo)


class RemoteNormaliser:
    """Stands for the `NormalizeObservation` in each process of an `AsyncVectorEnv`."""

    def __init__(self, env: AsyncVectorEnv) -> None:
        self.env = env

    obs_rms = property(
        lambda self: self.env.get_attr("obs_rms")[0],
        lambda self, value: self.env.set_attr("obs_rms", value),
    )
    update_running_mean = property(
        lambda self: self.env.get_attr("update_running_mean")[0],
        lambda self, value: self.env.set_attr("update_running_mean", value),
    )


def normalisers_of(layers: Sequence[Any]) -> list[Any]:
    """The wrappers that standardise observations by running statistics, as Gymnasium's do."""
    remote = "NormalizeObservation" in remote_wrappers(layers[0])
    local = [layer for layer in layers[1:] if hasattr(vars(layer).get("obs_rms"), "count")]
    return [RemoteNormaliser(layers[0])] * remote + local


def statistics_of(normaliser: Any) -> Statistics:
    moments = normaliser.obs_rms
    mean, variance = np.ravel(moments.mean).tolist(), np.ravel(moments.var).tolist()
    return {"count": float(moments.count), "mean": mean, "var": variance}


def freeze(normalisers: Sequence[Any], statistics: Sequence[Statistics], undo: ExitStack) -> None:
    for normaliser, each in zip(normalisers, statistics, strict=False):
        moments = copy.copy(normaliser.obs_rms)
        shape = np.shape(moments.mean)
        moments.mean, moments.var = np.reshape(each["mean"], shape), np.reshape(each["var"], shape)
        moments.count = each["count"]
        replace_attribute(normaliser, "obs_rms", moments, undo)
        replace_attribute(normaliser, "update_running_mean", False, undo)
