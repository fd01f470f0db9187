"""All that is done in the simulator: fitting it, scoring members in it, and growing anchors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from polyspan.adaptation.members import Member, member_of, named, policy_of
from polyspan.adaptation.simulated.progress import announce, progress_bar
from polyspan.adaptation.simulated.scoring import Scorer, scale_of
from polyspan.adaptation.simulated.source import Source
from polyspan.adaptation.start import Start
from polyspan.arrays import Array
from polyspan.envs.tasks import Task
from polyspan.policy.agent import Agent
from polyspan.policy.domains import MOST_ANCHORS
from polyspan.policy.policy import Policy
from polyspan.recordings.recording import Recording

if TYPE_CHECKING:  # telling a result must be quick, and needs no calibration
    from polyspan.calibration.result import Calibration

# Both are multiples of the steps that trained the unadapted policy. Training and scoring may take
# BUDGET, so that with fitting the whole stays under twice those steps.
BUDGET = 1.75
RESERVED = 0.25  # what the first anchor leaves for a second, if trials remain
MOST_STARTS = 8  # old anchors that are compared as the start of a new one


@dataclass
class Simulation:
    source: Source
    start: Start
    subspace: Policy  # with the anchors that were grown so far
    seed: int
    training_steps: int  # of the unadapted policy
    progress: bool = True
    algo: Any = None  # as `train` takes it; None for the unadapted policy's own
    fit_record: Mapping[str, Any] | None = None  # the latest calibration, as JSON
    returns: dict[Member, Array] = field(default_factory=dict)  # (starts,) in the fitted simulator
    old_return: float = 0.0  # of the unadapted policy, on the unchanged simulator
    span: float = 0.0  # `old_return` less an untrained policy's return; 0 until it is measured
    episode_length: int = 1
    steps: int = 0  # that training and scoring have taken
    _calibration: "Calibration | None" = None

    @classmethod
    def begin(
        cls, source: Source, start: Start, algo: Any, seed: int, progress: bool
    ) -> "Simulation":
        from polyspan.training.grow import training_steps

        steps = training_steps(start.policy, source.task, algo)
        return cls(source, start, start.policy, seed, steps, progress, algo)

    @property
    def unadapted(self) -> Policy:
        return self.start.policy

    @property
    def is_untrained(self) -> bool:
        """Whether the unadapted policy only stands for a controller, or imitates one."""
        return "imitation" in self.unadapted.origin and self.unadapted.domain.anchors == 1

    @property
    def simulator(self) -> Task:
        return self.source.task

    @property
    def calibration(self) -> "Calibration | None":
        if self._calibration is None and self.fit_record:
            from polyspan.calibration.result import Calibration

            self._calibration = Calibration.from_json(self.fit_record, self.simulator)
        return self._calibration

    @property
    def verdict(self) -> str:
        return self.fit_record["verdict"] if self.fit_record else "unexplained"

    @property
    def scale(self) -> float:
        """What a gain over the unadapted policy is measured against."""
        unadapted = self.returns[member_of(self.unadapted)]
        return scale_of(self.span, self.old_return, float(unadapted.mean()))

    def predicted(self, member: Member) -> float:
        return float(self.returns[member].mean())

    def fit(self, recordings: Sequence[Recording]) -> "Calibration":
        from polyspan.calibration.calibrate import calibrate

        simulator, start = self.simulator, self.calibration
        announce(self.progress, f"Fitting the simulator to {sum(map(len, recordings)):,} steps")
        fit = calibrate(simulator, recordings, start=start, seed=self.seed, progress=self.progress)
        self._calibration, self.fit_record, self.returns = fit, fit.to_json(), {}
        return fit

    def prediction_error(self, recordings: Sequence[Recording]) -> float:
        """The fit's mean error over the steps that it can predict, or 0 if there are none."""
        assert self.calibration
        errors = np.concatenate([self.calibration.prediction_errors(each) for each in recordings])
        known = errors[np.isfinite(errors)]
        return float(known.mean()) if known.size else 0.0

    def score(self, members: Iterable[Member]) -> None:
        """Add those that are missing to `returns`. A broken episode counts as an untrained one."""
        assert self.calibration
        if not self.span:
            self._measure_span()
        scorer, task = self._scorer(), self.calibration.randomised()
        for member in members:
            if member not in self.returns:
                returns = scorer.returns(self._runnable(policy_of(self.subspace, member)), task)
                self.returns[member] = np.nan_to_num(returns, nan=self.old_return - self.span)
        self.steps += scorer.steps

    def grow(self, barred: set[Member], width: float, last: bool) -> None:
        """Add an anchor, unless the budget is spent or no better member is found.

        It starts from a member that is not `barred`, if there is one. `width` scales the ranges
        that it trains on. The `last` one may spend all that is left of the budget.
        """
        from polyspan.adaptation.simulated.retraining import Retraining  # which imports JAX
        from polyspan.training.subspace.anchors import add_anchor

        assert self.calibration
        if self.subspace.domain.anchors == MOST_ANCHORS:
            return
        anchors = np.eye(self.subspace.domain.anchors)[-MOST_STARTS:]
        self.score(map(named, anchors))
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
                algo=self.algo,
                untrained=self.is_untrained and not self.has_grown,
            )
            member = retraining.best_member(policy_of(self.subspace, start))
        self.steps += budget - retraining.budget + retraining.scorer.steps
        if member is not None:
            self.subspace = add_anchor(self.subspace, member, str(self.calibration.task))
            self.score([member_of(self.subspace)])

    @property
    def has_grown(self) -> bool:
        return self.subspace.domain.anchors > self.unadapted.domain.anchors

    def _runnable(self, policy: Policy) -> Policy | Agent:
        own = self.start.own
        return own.agent if own and own.stood_for_by(policy) else policy

    def _scorer(self) -> Scorer:
        one_env = self.unadapted.origin.get("settings", {}).get("algo", {}).get("num_envs") == 1
        return Scorer(self.training_steps, self.episode_length, self.seed, one_env)

    def _measure_span(self) -> None:
        stock = self.simulator.nominal()
        with stock.open(1, randomise=True) as envs:
            self.episode_length = envs.limit or self.episode_length
        scorer = self._scorer()
        good = scorer.mean(self._runnable(self.unadapted), stock)
        # An episode that reaches its goal may end long before the limit.
        self.episode_length = max(scorer.steps // len(scorer.seeds), self.episode_length // 5, 1)
        poor = scorer.untrained_return(self.unadapted, stock)
        self.old_return = max(good, poor)
        self.span = max(self.old_return - poor, 0.1 * abs(poor), 1e-12)
        self.steps += scorer.steps
