"""Opening a user's environment, and deciding where its lanes are stepped."""

import dataclasses
import logging
import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator

from polyspan.cores import usable_cores
from polyspan.envs.users.serial import Factory, SerialVecEnv
from polyspan.envs.users.vector import GymnasiumVecEnv
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError, MissingExtraError
from polyspan.settings import choose, import_object

TIMED_STEPS = 8
ROUND_TRIP_SECONDS = 100e-6  # what each further process adds to a step of the batch
START_SECONDS = 0.6  # what they must save over the whole run
# Below this for a step of all lanes, this process takes a share, and no core falls asleep. Above
# it that matters little, and an instance that hangs or crashes is better off in a worker.
LIGHT_SECONDS = 1.5e-3


def open_envs(
    sources: Sequence[Any],
    kwargs: Mapping[str, Any],
    lanes: int,
    steps: int | None,
    workers: int | None,
) -> VecEnv:
    """There is one source for all lanes, or one for each."""
    if isinstance(source := sources[0], gymnasium.Env | gymnasium.vector.VectorEnv):
        if kwargs:
            raise InputError("an environment that is already made takes no constructor arguments")
        single = isinstance(source, gymnasium.Env)
        return SerialVecEnv(source, owned=False) if single else GymnasiumVecEnv(source)  # type: ignore[arg-type]
    factories = [_factory(source, kwargs) for source in sources] * (lanes // len(sources))
    if steps is None or lanes == 1:
        return SerialVecEnv.opened(factories)
    # Timed even if `workers` is set, so that the steps taken never depend on that setting. The
    # instance is then dropped, since it may remember those steps.
    with SerialVecEnv.opened(factories[:1]) as timed:
        seconds = _seconds_per_step(timed)
    result = _placed(timed, factories, seconds, steps, workers)
    result.unseen_steps = TIMED_STEPS
    return result


def _placed(
    timed: SerialVecEnv, factories: Sequence[Factory], seconds: float, steps: int, asked: int | None
) -> VecEnv:
    lanes = len(factories)
    if count := _workers_that_pay(seconds, lanes, steps) if asked is None else min(asked, lanes):
        from polyspan.envs.users.workers import WorkerVecEnv

        try:
            joining = asked is None and seconds * lanes < LIGHT_SECONDS
            return WorkerVecEnv(factories, timed, count, joining)
        except Exception as error:
            if asked is not None:
                raise
            logging.getLogger("polyspan").warning(
                "The environment stays in this process, since workers cannot open it: %s",
                str(error).strip().rpartition("\n")[2],
            )
    return SerialVecEnv.opened(factories)


def _seconds_per_step(batch: SerialVecEnv) -> float:
    """Those of the environment, less what the batch takes with no lane to step."""
    action, ended, times = batch.action_space.nearest_zero, True, []
    for _ in range(TIMED_STEPS):
        if ended:
            batch.reset(np.zeros(1, int), [0])
        for active in np.array([[False], [True]]):
            start = time.perf_counter()
            step = batch.step(action, active)
            times.append(time.perf_counter() - start)
        ended = step.terminated[0] or step.truncated[0]
    return float(np.median(times[1::2]) - np.median(times[::2]))


def _workers_that_pay(seconds: float, lanes: int, steps: int) -> int:
    def saved(count: int) -> float:
        """The largest share sets the pace."""
        return seconds * (lanes - math.ceil(lanes / count)) - ROUND_TRIP_SECONDS * (count - 1)

    best = max(range(1, min(usable_cores(), lanes) + 1), key=saved)
    return best if saved(best) * steps / lanes > START_SECONDS else 0


def named_object(name: str) -> Any:
    """What `module:Object` names. An id, with or without its `module:`, stays as it is."""
    module, _, inner = name.rpartition(":")
    if module.endswith(".py"):
        raise InputError(f"name the module without its .py: {module[:-3]}:{inner}")
    if module:
        import_object(module)
    is_id = inner in gymnasium.registry or not all(map(str.isidentifier, inner.split(".")))
    return import_object(name) if module and not is_id else name


def _factory(source: Any, kwargs: Mapping[str, Any]) -> Factory:
    if isinstance(source, str) and isinstance(source := named_object(source), str):
        return partial(_make, _spec(source), dict(kwargs))
    if callable(source):
        return partial(source, **kwargs)
    raise InputError(
        "an environment is an id, a Task, Equations, a function that makes a gymnasium.Env, a "
        f"gymnasium.Env or a gymnasium.vector.VectorEnv, not {type(source).__name__}"
    )


def _spec(name: str) -> gymnasium.envs.registration.EnvSpec:
    """Look an id up here, since a worker lacks what the user's script has registered."""
    from polyspan.envs.tasks import FAMILIES

    env_id = name.rpartition(":")[2]
    known = (*gymnasium.registry, *FAMILIES)
    try:
        spec = gymnasium.spec(choose(env_id, known, "environment"))
    except InputError as error:
        raise InputError(
            f"{str(error).partition('; valid:')[0]}; valid: {', '.join(FAMILIES)}, any id "
            "registered with Gymnasium, module:Id-v0 or module:Object"
        ) from None
    except gymnasium.error.Error:
        raise InputError(f"{env_id} takes no constructor arguments") from None
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


def _make(spec: gymnasium.envs.registration.EnvSpec, kwargs: dict[str, Any]) -> Any:
    try:
        # Our own checks take the place of Gymnasium's, which refuse forms that we can read.
        return gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        raise MissingExtraError(f"{spec.id} cannot be made: {error}") from error
    except TypeError as error:
        if "unexpected keyword argument" not in str(error) and "required" not in str(error):
            raise
        raise InputError(str(error)) from error
