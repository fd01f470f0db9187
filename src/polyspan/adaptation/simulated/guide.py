"""The guide of a search that has a simulator: when to fit it, and when to grow an anchor."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from polyspan.adaptation import members
from polyspan.adaptation.folder import Files, Record
from polyspan.adaptation.members import Member, member_of, policy_of
from polyspan.adaptation.planner import ByReturns, Planner, Proposal, Situation
from polyspan.adaptation.records import Count, load_logs, store_logs
from polyspan.adaptation.simulated import remarks
from polyspan.adaptation.simulated.ranking import Ranking, barred_in, tried_in
from polyspan.adaptation.simulated.simulation import Simulation
from polyspan.adaptation.simulated.source import Source
from polyspan.adaptation.simulated.storing import simulation_record, stored_simulation
from polyspan.adaptation.start import Start
from polyspan.adaptation.trial import Trial
from polyspan.envs.tasks import Environment
from polyspan.errors import TooFewSteps
from polyspan.policy.domains import Simplex
from polyspan.policy.loading import AnyController, as_agent
from polyspan.policy.policy import Policy
from polyspan.recordings.recording import Recording
from polyspan.settings import checked

NOTICEABLE = 0.03  # of `Simulation.span`; a smaller change of a return calls for no new anchor
WIDER = 2.0  # an anchor that replaces a disappointing one trains on ranges this much wider
# We fit again if a new log's error exceeds SURPRISE × that of the fitted logs + LEAST_ERROR.
SURPRISE, LEAST_ERROR = 1.25, 1e-4


@dataclass
class Guide(Planner):
    """Until a fit is good enough to train in, it leaves the decisions to the search's strategy."""

    topics = (*remarks.TOPICS, *ByReturns.topics)

    simulation: Simulation
    recordings: tuple[Recording, ...] = ()  # from before the search
    fitted: tuple[int, ...] = ()  # the trials whose logs the last fit had
    seen: tuple[int, ...] = ()  # those, and the later trials whose logs it predicts well enough
    trusted: bool = False  # whether a fit has been good enough to train in
    findings: list[str] = field(default_factory=list)  # remarks on the last fit and training

    @classmethod
    def begin(
        cls,
        simulator: Environment,
        given: AnyController,
        logs: Any,
        log_options: Mapping[str, Any],
        *,
        residual: Any,
        algo: Any,
        seed: int,
        progress: bool,
    ) -> Self:
        """All that can be refused is refused before a controller is imitated."""
        start = given if isinstance(given, Start) else None
        agent = start.policy if start else as_agent(given)
        source = Source.checked(simulator, agent, algo)
        policy = agent if isinstance(agent, Policy) else None
        recordings = () if logs is None else source.read(logs, policy, log_options)
        start = start or Start.in_simulator(
            agent, source.task, residual, progress, algo=algo, seed=seed
        )
        return cls(Simulation.begin(source, start, algo, seed, progress), recordings)

    @classmethod
    def from_record(cls, record: Record, files: Files, start: Start, seed: int) -> Self:
        return cls(
            stored_simulation(record, files, start, seed),
            load_logs(record["logs"], files),
            checked("fitted", record["fitted"], tuple[Count, ...]),
            checked("seen", record["seen"], tuple[Count, ...]),
            checked("trusted", record["trusted"], bool),
            list(checked("findings", record["findings"], tuple[str, ...])),
        )

    def to_record(self, files: Files) -> Record:
        record = {name: getattr(self, name) for name in ("fitted", "seen", "trusted", "findings")}
        logs = store_logs(self.recordings, "earlier", files)
        return simulation_record(self.simulation, files) | record | {"logs": logs}

    def read(self, logs: Any, options: Mapping[str, Any]) -> tuple[Recording, ...]:
        return self.simulation.source.read(logs, self.simulation.unadapted, options)

    def forget_fit(self) -> None:
        """A told trial has a new log, so the next update fits again."""
        self.fitted = self.seen = ()

    def is_behind(self, now: Situation) -> bool:
        unscored = set(tried_in(now.trials)) - self.simulation.returns.keys()
        return self._has_new_logs(now.trials) or bool(self.trusted and unscored)

    def update(self, now: Situation) -> None:
        if own := self.simulation.start.own:
            own.require()  # now, and not after the fit
        simulation = replace(self.simulation, returns=dict(self.simulation.returns))
        draft = replace(self, simulation=simulation, findings=list(self.findings))
        draft._update(now.trials, now.left)
        vars(self).update(vars(draft))
        simulation.start.reset_controller()

    def propose(self, now: Situation) -> list[Proposal]:
        """One at a time, since each log may change the fit."""
        simulation, tried = self.simulation, tried_in(now.trials)
        if self.trusted and (member := Ranking(simulation, now.trials).next_member(now.strategy)):
            simulation.score([member])
            simulation.start.reset_controller()
            policy, repeat = self._policy(member, now.trials), Counter(tried)[member]
            proposal = Proposal(policy, repeat, simulation.predicted(member))
        else:
            proposal = self._by_returns.propose(now)[0]
        last = tried[-1] if tried else self._unadapted
        distance = members.distance(simulation.subspace, last, member_of(proposal.policy))
        return [proposal._replace(distance=distance)]

    def choose(self, now: Situation) -> Policy | None:
        if member := self._choice(now):
            return self._policy(member, now.trials)
        return self._by_returns.choose(now)

    def remarks(self, now: Situation) -> list[str]:
        simulation, final = self.simulation, not (now.left or self.is_behind(now))
        if not self.trusted:
            return [*self.findings, *(self._by_returns.remarks(now) if final else ())]
        found, policy = list(self.findings), self.choose(now) if final else simulation.subspace
        if final and policy and member_of(policy) == self._unadapted:
            found += [remarks.NOT_CONFIRMED] * simulation.has_grown
        elif final and policy and member_of(policy) not in tried_in(now.trials):
            found.append(remarks.UNCHECKED)
        if final and Ranking(simulation, now.trials).is_mispredicted:
            found.append(remarks.MISPREDICTED)
        if policy and policy.history_length > simulation.unadapted.history_length:
            found.append(remarks.history(policy.history_length))
        elif policy and (own := simulation.start.own) and not own.stood_for_by(policy):
            found += [remarks.HAS_STATE] * bool(policy.step.carry_size)
        return found

    def basis(self, of_trials: str) -> str:
        if not (self.trusted and (fit := self.simulation.fit_record)):
            return of_trials
        return f"a simulator fitted to {fit['steps']:,} steps ({fit['verdict']}), and {of_trials}"

    def predicted(self, now: Situation) -> tuple[float, float] | None:
        """The mean returns of the unadapted policy and of the choice, in the fitted simulator."""
        if member := self._choice(now):
            return self.simulation.predicted(self._unadapted), self.simulation.predicted(member)
        return None

    def policy_at(self, point: Sequence[float]) -> Policy:
        """A point of another size is the weights of the anchors that there were at its trial."""
        if len(point) == self.simulation.unadapted.domain.size:
            return self.simulation.unadapted.at(point)
        return self._policy(members.named(Simplex(len(point)).checked(point)))

    @cached_property
    def _by_returns(self) -> ByReturns:
        return ByReturns(self.simulation.unadapted, self.simulation.seed, advice="")

    @property
    def _unadapted(self) -> Member:
        return member_of(self.simulation.unadapted)

    def _has_new_logs(self, trials: Sequence[Trial]) -> bool:
        """Before the first attempt at a fit, the recordings from before the search are new."""
        never_tried = not (self.simulation.fit_record or self.findings)
        return never_tried or any(t.recordings and t.number not in self.seen for t in trials)

    def _needs_fit(self, trials: Sequence[Trial]) -> bool:
        """A member's first log is always fitted, and its later ones only if they are mispredicted.

        That saves time, since a fit is slow.
        """
        fitted = [trial for trial in trials if trial.number in self.fitted]
        new = [trial for trial in trials if trial.recordings and trial.number not in self.seen]
        if not (self.trusted and set(tried_in(new)) <= set(tried_in(fitted))):
            return True
        error = self.simulation.prediction_error
        usual = error([*self.recordings, *_logs(fitted)])
        return any(error(each.recordings) > SURPRISE * usual + LEAST_ERROR for each in new)

    def _update(self, trials: Sequence[Trial], left: int) -> None:
        """Fit the new logs, and grow an anchor if they call for one."""
        simulation, first = self.simulation, not self.trusted
        before = {member: simulation.predicted(member) for member in simulation.returns}
        refitted = self._has_new_logs(trials) and self._needs_fit(trials) and self._fit(trials)
        self.seen = tuple(trial.number for trial in trials if trial.recordings)
        if self.trusted:
            simulation.score([self._unadapted, *before, *tried_in(trials)])
            if refitted:
                self._grow_if_needed(trials, before, first, left)

    def _fit(self, trials: Sequence[Trial]) -> bool:
        """Fit the simulator to all the logs. False if they are missing or too short."""
        simulation, logged = self.simulation, [trial for trial in trials if trial.recordings]
        recordings = [*self.recordings, *_logs(logged)]
        self.fitted = tuple(trial.number for trial in logged)
        if not recordings:
            self.findings = [remarks.NO_LOG]
            return False
        simulation.episode_length = max(simulation.episode_length, *map(len, recordings))
        try:
            fit = simulation.fit(recordings)
        except TooFewSteps:
            if not self.trusted:
                self.findings = [remarks.TOO_SHORT]
            return False
        # Unless this fit leads to a new training, what the last one found still holds.
        self.findings = [each for each in self.findings if each == remarks.NO_ANCHOR]
        if fit.verdict == "unexplained":
            self.findings.append(remarks.unexplained(fit.mistake, self.trusted))
        elif fit.verdict == "partial":
            self.findings.append(remarks.PARTIAL)
        self.trusted |= fit.verdict != "unexplained"
        return True

    def _grow_if_needed(
        self, trials: Sequence[Trial], before: dict[Member, float], first: bool, left: int
    ) -> None:
        """Grow an anchor after the `first` usable fit, and later only if the best one is in doubt.

        It is in doubt if it failed, if its gain is under half of the predicted one, or if the new
        fit has moved its predicted return. `before` holds the predictions of the previous fit.
        """
        simulation, fit = self.simulation, self.simulation.calibration
        assert fit
        trained_on = simulation.unadapted.origin.get("env", {}).get("name")
        # A controller was never trained, so it may gain on an unchanged system too.
        is_same_system = trained_on == str(simulation.simulator.nominal()) and not fit.changed
        if is_same_system and not simulation.is_untrained:
            self.findings += [remarks.UNCHANGED] * (not simulation.has_grown)
            return
        width = 1.0
        if not first:
            favourite = max(before, key=before.__getitem__)
            noticeable = NOTICEABLE * simulation.span
            predicted = simulation.predicted(favourite) - simulation.predicted(self._unadapted)
            gain = Ranking(simulation, trials).gains[favourite].mean
            disappointed = favourite in barred_in(trials) or gain < predicted / 2 - noticeable
            surprised = abs(simulation.predicted(favourite) - before[favourite]) > noticeable
            if not left or fit.verdict == "unexplained" or not (disappointed or surprised):
                return
            width = WIDER if disappointed else width
        simulation.grow(barred_in(trials), width, last=left < 2)
        self.findings = [each for each in self.findings if each != remarks.NO_ANCHOR]
        self.findings += [remarks.NO_ANCHOR] * (not simulation.has_grown)

    def _policy(self, member: Member, trials: Sequence[Trial] = ()) -> Policy:
        """An old member stays in the old subspace, which may have no history."""
        unadapted = self.simulation.unadapted
        if len(member) > unadapted.domain.anchors:
            return policy_of(self.simulation.subspace, member)
        known = unadapted, *(trial.policy for trial in trials)
        return next((p for p in known if member_of(p) == member), policy_of(unadapted, member))

    def _choice(self, now: Situation) -> Member | None:
        if not self.trusted:
            return None
        return Ranking(self.simulation, now.trials).choice(now.strategy, now.left)


def _logs(trials: Sequence[Trial]) -> list[Recording]:
    return [each for trial in trials for each in trial.recordings]
