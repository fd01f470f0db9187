"""How the budget and the learning rates of one policy's training unfold."""

from dataclasses import dataclass

import numpy as np

from polyspan.training.algorithms.base import Algorithm
from polyspan.training.algorithms.sac import SAC
from polyspan.training.collect.base import Remaining
from polyspan.training.learn.learner import LearningRates

# In fine-tuning, the critic is new and its advantages would mislead the actor. So it first learns
# alone, and the actor's rate then ramps up. Each phase takes this many iterations, or this share
# of the budget if that is less. SAC always begins so, and has a setting for the length.
WARM_UP_ITERATIONS, WARM_UP_SHARE = 4, 0.1


@dataclass(frozen=True)
class Schedule:
    algo: Algorithm
    budget: int
    in_steps: bool  # or else in episodes
    warm_up: bool

    @property
    def rollout_size(self) -> int:
        """The steps of a rollout, or 0 if it is made of whole episodes."""
        return self.algo.rollout_steps * self.algo.num_envs

    def progress(self, spent: int) -> float:
        return min(1.0, spent / self.budget)

    def remaining(self, spent: int) -> Remaining:
        most = Remaining().steps
        left, unlimited = np.int32(min(max(self.budget - spent, 1), most)), np.int32(most)
        return Remaining(left, unlimited) if self.in_steps else Remaining(unlimited, left)

    def rates(self, iteration: int, spent: int) -> LearningRates:
        rate = self.algo.learning_rate * (1 - self.progress(spent) if self.algo.anneal else 1)
        size = self.rollout_size if self.in_steps else 0
        if size:  # the last rollout may be a few steps, and must not count as a whole one
            rate *= min(1, (self.budget - spent) / min(self.budget, size))
        phase = self._warm_up_phase(iteration, self.progress(spent + size))
        return LearningRates(actor=rate * min(max(phase - 1, 0), 1), critic=rate)

    def _warm_up_phase(self, iteration: int, progress: float) -> float:
        """The actor waits until this is 1, and learns at its full rate from 2 on."""
        if isinstance(self.algo, SAC):
            iterations = max(self.algo.warm_up / self.rollout_size, 0.5)
        elif self.warm_up and self.rollout_size:  # whole episodes use the critic only as a baseline
            iterations = WARM_UP_ITERATIONS
        else:
            return 2
        return max((iteration + 1) / iterations, progress / WARM_UP_SHARE)
