"""A search for systems on which a bad trial is costly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from polyspan.adaptation.strategies.base import sound
from polyspan.adaptation.strategies.bayes import Bayes, chances_of_gain
from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array
from polyspan.policy.policy import Policy
from polyspan.settings import Bounds

STRIDES = np.array([1 / 16, 1 / 8, 3 / 16, 1 / 4, 3 / 8, 1 / 2])  # of the way to a corner


@dataclass(frozen=True)
class Cautious(Bayes):
    """`Bayes`, but only on members that act like the best so far, and unlike any that failed.

    Attributes:
        step: The largest change of behaviour from the best member so far, as a share of that
            between the farthest corners.
    """

    # The largest change of behaviour, as a share of that between the subspace's farthest corners.
    step: Annotated[float, Bounds(0, 1, open_low=True)] = 0.3

    def candidates(self, policy: Policy, trials: Sequence[Trial]) -> Array:
        domain, good = policy.domain, sound(trials)
        base = (next(iter(chances_of_gain(good))) if good else trials[0]).point[:, None]
        ways = domain.towards(base, STRIDES if good else np.linspace(0, 1, 9)[1:])
        points = np.hstack([base, ways])
        from_base = policy.behaviour_distances(base, points)[0]

        corners = domain.corners()
        step = self.step * policy.behaviour_distances(corners, corners).max()
        clear = np.ones(len(from_base), bool)
        if bad := [trial.point for trial in trials if trial.failed or trial.vetoed]:
            from_bad = policy.behaviour_distances(np.transpose(bad), points).min(axis=0)
            clear = from_bad >= from_base if good else from_bad > step / 2
        # Members that cannot be mixed may all be more than a step away. The nearest must do then.
        others = clear & (points != base).any(axis=0)
        reach = max(step, from_base.min(where=others, initial=from_base.max()))
        return points[:, clear & (from_base <= reach)] if clear.any() else points
