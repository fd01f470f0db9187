"""The guide of a search that has a simulator: which member to try next, and which to keep."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from polyspan.adaptation.simulated import members
from polyspan.adaptation.simulated.members import Member, member_of, policy_of
from polyspan.adaptation.simulated.simulation import Simulation
from polyspan.adaptation.simulated.weighing import Result, gains
from polyspan.adaptation.trial import Trial
from polyspan.envs.tasks import Environment, task
from polyspan.errors import TooFewSteps
from polyspan.policy.policy import Policy
from polyspan.recordings.reading import read_logs
from polyspan.recordings.recording import Recording

CONFIDENCE = 0.85  # that the member which is kept beats the unadapted policy
NOTICEABLE = 0.03  # of the range of returns: a new fit that moves a prediction more is a surprise
WIDER = 2.0  # the ranges for an anchor that replaces one which disappointed

FALLBACK = "so the search goes by returns alone"
PARTIAL = "The fitted simulator explains only part of the logs, so anchors train on wide ranges."
UNCHANGED = "The logs show no difference from the simulator, so no anchor was trained."
NOT_CONFIRMED = "The trials did not confirm the new anchor's gain, so the unadapted policy stays."
UNCHECKED = (
    "The chosen policy has run only in the fitted simulator: no trial has checked it on the system."
)
HISTORY = (
    "The system has a delay, so the chosen policy sees its last {} steps. Run each episode with "
    "`policy.start()`; an exported model takes and returns a state."
)
NO_ANCHOR = "Training in the fitted simulator found no better member."


class Proposal(NamedTuple):
    policy: Policy
    repeat: int
    predicted: float
    distance: float


@dataclass
class Guide:
    """The trials that it is given are told or vetoed, and a higher value is better in them."""

    simulation: Simulation
    recordings: tuple[Recording, ...]  # from before the search
    note: Callable[[str], None]
    fitted: list[int] = field(default_factory=list)  # the trials whose logs the last fit had
    trusted: bool = False  # whether a fit has been good enough to train in

    @classmethod
    def start(
        cls,
        simulator: Environment,
        policy: Policy,
        logs: Any,
        seed: int,
        progress: bool,
        note: Callable[[str], None],
    ) -> "Guide":
        guide = cls(Simulation.start(task(simulator), policy, seed, progress), (), note)
        guide.recordings = () if logs is None else guide.read(logs, {})
        return guide

    @property
    def basis(self) -> str:
        fit = self.simulation.fit_record or {}
        return f"and a simulator fitted to {fit['steps']:,} steps (verdict: {fit['verdict']})"

    def read(self, logs: Any, options: Mapping[str, Any]) -> tuple[Recording, ...]:
        policy, dt = self.simulation.unadapted, self.simulation.dt
        options = {"simulator_dt": dt, **options} if dt else options
        return tuple(read_logs(logs, policy.observation_space, policy.action_space, **options))

    def forget(self) -> None:
        """A trial has a new log, so the next update fits again."""
        self.fitted = []

    def update(self, trials: Sequence[Trial], left: int) -> None:
        """The slow step. If it fails or is interrupted, it changes nothing, and can be repeated."""
        simulation = replace(self.simulation, returns=dict(self.simulation.returns))
        draft = replace(self, simulation=simulation)
        draft._update(trials, left)
        vars(self).update(vars(draft))

    def _update(self, trials: Sequence[Trial], left: int) -> None:
        """Fit the new logs, and grow an anchor if they call for one."""
        simulation, logged = self.simulation, [trial for trial in trials if trial.recordings]
        first = not self.trusted
        news = [t for t in logged if t.number not in self.fitted]
        known = {member_of(trial.policy) for trial in logged if trial.number in self.fitted}
        untried = (
            simulation.fit_record is None and not self.fitted and (self.recordings or not logged)
        )
        # More of a member that the fit has already seen would hardly change it.
        if any(first or member_of(t.policy) not in known for t in news) or untried:
            before = {member: returns.mean() for member, returns in simulation.returns.items()}
            self._fit([*self.recordings, *(each for t in logged for each in t.recordings)])
            self.fitted = [trial.number for trial in logged]
            if self.trusted:
                simulation.score([member_of(simulation.unadapted), *before, *self._tried(trials)])
                self._grow_if_needed(trials, before, first, left)
        elif self.trusted:
            simulation.score(self._tried(trials))

    def propose(self, trials: Sequence[Trial], step: float | None) -> Proposal | None:
        """The most promising member, or the unadapted policy if that has run less often.

        `step` limits the distance from the last trial, as a share of the whole way.
        """
        if not self.trusted:
            return None
        simulation, barred = self.simulation, _barred(trials)
        unadapted, counts = member_of(simulation.unadapted), Counter(self._tried(trials))
        rivals = [m for m, gain, _ in self._ranked(trials) if m not in barred and gain > 0]
        if not rivals and unadapted in barred:
            rivals = [m for m, _, _ in self._ranked(trials) if m not in barred]
            if not rivals:
                return None
        member = rivals[0] if rivals else unadapted
        if unadapted not in barred and counts[member] > counts[unadapted] and not step:
            member = unadapted
        ran = [member_of(trial.policy) for trial in trials if trial.told] or [unadapted]
        if step:
            base = next((m for m in reversed(ran) if m not in barred), unadapted)
            most = step * members.distance(simulation.subspace, unadapted, member)
            nearer = members.towards(simulation.subspace, base, member, most)
            member = base if nearer in barred else nearer
            simulation.score([member])
        predicted = float(simulation.returns[member].mean())
        distance = members.distance(simulation.subspace, ran[-1], member)
        return Proposal(self.policy(member), counts[member], predicted, distance)

    def best(self, trials: Sequence[Trial], untried_may_win: bool, final: bool) -> Policy | None:
        """The policy to keep, or None if all have failed. A `final` choice says what it lacks."""
        if (member := self._choice(trials, untried_may_win)) is None:
            return None
        policy, unadapted = self.policy(member), self.simulation.unadapted
        runs = Counter(self._tried(trials))
        if final and policy is unadapted:
            if self.simulation.has_grown:
                self.note(NOT_CONFIRMED)
        elif final:
            if not runs[member]:
                self.note(UNCHECKED)
            if policy.history_length > unadapted.history_length:
                self.note(HISTORY.format(policy.history_length))
        return policy

    def winner(
        self, trials: Sequence[Trial], originals: Sequence[Trial], untried_may_win: bool
    ) -> Trial | None:
        """The first of the `originals` of the `trials` that ran the chosen member."""
        member = self._choice(trials, untried_may_win)
        return next((t for t in originals if t.told and member_of(t.policy) == member), None)

    def policy_at(self, point: Sequence[float]) -> Policy:
        """That of a stored trial, which has the point of the subspace at its time."""
        unadapted = self.simulation.unadapted
        if np.array_equal(point, unadapted.point):
            return unadapted
        return self.policy(tuple(np.trim_zeros(np.array(point, float), "b").tolist()))

    def _choice(self, trials: Sequence[Trial], untried_may_win: bool) -> Member | None:
        """The best member that very likely beats the unadapted policy, or else that policy."""
        unadapted, barred = member_of(self.simulation.unadapted), _barred(trials)
        tried = set(self._tried(trials))
        if tried - {unadapted} or not untried_may_win:
            barred |= self.simulation.returns.keys() - tried - {unadapted}
        sure = NormalDist().inv_cdf(CONFIDENCE)
        for member, gain, std in self._ranked(trials):
            wins = member == unadapted or unadapted in barred or gain > sure * std
            if wins and member not in barred:
                return member
        return None

    def policy(self, member: Member) -> Policy:
        """An old member stays in the old subspace, which may have no history."""
        unadapted = self.simulation.unadapted
        if member == member_of(unadapted):
            return unadapted
        is_old = len(member) <= unadapted.domain.anchors
        return policy_of(unadapted if is_old else self.simulation.subspace, member)

    def _fit(self, recordings: list[Recording]) -> None:
        if not recordings:
            self.note(f"No trial has a log yet, {FALLBACK}.")
            return
        simulation = self.simulation
        simulation.episode_length = max(simulation.episode_length, *map(len, recordings))
        try:
            fit = simulation.fit(recordings)
        except TooFewSteps:
            self.note(f"The logs are too short to fit the simulator yet, {FALLBACK}.")
            return
        if fit.verdict == "unexplained":
            why = f" ({fit.mistake})" if fit.mistake else ""
            then = "so it is trusted less" if self.trusted else FALLBACK
            self.note(f"The simulator cannot explain the logs{why}, {then}.")
        elif fit.verdict == "partial":
            self.note(PARTIAL)
        self.trusted |= fit.verdict != "unexplained"

    def _grow_if_needed(
        self, trials: Sequence[Trial], before: dict[Member, float], first: bool, left: int
    ) -> None:
        simulation, fit = self.simulation, self.simulation.calibration
        assert fit
        trained_on = simulation.unadapted.origin.get("env", {}).get("name")
        if not fit.changed and trained_on == str(simulation.simulator.nominal()):
            self.note(UNCHANGED)
            return
        width = 1.0
        if not first:
            favourite, noticeable = (
                max(before, key=before.__getitem__),
                NOTICEABLE * simulation.span,
            )
            predicted = simulation.returns[favourite].mean() - self._predicted_unadapted()
            gain = next(gain for member, gain, _ in self._ranked(trials) if member == favourite)
            disappointed = favourite in _barred(trials) or gain < predicted / 2 - noticeable
            surprised = abs(simulation.returns[favourite].mean() - before[favourite]) > noticeable
            if not left or fit.verdict == "unexplained" or not (disappointed or surprised):
                return
            width = WIDER if disappointed else width
        if not simulation.grow(_barred(trials), width, last=left < 2) and not simulation.has_grown:
            self.note(NO_ANCHOR)

    def _predicted_unadapted(self) -> float:
        return float(self.simulation.returns[member_of(self.simulation.unadapted)].mean())

    def _tried(self, trials: Sequence[Trial]) -> list[Member]:
        return [member_of(trial.policy) for trial in trials if trial.told]

    def _ranked(self, trials: Sequence[Trial]) -> list[tuple[Member, float, float]]:
        """Each member with its gain over the unadapted policy and that gain's deviation."""
        simulation = self.simulation
        known = list(simulation.returns)  # the unadapted policy comes first
        results = [
            Result(known.index(member), t.repeat if t.shared_start else -1 - t.number, t.value)
            for t in trials
            if t.value is not None and (member := member_of(t.policy)) in known
        ]
        simulated = np.array(list(simulation.returns.values()))
        found = gains(simulated, results, simulation.verdict, simulation.span)
        return [
            (known[i], found.mean[i], found.std[i]) for i in np.argsort(-found.mean, stable=True)
        ]


def _barred(trials: Sequence[Trial]) -> set[Member]:
    return {member_of(trial.policy) for trial in trials if trial.failed or trial.vetoed}
