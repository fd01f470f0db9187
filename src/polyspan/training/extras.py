"""What the critic sees and the actor does not, such as the true parameters of a system."""

from collections.abc import Sequence

from polyspan.envs.tasks import Task
from polyspan.envs.vec_env import PARAMETERS, VecEnv


def provide_extras(task: Task, envs: VecEnv, names: Sequence[str]) -> int:
    """Have `envs` give the extras of those names, and return how many numbers they are.

    A stage on one fixed system, as `span` has, goes without the parameters: they never change.
    """
    names = [name for name in names if name != PARAMETERS or task.ranges]
    return envs.provide(names) if names else 0


def check_extras(task: Task, envs: VecEnv, names: Sequence[str]) -> None:
    """Refuse the names that a run on `task` cannot have. `envs` are those of its first stage."""
    if names := [name for name in names if name != PARAMETERS or not task.ranges]:
        envs.provide(names)
