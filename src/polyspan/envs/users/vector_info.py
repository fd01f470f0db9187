"""What a Gymnasium vector environment says about each of its environments."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from polyspan.envs.users.layers import layers_of
from polyspan.envs.users.masks import METHOD
from polyspan.errors import InputError


def of_env(info: Any, index: int, keys: Collection[str] | None = None) -> Any:
    """One environment's part of a vector `info`, in which `_key` marks those that have `key`."""
    if not isinstance(info, Mapping):
        return info[index] if isinstance(info, list | tuple) or np.ndim(info) else info
    if keys is None:
        keys = info.keys() - {f"_{key}" for key in info}
    present = (k for k in keys if k in info and (f"_{k}" not in info or info[f"_{k}"][index]))
    return {key: of_env(info[key], index, keys if key == "final_info" else None) for key in present}


def final_observation(info: Any, index: int) -> Any:
    """The last observation of an episode, from a vector `info` or from a list of them."""
    try:
        return info["final_obs"][index] if isinstance(info, Mapping) else info[index]["final_obs"]
    except KeyError:
        raise InputError(
            "a vector environment in same-step mode must give info['final_obs']"
        ) from None


def masks_method(env: VectorEnv[Any, Any, Any]) -> Callable[[], Any] | None:
    """A function that gives a mask for each environment, if a layer has `action_masks`."""
    for layer in reversed(layers_of(env)):
        if isinstance(layer, VectorEnv) and callable(method := getattr(layer, METHOD, None)):
            return method
    core = env.unwrapped
    if (
        isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        and core.call("has_wrapper_attr", METHOD)[0]
    ):
        return partial(core.call, METHOD)
    return None
