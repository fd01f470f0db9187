"""Training a member in the fitted simulator, with as few of the simulator's steps as it needs.

No one recipe always wins, and the simulator can tell which did. So we fine-tune, and go on for as
long as that gains. A member that stays far below what the policy once scored may be stuck in
a local optimum, so we also train one from new weights. The copy of a controller has no earlier
score to compare with, so for it we train from new weights as soon as fine-tuning stops gaining.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from polyspan.adaptation.simulated.scoring import Scorer, scale_of
from polyspan.envs.tasks import Task
from polyspan.policy.policy import Policy
from polyspan.training.algorithms import ALGORITHMS, Algorithm
from polyspan.training.config import resolve
from polyspan.training.grow import trainer_for
from polyspan.training.job import Role

ROUND = 0.25  # of a training's steps, for one fine-tuning
WORTH_GOING_ON = 0.02  # a fine-tuning that gains less of the returns' scale is the last
FAR_BELOW = 0.35  # of the range from an untrained policy's return to the policy's old one
FAR_HORIZON = 0.99  # the least discount for a member that is far below


@dataclass
class Retraining:
    task: Task  # the fitted simulator, with ranges as wide as its uncertainty
    scorer: Scorer
    training_steps: int  # of the policy
    budget: int  # the steps that are left for training
    old_return: float  # of the policy, on the unchanged simulator
    span: float  # from an untrained policy's return to that one
    history: int
    seed: int
    report: Callable[[str, float], None]  # is told what is being done, and how far it has come
    algo: Any = None  # as `train` takes it; None for the policy's own
    untrained: bool = False  # whether the policy is only the copy of a controller

    def best_member(self, start: Policy) -> Policy | None:
        """A single policy that beats `start` in the simulator, if one is found."""
        best, score = start, self.scorer.mean(start, self.task)
        steps, gained, tried_afresh = int(ROUND * self.training_steps), True, False
        while gained and 0 < steps <= self.budget:
            member = self._trained(best, steps, "fine-tuning", changes=self._discount(best, score))
            new = self.scorer.mean(member, self.task)
            gained = new - score > WORTH_GOING_ON * scale_of(self.span, self.old_return, new)
            best, score = (member, new) if new > score else (best, score)
            stuck = self._is_far_below(score) or (self.untrained and not gained)
            if stuck and not (tried_afresh or start.residual) and self.budget >= 3 * steps:
                whole, tried_afresh = min(self.training_steps, self.budget), True
                member = self._trained(best, whole, "training afresh", fresh=True)
                if (new := self.scorer.mean(member, self.task)) > score:
                    best, score, gained = member, new, True
        return None if best is start else best

    def _is_far_below(self, score: float) -> bool:
        return score < self.old_return - FAR_BELOW * self.span

    def _discount(self, policy: Policy, score: float) -> dict[str, Any]:
        """A short horizon sets too low a price on a mistake that spoils the rest of an episode."""
        if isinstance(self.algo, Algorithm) or "gamma" in self._table():
            return {}  # the user has chosen it
        own = resolve(self.task, {"algo": self.algo}, start=policy).algo.gamma
        return {"gamma": max(own, FAR_HORIZON) if self._is_far_below(score) else own}

    def _table(self) -> dict[str, Any]:
        return {} if self.algo is None else ALGORITHMS.table(self.algo)

    def _trained(
        self, start: Policy, steps: int, what: str, fresh: bool = False, changes: Any = None
    ) -> Policy:
        self.budget, self.seed = self.budget - steps, (self.seed + 2**40) % 2**63
        history = max(self.history, start.history_length)
        algo = self._table() | changes if changes else self.algo
        given = {"steps": steps, "seed": self.seed, "algo": algo, "network": {"history": history}}
        with trainer_for(start, self.task, given, fresh=fresh) as trainer:
            trainer.logger.writers.append(lambda row: self.report(what, row["steps"] / steps))
            member, _ = trainer.train(self.task, steps, Role(start, fresh, new_anchor=True))
        return replace(member, origin=start.origin)
