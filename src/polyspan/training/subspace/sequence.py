"""A sequence of tasks: letting a new anchor take over from those that were grown before it.

Each anchor is fine-tuned from the best one so far, so later anchors have had more training. One
that was grown for a later task often suits an earlier task as well as that task's own anchor does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polyspan.envs.tasks import Task
from polyspan.policy.policy import Policy
from polyspan.training.subspace.anchors import without_anchor
from polyspan.training.subspace.scoring import compare, means
from polyspan.training.trainer import Trainer


@dataclass
class Met:
    """A task of the sequence."""

    task: Task
    best: float  # the highest mean return of any member that it has had; NaN if none was scored
    limit: int | None = None  # its time limit

    def can_be_scored_again(self, limit: int | None) -> bool:
        """Within the budget of a task with this time `limit`, at which scoring cuts episodes.

        An environment object may be a real machine, which has since changed.
        """
        return self.limit == limit and not (self.task.is_object or np.isnan(self.best))


def hand_over(
    trainer: Trainer, policy: Policy, earlier: Sequence[Met], starts: int, reuse: float, kept: int
) -> Policy:
    """Move `earlier` tasks to the newest anchor, and drop the anchors that this leaves unused.

    A task moves if it gains. All of an anchor's tasks move if each stays within `reuse` of its
    best return. The first `kept` anchors were there before the sequence, and always stay.
    """
    tasks, newest = list(policy.origin["tasks"]), policy.point
    first = len(tasks) - 1 - len(earlier)  # the last entry is that of the newest anchor's own task
    anchors = np.array([np.argmax(each["point"]) for each in tasks[first:-1]])
    gains, suffices = np.zeros((2, len(earlier)), bool)
    for number, met in enumerate(earlier):
        if met.can_be_scored_again(trainer.limit):
            (score,) = means(compare(trainer, policy, met.task, newest[:, None], starts))
            gains[number] = score > met.best
            suffices[number] = score >= met.best - reuse * abs(met.best)
            met.best = max(met.best, score)

    unused = [a for a in range(kept, policy.domain.anchors - 1) if suffices[anchors == a].all()]
    for number in np.flatnonzero(gains | np.isin(anchors, unused)).tolist():
        tasks[first + number] = tasks[first + number] | {"point": newest.tolist()}
    policy = replace(policy, origin={**policy.origin, "tasks": tasks})
    for anchor in reversed(unused):
        policy = without_anchor(policy, anchor)
    return policy
