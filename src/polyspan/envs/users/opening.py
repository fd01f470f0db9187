"""Opening a user's Gymnasium environment, in whichever form it is given."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from polyspan.envs.users.factories import factory
from polyspan.envs.users.placement import open_placed
from polyspan.envs.users.serial import SerialVecEnv
from polyspan.envs.users.vector import GymnasiumVecEnv
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError


def open_envs(
    sources: Sequence[Any],
    kwargs: Mapping[str, Any],
    num_envs: int,
    steps: int | None,
    workers: int | None,
    built_in: Sequence[str] = (),
) -> VecEnv:
    """There is one source for all environments, or one for each.

    With `steps`, they are opened for long work such as training: spare instances are probed
    first, and the result may use workers, or have only one environment.
    """
    envs: VecEnv
    if isinstance(source := sources[0], gymnasium.Env | gymnasium.vector.VectorEnv):
        if kwargs:
            raise InputError("an environment that is already made takes no constructor arguments")
        if isinstance(source, gymnasium.Env):
            envs = SerialVecEnv([lambda: source], owned=False)
        else:
            envs = GymnasiumVecEnv(source)
    else:
        factories = [factory(each, kwargs, built_in) for each in sources]
        if steps is None or num_envs == 1:
            envs = SerialVecEnv(factories * (num_envs // len(sources)))
        else:
            envs = open_placed(factories, num_envs, steps, workers)
    if steps is not None:
        envs.watch_wrappers()
    return envs
