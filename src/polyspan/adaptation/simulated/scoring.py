"""Scoring members in the simulator, where episodes are free."""

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.episodes import run_episodes
from polyspan.envs.tasks import Task
from polyspan.policy.agent import Agent
from polyspan.policy.blind import blind_policy
from polyspan.policy.loading import runs_side_by_side
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds

SHARE, MOST_STEPS = 0.02, 16_000  # one member's score takes this share of a training's steps
FEWEST, MOST = 8, 64  # episodes
USERS_ENVS = 8  # instances of a user's simulator at once


def scale_of(span: float, old_return: float, score: float) -> float:
    """The size of return that a gain is small or large against.

    That is the `span` from an untrained policy to a trained one. But where returns are costs, a
    good policy's cost can be a small part of the span, and a tenth of that cost is worth having.
    """
    return float(np.clip(max(abs(old_return), abs(score)), 0.05 * span, span))


class Scorer:
    """All members meet the same starts. `steps` counts the simulator's steps."""

    def __init__(self, training_steps: int, episode_length: int, seed: int, one_env: bool) -> None:
        steps = min(SHARE * training_steps, MOST_STEPS)
        count = int(np.clip(steps / episode_length, FEWEST, MOST))
        self.seeds, self.one_env, self.steps = reset_seeds(seed, "simulator", count), one_env, 0

    def returns(self, policy: Policy | Agent, task: Task, sample: bool = False) -> Array:
        """The return (starts,) of each episode; NaN where the simulation broke."""
        seeds = self.seeds
        own = 1 if self.one_env else USERS_ENVS
        count = len(seeds) if task.family else own
        count = count if runs_side_by_side(policy) else 1
        with task.open(count, steps=len(seeds), workers=0, randomise=True) as envs:
            try:
                episodes = run_episodes(envs, policy, seeds, sample=sample or task.sampled)
            except BaseException as error:
                vars(error).pop("episodes", None)  # or they would be taken for trials
                raise
            self.steps += sum(episode.length for episode in episodes) + envs.unseen_steps
        return np.array([episode.total for episode in episodes])

    def mean(self, policy: Policy | Agent, task: Task) -> float:
        """A member that breaks the simulation is the worst."""
        return float(np.nan_to_num(self.returns(policy, task).mean(), nan=-np.inf))

    def untrained_return(self, policy: Policy, task: Task) -> float:
        """That of a policy which ignores its observations and acts at random."""
        blind = blind_policy(Policy, policy.observation_space, policy.action_space, log_std=-1)
        returns = self.returns(blind, task, sample=True)
        return float(np.mean(returns[np.isfinite(returns)])) if np.isfinite(returns).any() else 0.0
