"""A run that began from a controller goes on from its stored start, and imitates nothing again."""

from pathlib import Path
from typing import Any

from polyspan.envs.episodes import run_episodes
from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.policy.attaching import with_controller
from polyspan.policy.policy import Policy
from polyspan.policy.residual import checked_bound
from polyspan.policy.user_controller import UserController
from polyspan.training.imitation.teacher import first_seed, same_return


def stored_start(
    start: Policy, controller: UserController, residual: Any, task: Task, folder: Path
) -> Policy:
    """Refuse another controller or another bound than the run began with."""
    record = start.origin.get("imitation")
    if not record:
        raise InputError(f"cannot resume {folder}: it began from a policy, not from a controller")
    if residual is not None:
        old, new = (
            record.get("residual"),
            checked_bound(residual, start.action_space)[:, 0].tolist(),
        )
        if old != new:
            raise InputError(
                f"cannot resume {folder}: residual was {old or 'not set'} and is now {new}"
            )
    if (before := record["first_return"]) is not None:
        seed = first_seed(start.origin["settings"]["seed"])
        with task.open(1, workers=0, randomise=True) as envs:
            [episode] = run_episodes(envs, controller, [seed])
        if not same_return(before, episode.total):
            raise InputError(
                f"cannot resume {folder}: the controller or the environment has changed. From the "
                f"same start, the return was {before:.6g} and is now {episode.total:.6g}"
            )
    return with_controller(start, controller) if start.residual else start
