"""The default strategy: each trial goes where it can teach the most."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from polyspan.adaptation.strategies.base import Strategy, allowed, distinct, sound
from polyspan.adaptation.strategies.belief import Belief
from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array
from polyspan.errors import MissingExtraError
from polyspan.policy.policy import Policy
from polyspan.settings import Fraction

ONE_BY_ONE = 32  # trials; later ones come in growing batches, since a belief's cost is cubic
EXPLORING = 5  # trials that are never spent on a rematch; fewer would leave corners untried


@dataclass(frozen=True)
class Bayes(Strategy):
    """Try new points or repeat the promising ones, and leave the unadapted policy only if sure."""

    confidence: Fraction = 0.88  # that the winner is better than the unadapted policy
    shared_confidence: Fraction = 0.6  # in its place, where the starts are known to be shared

    def __post_init__(self) -> None:
        super().__post_init__()
        if not find_spec("scipy"):  # as in the light install: say so now, not after the trials
            raise MissingExtraError("this search strategy needs SciPy; run: pip install scipy")

    def candidates(self, policy: Policy, trials: Sequence[Trial]) -> Array:
        """The points that may be tried next."""
        return policy.domain.spread(13 + 2 * policy.domain.anchors)

    def propose(
        self, policy: Policy, trials: Sequence[Trial], episodes: int, rng: np.random.Generator
    ) -> Array:
        seen = np.transpose([trial.point for trial in trials])
        candidates = allowed(distinct(self.candidates(policy, trials)), trials)
        points = distinct(np.hstack([candidates, seen]))
        if not (told := [trial for trial in trials if trial.told]):
            return candidates[:, :1]
        if (again := self._rematch(trials, episodes - len(trials))) is not None:
            return again[:, None]
        if episodes - len(trials) <= max(1, len(told) // 4) and (doubt := self._in_doubt(trials)):
            return doubt.point[:, None]  # only a repeat can tell a lead from noise
        failed = {trial.point.tobytes() for trial in told if trial.failed}
        worth = Belief(points, told).worth()[: candidates.shape[1]].round(9)
        order = np.lexsort((-worth, [point.tobytes() in failed for point in candidates.T]))
        count = 1 if len(told) < ONE_BY_ONE else len(told) // 2
        return candidates[:, np.resize(order[: max(1, len(order) // 3)], count)]

    def choose(self, trials: Sequence[Trial]) -> Trial | None:
        return self.leaders(trials)[1]

    def leaders(self, trials: Sequence[Trial]) -> tuple[Trial, Trial]:
        """The likeliest best of some sound trials, and the best that is sure enough to be kept."""
        belief = Belief(distinct(np.transpose([trial.point for trial in trials])), trials)
        sure = np.ones(len(belief.mean), bool)
        if trials[0].number == 0:  # or else the unadapted policy failed, and anything is better
            needed = self.shared_confidence if trials[0].shared_start else self.confidence
            sure[1:] = belief.chance_to_beat(0)[1:] > needed
        likeliest, kept = belief.mean.argmax(), np.where(sure, belief.mean, -np.inf).argmax()
        firsts = belief.tried.tolist().index
        return trials[firsts(int(likeliest))], trials[firsts(int(kept))]

    def _rematch(self, trials: Sequence[Trial], left: int) -> Array | None:
        """The last trials set the best other member against the unadapted one, on new starts.

        A member can suit one start and no other, as when the start holds a set point.
        """
        good, budget = sound(trials), left + sum(trial.told for trial in trials)
        reserved = 2 * min((budget - EXPLORING) // 2, budget // 4)
        if left > reserved or not 0 < len(good) < ONE_BY_ONE or good[0].number:
            return None
        points = distinct(np.transpose([trial.point for trial in good]))
        if points.shape[1] < 2:
            return None
        belief = Belief(points, good)
        rival, counts = 1 + belief.mean[1:].argmax(), np.bincount(belief.tried)
        if counts[rival] == counts[0] and left == 1:  # it would meet nobody on its start
            return None
        return points[:, rival if counts[rival] <= counts[0] else 0]

    def _in_doubt(self, trials: Sequence[Trial]) -> Trial | None:
        if not 0 < len(good := sound(trials)) < ONE_BY_ONE:
            return None
        likeliest, kept = self.leaders(good)
        return None if likeliest is kept else likeliest
