"""All that is done in the simulator: fitting it, scoring members in it, and growing anchors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyspan.adaptation.simulated.members import Member, member_of, policy_of
from polyspan.adaptation.simulated.progress import progress_bar
from polyspan.adaptation.simulated.scoring import Scorer
from polyspan.arrays import Array
from polyspan.calibration.calibrate import calibrate
from polyspan.calibration.preparation import spaces_of
from polyspan.calibration.result import Calibration
from polyspan.envs.compatibility import check_compatible
from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.policy.domains import MOST_ANCHORS
from polyspan.policy.policy import Policy
from polyspan.recordings.recording import Recording

# Of two trainings' steps, this much may go to training and scoring. The rest is left for fitting.
BUDGET = 1.75
RESERVED = 0.25  # trainings that the first anchor leaves for a second, if trials remain
MOST_STARTS = 8  # old anchors that are compared as the start of a new one


@dataclass
class Simulation:
    given: Task | None  # the simulator, unless a stored search was opened without it
    described: Mapping[str, Any]  # its record
    unadapted: Policy
    subspace: Policy  # with the anchors that were grown so far
    seed: int
    training_steps: int  # of the unadapted policy
    dt: float | None  # the seconds of a step, if the simulator knows them
    progress: bool = True
    fit_record: Mapping[str, Any] | None = None  # the latest calibration, as JSON
    returns: dict[Member, Array] = field(default_factory=dict)  # (starts,) in the fitted simulator
    old_return: float = 0.0  # of the unadapted policy, on the unchanged simulator
    span: float = 0.0  # from an untrained policy's return to that one
    episode_length: int = 1
    steps: int = 0  # that training and scoring have taken
    _calibration: Calibration | None = None

    @classmethod
    def start(cls, simulator: Task, policy: Policy, seed: int, progress: bool) -> "Simulation":
        """Refuse now a simulator that would fail once a trial has been spent."""
        from polyspan.training.grow import training_steps

        if simulator.is_object:
            raise InputError(
                "the simulator must be one that polyspan can make and vary, such as an id, a class "
                "or a function, and not an environment object"
            )
        spaces_of(simulator)
        with simulator.nominal().open(1) as envs:
            check_compatible(policy, envs)
        steps, dt = training_steps(policy, simulator), getattr(simulator.physics_family, "dt", None)
        return cls(simulator, simulator.to_json(), policy, policy, seed, steps, dt, progress)

    @property
    def simulator(self) -> Task:
        if self.given is None:
            raise InputError(
                f"this search uses the simulator {self.described['name']:.200}, which polyspan "
                "cannot make from the folder alone; pass it again, as simulator=... or --simulator"
            )
        return self.given

    @property
    def calibration(self) -> Calibration | None:
        if self._calibration is None and self.fit_record:
            self._calibration = Calibration.from_json(self.fit_record, self.simulator)
        return self._calibration

    @property
    def verdict(self) -> str:
        return self.fit_record["verdict"] if self.fit_record else "unexplained"

    def fit(self, recordings: Sequence[Recording]) -> Calibration:
        options = dict(start=self.calibration, seed=self.seed, progress=self.progress)
        fit = calibrate(self.simulator, recordings, **options)  # type: ignore[arg-type]
        self._calibration, self.fit_record, self.returns = fit, fit.to_json(), {}
        return fit

    def score(self, members: Iterable[Member]) -> None:
        """Add those that are missing to `returns`. A broken episode counts as an untrained one."""
        assert self.calibration
        if not self.span:
            self._measure_span()
        scorer, task = self._scorer(), self.calibration.randomised()
        for member in members:
            if member not in self.returns:
                returns = scorer.returns(policy_of(self.subspace, member), task)
                self.returns[member] = np.nan_to_num(returns, nan=self.old_return - self.span)
        self.steps += scorer.steps

    def grow(self, barred: set[Member], width: float, last: bool) -> Member | None:
        """Add an anchor, unless the budget is spent or no better member is found."""
        from polyspan.adaptation.simulated.retraining import Retraining  # which imports JAX
        from polyspan.training.subspace.anchors import add_anchor

        assert self.calibration
        if self.subspace.domain.anchors == MOST_ANCHORS:
            return None
        anchors = np.eye(self.subspace.domain.anchors)[-MOST_STARTS:]
        self.score(tuple(np.trim_zeros(anchor, "b").tolist()) for anchor in anchors)
        start = max(self.returns, key=lambda m: (m not in barred, self.returns[m].mean()))
        allowed = (BUDGET - RESERVED * (not last and not self.has_grown)) * self.training_steps
        budget, task = int(allowed) - self.steps, self.calibration.randomised(width)
        with progress_bar(self.progress) as report:
            retraining = Retraining(
                task=task,
                scorer=self._scorer(),
                training_steps=self.training_steps,
                budget=budget,
                old_return=self.old_return,
                span=self.span,
                history=self.calibration.delay,
                seed=self.seed + self.steps,
                report=report,
            )
            member = retraining.best_member(policy_of(self.subspace, start))
        self.steps += budget - retraining.budget + retraining.scorer.steps
        if member is None:
            return None
        self.subspace = add_anchor(self.subspace, member, str(self.calibration.task))
        self.score([member_of(self.subspace)])
        return member_of(self.subspace)

    @property
    def has_grown(self) -> bool:
        return self.subspace.domain.anchors > self.unadapted.domain.anchors

    def _scorer(self) -> Scorer:
        one_env = self.unadapted.origin.get("settings", {}).get("algo", {}).get("num_envs") == 1
        return Scorer(self.training_steps, self.episode_length, self.seed, one_env)

    def _measure_span(self) -> None:
        stock = self.simulator.nominal()
        with stock.open(1, randomise=True) as envs:
            self.episode_length = envs.limit or self.episode_length
        scorer = self._scorer()
        poor = scorer.untrained_return(self.unadapted, stock)
        self.old_return = max(scorer.mean(self.unadapted, stock), poor)
        self.span = max(self.old_return - poor, 0.1 * abs(poor), 1e-12)
        self.steps += scorer.steps
