"""The reference at the bottom of the scale: uniformly random actions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from polyspan.adaptation.running import evaluate
from polyspan.arrays import Array, Namespace
from polyspan.envs.tasks import Task
from polyspan.policy.blind import blind_policy
from polyspan.policy.coding import Decoder
from polyspan.policy.policy import Policy
from polyspan.studies.work.base import Measurement, Result, on_variant


class UniformDecoder(Decoder):
    """Turns a standard normal continuous action into a uniform one, if it has bounds."""

    def __call__(self, xp: Namespace, samples: Array) -> Array:
        samples, bounded = samples.copy(), np.flatnonzero(self.distribution.bounded)
        samples[bounded] = 2 * ndtr(samples[bounded]) - 1
        return super().__call__(xp, samples)


class Uniform(Policy):
    """With every weight at zero, discrete actions are uniform and continuous ones are normal."""

    @classmethod
    def on(cls, task: Task) -> "Uniform":
        with task.open(1) as envs:
            return blind_policy(cls, envs.observation_space, envs.action_space, log_std=0)

    @cached_property
    def decoder(self) -> Decoder:
        return UniformDecoder(self.action_space)


@dataclass(frozen=True)
class RandomScoring(Measurement):
    def run(self, policy: None) -> tuple[Result, None]:
        result = {}
        for name, task in self.variants.items():
            with on_variant(name):
                score = evaluate(Uniform.on(task), task, self.episodes, seed=self.seed, sample=True)
            result[name] = {"returns": score.returns.tolist()}
        return result, None
