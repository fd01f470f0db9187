"""Comparing members on episodes that are paid for out of the training budget."""

import math

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.tasks import Task
from polyspan.envs.vec_env import VecEnv
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds
from polyspan.training.trainer import Trainer

ERROR_RATE = 0.03  # how often the default point may move among equally good members


def reserve(trainer: Trainer, envs: VecEnv, share: float, most_episodes: int) -> int:
    """How much of the budget to keep for scoring. With no time limit, it is the whole share."""
    budget = int(share * trainer.settings.budget)
    if trainer.settings.steps and not envs.limit:
        return budget
    price = _price(trainer, envs.limit or 0, envs)
    return min(budget // price, most_episodes) * price


def affordable(trainer: Trainer, envs: VecEnv, reserved: int, task: Task) -> int:
    """How many episodes fit into the `reserved` budget."""
    length = trainer.episode_length or envs.limit or 0
    if trainer.settings.steps and not length:
        return 0
    episodes = reserved // _price(trainer, length, envs)
    return max(episodes - task.is_object, 0)  # an object's last training episode is run to its end


def compare(trainer: Trainer, policy: Policy, task: Task, points: Array, starts: int) -> Array:
    """The returns (starts, points) of the members at `points`, which meet the same starts."""
    purpose = f"comparing {len(trainer.stages)}"
    seeds = np.repeat(reset_seeds(trainer.settings.seed, purpose, starts), points.shape[1])
    returns = trainer.score(policy, task, np.tile(points, starts), seeds.tolist())
    return returns.reshape(starts, -1)


def means(returns: Array) -> Array:
    """The mean of each column. A column with a broken episode gets −∞."""
    return np.nan_to_num(returns.mean(axis=0), nan=-np.inf)


def clear_winner(returns: Array, error_rate: float) -> int:
    """The best column if it clearly beats the first, and otherwise 0.

    It is a paired t-test with Bonferroni's correction, so among equally good members the first is
    left with at most the probability `error_rate`.
    """
    from scipy.special import stdtrit

    (starts, count), best = returns.shape, int(means(returns).argmax())
    if np.isnan(returns[:, 0]).any() or starts < 2 or not best:
        return best if starts > 1 else 0
    leads = returns[:, best] - returns[:, 0]
    needed = stdtrit(starts - 1, 1 - error_rate / (count - 1))
    return best if leads.mean() > needed * leads.std(ddof=1) / math.sqrt(starts) else 0


def _price(trainer: Trainer, length: int, envs: VecEnv) -> int:
    """The budget that one episode costs. Environments in lockstep all move while one is needed."""
    return (length if trainer.settings.steps else 1) * (envs.num_envs if envs.in_lockstep else 1)
