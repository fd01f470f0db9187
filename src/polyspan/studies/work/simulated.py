"""Adapting with a simulator, and its control: as many steps on the unchanged training task."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from polyspan.adaptation.running import adapt
from polyspan.adaptation.search import SearchWarning
from polyspan.envs.ranges import Range
from polyspan.envs.tasks import Task
from polyspan.errors import SimulationError
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds
from polyspan.settings import with_valid_keys
from polyspan.studies.work.adapters import Adapted, Adapter, Case
from polyspan.studies.work.base import Result
from polyspan.studies.work.ranges import ranges_in, with_ranges
from polyspan.training.grow import grow

SIMULATOR, MORE_STEPS = "simulator", "more-steps"


@dataclass(frozen=True)
class Simulating(Adapter):
    """`polyspan.adapt` with the training task as its simulator."""

    has_simulator = True
    unknown: dict[str, Range] | None = None  # ranges to fit, in place of those of training
    simulator: Task | None = field(default=None, kw_only=True)  # set by `for_task`

    @classmethod
    def from_table(cls, settings: Mapping[str, Any]) -> Adapter:
        given = with_valid_keys(settings, ["unknown"], f"{SIMULATOR} setting")
        return cls(ranges_in(given["unknown"], "unknown") if given else None)

    def to_table(self) -> dict[str, Any]:
        ranges = {name: each.to_json() for name, each in (self.unknown or {}).items()}
        return {"name": SIMULATOR} | ({} if self.unknown is None else {"unknown": ranges})

    def for_task(self, trained: Task) -> "Simulating":
        if self.unknown is None:
            return replace(self, simulator=trained)
        return replace(self, simulator=with_ranges(trained.nominal(), self.unknown))

    def adapt(self, policy: Policy, variant: Task, trials: int, seed: int, sample: bool) -> Adapted:
        assert self.simulator
        options: dict[str, Any] = dict(seed=seed, sample=sample, progress=False)
        with warnings.catch_warnings(action="ignore", category=SearchWarning):
            found = adapt(policy, variant, trials, simulator=self.simulator, **options)
        fit = found.calibration.verdict if found.calibration else None
        return Adapted(found.policy, len(found.trials), found.steps, found.simulator_steps, fit)


@dataclass(frozen=True)
class MoreSteps(Adapter):
    """Goes on training on the training task, for the mean steps that `Simulating` took.

    As in the simulator, a new anchor is fine-tuned, and it is kept only if it scores better.
    """

    has_simulator, runs_trials = True, False
    task: Task | None = None  # set by `for_task`
    steps: int = 0  # set by `after`

    @classmethod
    def from_table(cls, settings: Mapping[str, Any]) -> Adapter:
        with_valid_keys(settings, (), f"{MORE_STEPS} setting")
        return cls()

    def to_table(self) -> dict[str, Any]:
        return {"name": MORE_STEPS}

    def for_task(self, trained: Task) -> Adapter:
        return replace(self, task=trained)

    def after(self, results: Sequence[Result]) -> Adapter:
        taken = [score["simulator_steps"] for result in results for score in result.values()]
        return replace(self, steps=round(fmean(taken)))

    def adapt(self, policy: Policy, variant: Task, trials: int, seed: int, sample: bool) -> Adapted:
        assert self.task
        if not self.steps:
            return Adapted(policy)
        seed = reset_seeds(seed, MORE_STEPS, 1)[0]  # so that its starts are not training's
        grown = grow(policy, self.task, steps=self.steps, seed=seed, workers=0, progress=False)
        assert grown.history is not None
        return Adapted(grown, simulator_steps=grown.history.steps)

    def adapt_all(
        self,
        policy: Policy,
        variants: Mapping[str, Task],
        cases: Sequence[Case],
        seed: int,
        sample: bool,
    ) -> Mapping[Case, Adapted | SimulationError]:
        """It meets no variant, so one training serves all of them."""
        adapted = self.adapt(policy, variants[cases[0].variant], 0, seed, sample)
        return dict.fromkeys(cases, adapted)
