"""Opening a task: its simulator or Gymnasium environments, then faults, then randomisation."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from polyspan.envs.catalogue import FAMILIES
from polyspan.envs.description import Description
from polyspan.envs.faulty import FaultyVecEnv
from polyspan.envs.mujoco.gymnasium_family import change_model, changed_env
from polyspan.envs.randomisation import RandomisedVecEnv, Values
from polyspan.envs.ranges import Range, middles, with_leaves
from polyspan.envs.task_settings import equal
from polyspan.envs.vec_env import Simulator, VecEnv
from polyspan.errors import InputError


def open_task(
    task: Description, num_envs: int, steps: int | None, workers: int | None, randomise: bool
) -> VecEnv:
    """See `Task.open`."""
    randomise = randomise and task.varies
    systems: Sequence[Description] = [task]
    if not randomise and len(task.systems) == num_envs:
        systems = task.systems
    if not randomise and any(system.varies for system in systems):
        what = "factor" if _ranges(task, "factor") == task.ranges else "range"
        fix = f"give each {what} one value" if task.ranges else "give one of its environments"
        raise InputError(f"{task} is many systems, which suits only training and fitting; {fix}")
    if task.systems and not (randomise or systems is task.systems):
        raise InputError(f"{task} has {len(task.systems)} systems, so it needs as many envs")
    if len({len(system.all_faults) for system in systems}) > 1:
        raise InputError("every system must have the same number of faults")

    if task.family:
        physics = task.physics if systems is task.systems else task.physics_at(middles(task.ranges))
        envs = task.family.open(physics, task.variant, num_envs)
    else:
        envs = _open_gymnasium(systems, num_envs, steps, workers)
    simulator, faulty = envs, []
    try:
        for index, faults in enumerate(zip(*(s.all_faults for s in systems), strict=True)):
            envs = FaultyVecEnv(envs, (faults * envs.num_envs)[: envs.num_envs], index)
            faulty.append(envs)
        # A Gymnasium environment draws its own factors and arguments, in its own process.
        ranges = _ranges(task, *(("factor", "fault") if task.family else ("fault",)))
        if randomise and ranges:
            has_physics = bool(task.family and _ranges(task, "factor"))
            ours = cast(Simulator, simulator) if has_physics else None
            set_system = partial(_set_system, task, ours, faulty)
            envs = RandomisedVecEnv(envs, ranges, set_system, len(ranges) < len(task.ranges))
    except BaseException:
        envs.close()
        raise
    return envs


def _ranges(task: Description, *kinds: str) -> dict[str, Range]:
    return {name: each for name, each in task.ranges.items() if task.settings[name].kind in kinds}


def _set_system(
    task: Description,
    simulator: Simulator | None,
    faulty: Sequence[FaultyVecEnv],
    index: int,
    values: Values,
) -> None:
    if simulator:
        simulator.set_system(index, task.physics_at(values))
    for envs, fault in zip(faulty, task.faults_at(values), strict=True):
        envs.set_fault(index, fault)


def _open_gymnasium(
    systems: Sequence[Description], num_envs: int, steps: int | None, workers: int | None
) -> VecEnv:
    from polyspan.envs.users.opening import open_envs

    first = systems[0]
    plain = not (first.factors or first.draws_from_rng or _ranges(first, "kwarg"))
    if first.is_object or (plain and all(_same_instances(first, each) for each in systems)):
        return open_envs([first.source], first.kwargs, num_envs, steps, workers, [*FAMILIES])
    return open_envs([_factory_of(system) for system in systems], {}, num_envs, steps, workers)


def _same_instances(one: Description, other: Description) -> bool:
    """Whether two systems differ at most in their faults."""
    return equal(*((each.source, each.kwargs, each.factors) for each in (one, other)))


def _factory_of(task: Description) -> Callable[[], Any]:
    """A function that makes one Gymnasium environment of `task`, and that a worker can get."""
    from polyspan.envs.users.factories import factory
    from polyspan.envs.users.redrawn import Redrawn

    arguments, factors = (
        {task.settings[name].key: each for name, each in _ranges(task, kind).items()}
        for kind in ("kwarg", "factor")
    )
    remakes = bool(arguments) or task.draws_from_rng
    if not (remakes or factors):
        make = factory(task.source, task.kwargs, [*FAMILIES])
        numbers = {k: each for k, each in task.factors.items() if not isinstance(each, Range)}
        return partial(changed_env, make, numbers) if numbers else make
    make = partial(
        _instance,
        factory(task.source, {}, [*FAMILIES]),
        task.kwargs,
        task.draws_from_rng,
    )
    change = partial(_change, dict(task.factors)) if task.factors else None
    return partial(Redrawn, make, arguments, remakes, change, factors)


def _change(factors: Mapping[str, Any], env: Any, values: Values) -> None:
    change_model(env, {**factors, **values})


def _instance(
    make: Callable[..., Any],
    kwargs: Mapping[str, Any],
    takes_rng: bool,
    values: Values,
    rng: np.random.Generator,
) -> Any:
    kwargs = with_leaves(kwargs, values)
    # A generator of its own, since the environment may keep it and go on drawing.
    return make(**kwargs, rng=rng.spawn(1)[0]) if takes_rng else make(**kwargs)
