"""Saying what a search's choice rests on, and whether luck could explain it."""

from collections.abc import Sequence

import numpy as np

from polyspan.adaptation.members import member_of
from polyspan.adaptation.strategies.base import point_scores
from polyspan.adaptation.strategies.bayes import chances_of_gain
from polyspan.adaptation.trial import Trial
from polyspan.policy.policy import Policy

NO_GAIN = "No member did clearly better than the unadapted policy."
TRY_A_SIMULATOR = " With a simulator (simulator=..., or --simulator), polyspan can train a new one."
UNSURE = "The chosen member's lead over the unadapted policy is small, or may be luck."
BARELY_DIFFERENT = 0.01  # in `Policy.behaviour_distance`
CLEAR_GAIN = 0.02  # as a share of the unadapted result, or of a typical return if that is more
CLEAR_CHANCE = 0.85  # the posterior probability of a gain
MOST_TRIALS = 256  # on which a lead is judged, since the posterior's cost is cubic
NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


def futility(policy: Policy) -> str | None:
    """Why a search by returns is unlikely to help, if that can be seen before the first trial."""
    if policy.domain.anchors == 1:
        return f"This policy has one member, so a search cannot change it.{TRY_A_SIMULATOR}"
    if (distance := policy.behaviour_distance()) < BARELY_DIFFERENT:
        return (
            f"The members barely differ (behaviour distance {distance:.4f}), "
            "so a search is unlikely to help."
        )
    return None


def basis(told: Sequence[Trial], winner: Trial | None, shared_starts: bool) -> str:
    """Such as "five trials, from two starts; the chosen member ran in two trials"."""
    text = _counted(len(told), "trial")
    if not told:
        return text
    starts = len({trial.repeat for trial in told}) if shared_starts else len(told)
    text += f", from {_counted(starts, 'start')}"
    if winner and winner.number:
        chosen = member_of(winner.member)
        runs = sum(member_of(trial.member) == chosen for trial in told)
        text += f"; the chosen member ran in {_counted(runs, 'trial')}"
    return text


def doubt(trials: Sequence[Trial], winner: Trial | None, typical: float) -> str | None:
    """A note on the winner's gain, unless it is clear.

    `trials` are sound, and as a strategy sees them. `typical` is the size of a return.
    """
    if winner is None:
        return NO_GAIN
    unadapted, scores = trials[0], point_scores(trials)
    if unadapted.number:  # the unadapted policy failed or was vetoed, and another did not
        return None
    winner = next(trial for trial in scores if np.array_equal(trial.point, winner.point))
    if winner is unadapted:
        return NO_GAIN
    if scores[winner] - scores[unadapted] <= CLEAR_GAIN * max(abs(unadapted.value or 0), typical):
        return UNSURE
    pair = {unadapted.point.tobytes(), winner.point.tobytes()}
    nearest = sorted(trials, key=lambda trial: (trial.point.tobytes() not in pair, trial.repeat))
    return None if chances_of_gain(nearest[:MOST_TRIALS])[winner] > CLEAR_CHANCE else UNSURE


def _counted(count: int, noun: str) -> str:
    return f"{NUMBERS[count] if count < len(NUMBERS) else f'{count:,}'} {noun}{'s' * (count != 1)}"
