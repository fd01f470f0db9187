"""What a worker does for a search: train with some settings, and score the policy."""

import itertools
import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

import jax

from polyspan.errors import SimulationError, TrainingWarning
from polyspan.seeds import stream
from polyspan.settings import fields_of
from polyspan.studies.failures import described
from polyspan.studies.work.base import Result
from polyspan.studies.work.scoring import Scoring
from polyspan.studies.work.training import PolicyTraining
from polyspan.training.run.logger import Callback, Row
from polyspan.training.train import train
from polyspan.tuning.sampling import propose
from polyspan.tuning.space import SearchSpace, Values, values_of, with_values

CHECKS = (1 / 3, 2 / 3)  # the shares of the budget at which a trial may be pruned
FEWEST_RIVALS = 4  # earlier trials that must have come as far, for their median to count
PROGRAMS_KEPT = 25  # a worker frees the compiled programs of so many trials at a time
_trials_begun = itertools.count(1)
Curve = list[float | None]  # the training return at each check, or None if no episode had ended


@dataclass(frozen=True)
class ScoredTraining(PolicyTraining):
    """Its result has a `state`, which is `complete` if it has a `score` too."""

    episodes: int
    scoring_seed: int

    def run(self, policy: None) -> tuple[Result, None]:  # type: ignore[override]
        return self.train_and_score({}, None), None

    def train_and_score(self, values: Values, pruner: "Pruner | None") -> Result:
        began, callback = time.perf_counter(), pruner.callback(self) if pruner else None
        try:
            settings = fields_of(with_values(self.settings, values))
            trained = train(self.task, **settings, callback=callback, workers=0, progress=False)
            result: Result = {"state": "pruned"}
            if not (pruner and pruner.pruned):
                name = "the training task"
                scoring = Scoring(
                    {name: self.task}, self.scoring_seed, self.episodes, self.task.sampled
                )
                returns = scoring.run(trained)[0][name]["returns"]
                result = {"state": "complete", "score": fmean(returns)}
        except SimulationError as error:
            summary, _ = described(error, [self.task], self.plug_ins())
            result = {"state": "diverged", "error": summary}
        return result | {"seconds": time.perf_counter() - began}


@dataclass(frozen=True)
class Trial(ScoredTraining):
    """Trial 0 has the default `settings`. Any other gets its `values` from the earlier results."""

    space: SearchSpace
    number: int
    prune: bool
    values: Values | None = None
    medians: tuple[float, ...] = ()  # the returns to reach at the checks

    def after(self, results: Sequence[Result]) -> "Trial":
        if not self.number:
            return replace(self, values={key: values_of(self.settings)[key] for key in self.space})
        seed = int(stream(self.settings.seed, "proposals").integers(2**32))
        medians = _medians([each["curve"] for each in results]) if self.prune else ()
        return replace(self, values=propose(self.space, results, seed), medians=medians)

    def run(self, policy: None) -> tuple[Result, None]:  # type: ignore[override]
        if next(_trials_begun) % PROGRAMS_KEPT == 0:  # or a long search would fill the memory
            jax.clear_caches()
        pruner = Pruner(self.medians) if self.prune else None
        try:
            with warnings.catch_warnings():
                if self.number:  # a search is meant to try some poor settings
                    warnings.simplefilter("ignore", TrainingWarning)
                result = self.train_and_score(self.values or {}, pruner)
        except Exception as error:
            if not self.number:  # then the settings are not to blame, and the search must stop
                raise
            return self.failed(described(error, [self.task], self.plug_ins())[0]), None
        return result | {"values": self.values, "curve": pruner.curve if pruner else []}, None

    def failed(self, error: str) -> Result:
        return {"state": "failed", "error": error, "values": self.values, "curve": []}


class Pruner:
    """Ends a training whose return at one of the checks is below the earlier trials' median."""

    def __init__(self, medians: Sequence[float]) -> None:
        self.medians, self.pruned = medians, False
        self.curve: Curve = []

    def callback(self, work: ScoredTraining) -> Callback:
        unit, budget = "steps" if work.settings.steps else "episodes", work.settings.budget

        def check(metrics: Row) -> bool:
            for index in range(len(self.curve), len(CHECKS)):
                if CHECKS[index] * budget <= metrics[unit] < budget and not self.pruned:
                    value = metrics["return"]
                    self.curve.append(None if math.isnan(value) else value)
                    self.pruned = index < len(self.medians) and value < self.medians[index]
            return self.pruned

        return check


def _medians(curves: Sequence[Curve]) -> tuple[float, ...]:
    columns = (
        [value for curve in curves for value in curve[index : index + 1] if value is not None]
        for index in range(len(CHECKS))
    )
    return tuple(median(each) if len(each) >= FEWEST_RIVALS else -math.inf for each in columns)
