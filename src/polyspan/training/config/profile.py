"""What the defaults know of an environment: its spaces, its time limit and some random episodes."""

from dataclasses import dataclass

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.tasks import Task
from polyspan.envs.users.probing import probe
from polyspan.envs.vec_env import VecEnv
from polyspan.policy.spaces import Space

BUDGET_PER_RANDOM_STEP = 100
FEWEST_STEPS, MOST_STEPS = 100, 1000  # fewer would say too little, so none are then taken
EQUAL_EPISODES = 3  # so many of one length show a time limit that is reported as a terminal state


@dataclass(frozen=True)
class RandomPlay:
    """Some episodes of random actions, one after another. Each array is (steps,)."""

    rewards: Array
    terminated: Array
    truncated: Array
    seconds: float  # for one step. It differs from run to run, so no setting may depend on it.

    @classmethod
    def of(cls, task: Task, budget: int) -> "RandomPlay | None":
        """Play a spare instance, for 1% of a `budget` of steps. The run's seed has no part in it.

        An environment object may be a real machine, so it never gets random actions.
        """
        steps = min(budget // BUDGET_PER_RANDOM_STEP, MOST_STEPS)
        if task.is_object or steps < FEWEST_STEPS:
            return None
        with task.nominal().open(1, randomise=True) as envs:
            trace, _, seconds = probe(envs, steps)
        ends = np.array(trace["episode ends"], int)
        return cls(np.array(trace["rewards"]), ends % 2 == 1, ends >= 2, seconds)

    @property
    def episode_length(self) -> int | None:
        """The time limit that the environment keeps by itself, if these episodes show one."""
        ends = np.flatnonzero(self.terminated | self.truncated)
        lengths = np.diff(ends, prepend=-1)
        all_equal = len(lengths) >= EQUAL_EPISODES and lengths.min() == lengths.max()
        longest_was_cut = len(lengths) and self.truncated[ends[lengths.argmax()]]
        return int(lengths.max()) if all_equal or longest_was_cut else None

    @property
    def ending_cost(self) -> float | None:
        """How many ordinary steps cost as much as a terminal one, if all steps are costs."""
        ordinary, final = self.rewards[~self.terminated], self.rewards[self.terminated]
        if not (ordinary.any() and len(final)) or self.rewards.max() > 0:
            return None
        return float(np.median(final) / ordinary.mean())


@dataclass(frozen=True)
class Profile:
    observation_space: Space
    action_space: Space
    limit: int | None = None  # the time limit that the environment declares
    play: RandomPlay | None = None
    steps: int = 0  # what that took of the run's budget

    @classmethod
    def of(cls, task: Task, envs: VecEnv, play: RandomPlay | None) -> "Profile":
        """A simulator of ours keeps no count of its steps, so playing it is free."""
        steps = len(play.rewards) if play and not task.family else 0
        return cls(envs.observation_space, envs.action_space, envs.limit, play, steps)

    @property
    def episode_length(self) -> int | None:
        return self.limit or (self.play.episode_length if self.play else None)
