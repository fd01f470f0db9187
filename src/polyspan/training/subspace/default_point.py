"""Training anchors together, then choosing the point at which the unadapted policy acts."""

from polyspan.envs.tasks import Task
from polyspan.policy.domains import distinct
from polyspan.policy.policy import Policy
from polyspan.training.job import Role
from polyspan.training.subspace.scoring import (
    ERROR_RATE,
    affordable,
    clear_winner,
    compare,
    reserve,
)
from polyspan.training.trainer import Trainer

SHARE = 0.03  # of the budget, at most
MOST_EPISODES = 72
MOST_POINTS = 9
FEWEST_STARTS = 5  # for each point; with fewer, a t-test is no guard against luck


def train_jointly(trainer: Trainer, task: Task, start: Policy | None) -> Policy:
    """The policy stands at the centre, unless another point does clearly better on `task`."""
    settings = trainer.settings
    envs = trainer.environments.for_training(task, settings, settings.budget)
    # To compare points over many systems would take far more episodes than the share pays for.
    compares = settings.method.domain.anchors > 1 and not task.varies
    reserved = reserve(trainer, envs, SHARE, MOST_EPISODES) if compares else 0
    if envs.limit and affordable(trainer, envs, reserved, task) < 2 * FEWEST_STARTS:
        reserved = 0
    policy, _ = trainer.train(task, settings.budget - reserved, Role(start))

    episodes = min(affordable(trainer, envs, reserved, task), MOST_EPISODES)
    if episodes < 2 * FEWEST_STARTS:
        return policy
    listed = policy.domain.spread_from(policy.point, min(MOST_POINTS, episodes // FEWEST_STARTS))
    points = distinct(listed)
    returns = compare(trainer, policy, task, points, episodes // points.shape[1])
    return policy.at(points[:, clear_winner(returns, ERROR_RATE)])
