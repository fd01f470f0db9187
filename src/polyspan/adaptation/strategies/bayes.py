"""The default strategy: challenge the unadapted policy, and leave it only for a proven member."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from polyspan.adaptation.strategies.base import Strategy, allowed, barred_points, points_of, sound
from polyspan.adaptation.strategies.posterior import gains
from polyspan.adaptation.strategies.prior import NO_PRIOR, prior_of
from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array
from polyspan.policy.domains import Domain, distinct
from polyspan.policy.policy import Policy
from polyspan.settings import Fraction

# The allowed risk of a wrong choice, 1 − `confidence`, is multiplied by a factor that depends on
# the number of trials. More trials give luck more chances, and three say little about the noise.
TRIAL_COUNTS = (3, 5, 10, 20)
OWN_START_RISKS, SHARED_START_RISKS = (0.5, 1, 0.5, 0.25), (1, 1, 0.35, 0.1)
PRIOR_LEEWAY = 1.6  # the most by which a table of training returns can multiply that risk
FIRST_OPTIMISM, LAST_OPTIMISM = 3.0, -0.3  # in standard deviations of the gain
PROVEN = 0.999  # a member whose gain is this likely needs no more trials
ONE_BY_ONE = 32  # trials; later ones come in growing batches, since the posterior's cost is cubic
SPREAD = 21  # evenly spread candidates


@dataclass(frozen=True)
class Bayes(Strategy):
    """The default strategy: try promising members, and keep one only if its gain is likely.

    Attributes:
        confidence: After five trials, a member wins only if it beats the unadapted policy with this
            probability. With many more trials, the bar is higher.
        shared_confidence: Takes the place of `confidence` where the trials share their starts.
    """

    confidence: Fraction = 0.93
    shared_confidence: Fraction = 0.91

    def candidates(self, policy: Policy, trials: Sequence[Trial]) -> Array:
        """The points that may be tried next."""
        domain, corners = policy.domain, policy.domain.corners()
        if domain.anchors <= 4:
            return _spread(domain)
        # So few points cannot cover many anchors, so add mixes with the best corner that was tried.
        keys = {corner.tobytes() for corner in corners.T}
        at_corners = [trial for trial in sound(trials) if trial.point.tobytes() in keys]
        best = max(at_corners, key=lambda trial: trial.value or 0, default=trials[0]).point
        return np.hstack([corners, domain.towards(best[:, None], np.array([0.5])), _spread(domain)])

    def propose(
        self, policy: Policy, trials: Sequence[Trial], episodes: int, rng: np.random.Generator
    ) -> Array:
        """The challenger is the member whose gain has the highest upper confidence bound.

        The bound tightens as the trials run out, so early trials explore and late ones confirm.
        The unadapted policy runs whenever the challenger has had more trials than it.
        """
        candidates = np.hstack([self.candidates(policy, trials), points_of(trials)])
        candidates = allowed(distinct(candidates), trials)
        if not (told := [trial for trial in trials if trial.told]):
            return candidates[:, :1]
        points = distinct(np.hstack([policy.point[:, None], candidates, points_of(told)]))
        gain, left = gains(points, told, prior_of(policy, points, told)), episodes - len(trials)
        optimism = np.interp(left, (1, left + len(told)), (LAST_OPTIMISM, FIRST_OPTIMISM))
        ranked = points.T[np.argsort(-(gain.mean + optimism * gain.std).round(9), kind="stable")]

        unadapted, counts = policy.point.tobytes(), Counter(trial.point.tobytes() for trial in told)
        barred = barred_points(trials)
        challengers = [point for point in ranked if point.tobytes() not in barred | {unadapted}]
        if unadapted not in barred and 3 < len(told) < ONE_BY_ONE:
            chances = chances_of_gain(sound(trials))
            proven = {trial.point.tobytes() for trial in chances if chances[trial] > PROVEN}
            challengers = [p for p in challengers if p.tobytes() not in proven] or challengers
        if left == 1 and unadapted not in barred:  # one trial cannot prove a member that is new
            challengers = [p for p in challengers if counts[p.tobytes()]] or challengers
        if not challengers:
            return candidates[:, :1] if unadapted in barred else policy.point[:, None]
        batch = []
        for turn in range(1 if len(told) < ONE_BY_ONE else len(told) // 2):
            point = challengers[turn % min(len(challengers), 1 + round(2 * max(optimism, 0)))]
            if unadapted not in barred and counts[point.tobytes()] > counts[unadapted]:
                point = policy.point
            counts[point.tobytes()] += 1
            batch.append(point)
        return np.transpose(batch)

    def choose(self, trials: Sequence[Trial]) -> Trial | None:
        """The gain must be likely on the trials alone, so a misleading prior can do little."""
        chances = chances_of_gain(trials)
        if trials[0].number:  # the unadapted policy failed or was vetoed, so any member is better
            return next(iter(chances))
        shared, origin = trials[0].shared_start, trials[0].policy.origin
        risk = 1 - (self.shared_confidence if shared else self.confidence)
        shares = SHARED_START_RISKS if shared else OWN_START_RISKS
        risk *= float(np.interp(len(trials), TRIAL_COUNTS, shares))
        informed = chances_of_gain(trials, with_prior=True) if "returns" in origin else chances
        for trial, chance in chances.items():
            if chance > 1 - risk * (PRIOR_LEEWAY if informed[trial] > 1 - risk else 1):
                return trial
            if trial is trials[0]:  # the members that follow are expected to be worse
                break
        return trials[0]


def chances_of_gain(trials: Sequence[Trial], with_prior: bool = False) -> dict[Trial, float]:
    """Each point's first trial, best first, with the probability that it beats `trials[0]`."""
    firsts: dict[bytes, Trial] = {}
    for trial in trials:
        firsts.setdefault(trial.point.tobytes(), trial)
    members = list(firsts.values())
    points = points_of(members)
    prior = prior_of(trials[0].policy, points, trials) if with_prior else NO_PRIOR
    mean, std = gains(points, trials, prior)
    leads = mean.round(9) / std.clip(1e-12)
    order = np.argsort(-mean.round(9), kind="stable")
    return {members[index]: NormalDist().cdf(leads[index]) for index in order}


@functools.lru_cache(maxsize=16)
def _spread(domain: Domain) -> Array:
    return domain.spread(SPREAD)
