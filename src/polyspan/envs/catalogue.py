"""The built-in tasks, and what a name or an object that is given as an environment stands for."""

import sys
from collections.abc import Mapping
from typing import Any

from polyspan.envs import classic, maze, mujoco
from polyspan.envs.family import Family
from polyspan.envs.mujoco.checks import own_robot
from polyspan.envs.mujoco.gymnasium_family import mujoco_env_family
from polyspan.envs.users.equations import own_equations

FAMILIES: dict[str, Family] = {
    family.id: family for family in (*classic.FAMILIES, *mujoco.FAMILIES, maze.Maze())
}

# What Gymnasium itself registers under the ids of our tasks: the class, and the time limit.
GYMNASIUM_SPECS = {
    "CartPole-v1": ("classic_control.cartpole:CartPoleEnv", 500),
    "Acrobot-v1": ("classic_control.acrobot:AcrobotEnv", 500),
    "Pendulum-v1": ("classic_control.pendulum:PendulumEnv", 200),
    "HalfCheetah-v5": ("mujoco.half_cheetah_v5:HalfCheetahEnv", 1000),
    "Ant-v5": ("mujoco.ant_v5:AntEnv", 1000),
    "Hopper-v5": ("mujoco.hopper_v5:HopperEnv", 1000),
    "Walker2d-v5": ("mujoco.walker2d_v5:Walker2dEnv", 1000),
}


def built_in_id(name: str) -> str | None:
    """The id of the built-in task that `name` spells, in any letter case."""
    return next((id_ for id_ in FAMILIES if id_.casefold() == name.casefold()), None)


def shadows_built_in(name: str) -> bool:
    """Whether the user has registered exactly this id, which also spells a built-in task."""
    # Nothing is registered before Gymnasium is imported, and importing it is slow.
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(name)
    if spec is None or built_in_id(name) is None:
        return False
    entry_point, limit = GYMNASIUM_SPECS.get(name, (None, None))
    stock = (spec.entry_point, spec.max_episode_steps) == (f"gymnasium.envs.{entry_point}", limit)
    return not stock or bool(spec.kwargs or spec.additional_wrappers)


def resolved(source: Any) -> Any:
    """What `module:Object` names. Any other source stays as it is."""
    if isinstance(source, str) and ":" in source:
        from polyspan.envs.users.factories import named_object

        return named_object(source)
    return source


def own_family(source: Any) -> Family | None:
    """A checked copy of the user's `Equations` or `Robot` that `source` is or names, if any."""
    source = resolved(source)
    return own_equations(source) or own_robot(source)


def gymnasium_family(source: Any, kwargs: Mapping[str, Any], name: str) -> Family | None:
    """The family of what `source` makes, if that is a `MujocoEnv`. It makes one instance."""
    from polyspan.envs.users.factories import factory

    return mujoco_env_family(factory(source, kwargs, [*FAMILIES]), name)
