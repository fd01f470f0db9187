"""The protocol: spend exactly K episodes on a variant, then score on fresh ones."""

import warnings
from dataclasses import dataclass
from typing import Any

from polyspan.adaptation.running import BUILT_IN_LANES, Adaptation, adapt, evaluate
from polyspan.adaptation.search import SearchWarning
from polyspan.adaptation.strategies import Strategy
from polyspan.envs.tasks import Task
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds
from polyspan.studies.work.base import Measurement, Result
from polyspan.training.algorithms.reinforce import Reinforce
from polyspan.training.methods.single import Single
from polyspan.training.train import train

MOST_INSTANCES = 16  # of a user's environment, at once
Use = Strategy | Reinforce | None  # of the K episodes: a search, fine-tuning, or none


@dataclass(frozen=True)
class Score(Measurement):
    use: Use = None
    trials: int = 0

    def measure(self, policy: Policy, variant: Task) -> Result:
        point, trials, steps = policy.point, 0, 0
        if isinstance(self.use, Strategy):
            found = search(self, policy, variant, self.use, self.trials)
            policy, point, trials, steps = found.policy, found.point, len(found.trials), found.steps
        elif self.use:
            policy = self._fine_tuned(policy, variant)
            assert policy.history is not None
            trials, steps = len(policy.history.returns), policy.history.steps
        if variant.varies:  # a training task, which is scored on systems that training never had
            count = min(self.episodes, BUILT_IN_LANES if variant.family else MOST_INSTANCES)
            variant = variant.drawn(count, reset_seeds(self.seed, "systems", 1)[0])
        how: dict[str, Any] = dict(seed=self.seed, sample=self.sample)
        score = evaluate(
            policy, variant, self.episodes, num_envs=len(variant.systems) or None, **how
        )
        spent = {"trials": trials, "trial_steps": steps}
        return {"returns": score.returns.tolist(), "point": point.tolist(), **spent}

    def _fine_tuned(self, policy: Policy, variant: Task) -> Policy:
        assert isinstance(self.use, Reinforce)
        return train(
            variant,
            start=policy,
            algo=self.use,
            method=Single(),
            episodes=self.trials,
            seed=reset_seeds(self.seed, "fine-tuning", 1)[0],  # not the starts of training
            workers=0,
            progress=False,
        )


def search(
    work: Measurement, policy: Policy, variant: Task, strategy: Strategy, trials: int
) -> Adaptation:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SearchWarning)  # the table will show whether it helped
        return adapt(policy, variant, trials, seed=work.seed, strategy=strategy, sample=work.sample)
