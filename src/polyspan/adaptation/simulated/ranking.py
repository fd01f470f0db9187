"""With a fitted simulator: which member to try next, and which to keep."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from polyspan.adaptation import members
from polyspan.adaptation.members import Member, member_of
from polyspan.adaptation.simulated.simulation import Simulation
from polyspan.adaptation.simulated.weighing import Result, gains, is_mispredicted
from polyspan.adaptation.strategies import Cautious, Strategy
from polyspan.adaptation.trial import Trial

CONFIDENCE = 0.85  # a member is kept only if it beats the unadapted policy with this probability


class Gain(NamedTuple):
    """A member's gain over the unadapted policy, on the real system."""

    mean: float
    std: float


class Ranking:
    """Weighs the members' returns in the simulator against those of the trials."""

    def __init__(self, simulation: Simulation, trials: Sequence[Trial]) -> None:
        self.simulation, self.unadapted = simulation, member_of(simulation.unadapted)
        self.tried, self.barred = tried_in(trials), barred_in(trials)
        self._known = known = list(simulation.returns)  # the unadapted policy is the first
        self._simulated = np.array(list(simulation.returns.values()))
        self._results = [
            Result(known.index(member), t.repeat if t.shared_start else -1 - t.number, t.value)
            for t in trials
            if t.value is not None and (member := member_of(t.policy)) in known
        ]

    @cached_property
    def gains(self) -> dict[Member, Gain]:
        """Best first."""
        simulation = self.simulation
        found = gains(self._simulated, self._results, simulation.verdict, simulation.scale)
        order = np.argsort(-found.mean, stable=True)
        return {self._known[i]: Gain(found.mean[i], found.std[i]) for i in order}

    @property
    def is_mispredicted(self) -> bool:
        return is_mispredicted(self._simulated, self._results, self.simulation.scale)

    def next_member(self, strategy: Strategy) -> Member | None:
        """The most promising member, or the unadapted policy if that has run less often."""
        barred, unadapted = self.barred, self.unadapted
        best = next((member for member in self.gains if member not in barred), None)
        if best is None:
            return None
        goal = best if self.gains[best].mean > 0 or unadapted in barred else unadapted
        if isinstance(strategy, Cautious):
            subspace = self.simulation.subspace
            base = next((m for m in reversed(self.tried) if m not in barred), unadapted)
            way = max(members.distance(subspace, unadapted, end) for end in (goal, base))
            return members.towards(subspace, base, goal, strategy.step * way, barred)
        runs = Counter(self.tried)
        return unadapted if unadapted not in barred and runs[goal] > runs[unadapted] else goal

    def choice(self, strategy: Strategy, trials_left: int) -> Member | None:
        """The best member that very likely beats the unadapted policy, or else that policy.

        One that has not run can win only at the end, and only if no rival has run either.
        """
        unadapted, barred, tried = self.unadapted, self.barred, set(self.tried)
        if tried - {unadapted} or trials_left or isinstance(strategy, Cautious):
            barred = barred | (set(self._known) - tried - {unadapted})
        sure = NormalDist().inv_cdf(CONFIDENCE)
        for member, gain in self.gains.items():
            wins = member == unadapted or unadapted in barred or gain.mean > sure * gain.std
            if wins and member not in barred:
                return member
        return None


def tried_in(trials: Sequence[Trial]) -> list[Member]:
    return [member_of(trial.policy) for trial in trials if trial.told]


def barred_in(trials: Sequence[Trial]) -> set[Member]:
    """Those that have failed or were vetoed."""
    return {member_of(trial.policy) for trial in trials if trial.failed or trial.vetoed}
