"""The ways to use the K episodes. Study files list them under `adaptations`."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from polyspan.adaptation.running import adapt
from polyspan.adaptation.search import SearchWarning
from polyspan.adaptation.search_run import SearchRun
from polyspan.adaptation.strategies import STRATEGIES, Strategy
from polyspan.envs.tasks import Task
from polyspan.errors import SimulationError
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds
from polyspan.settings import build, fields_of, with_valid_keys
from polyspan.studies.work.base import Result, on_variant
from polyspan.studies.work.plug_ins import without_text
from polyspan.studies.work.side_by_side import Request, are_equations, run_side_by_side
from polyspan.training.algorithms import ALGORITHMS, Reinforce
from polyspan.training.train import train

NONE, FINETUNE = "none", "finetune"


class Case(NamedTuple):
    variant: str
    trials: int  # K


class Adapted(NamedTuple):
    policy: Policy
    trials: int = 0  # the episodes that were spent on the variant
    steps: int = 0  # and their steps
    simulator_steps: int = 0  # of training and scoring, beyond those of the policy's training
    fit: str | None = None  # the verdict on the fitted simulator


@dataclass(frozen=True)
class Adapter(ABC):
    """A new kind needs the abstract methods, and its name in `methods.ADAPTERS`."""

    # Whether it only picks a member of the subspace, and so cannot change a policy with one.
    picks_a_member: ClassVar[bool] = False
    runs_trials: ClassVar[bool] = True
    has_simulator: ClassVar[bool] = False  # whether it takes more steps in the training task

    @classmethod
    @abstractmethod
    def from_table(cls, settings: Mapping[str, Any]) -> "Adapter":
        """Make one from its settings in a study file."""

    @abstractmethod
    def to_table(self) -> dict[str, Any]:
        """Its name and settings, for the report."""

    @abstractmethod
    def adapt(self, policy: Policy, variant: Task, trials: int, seed: int, sample: bool) -> Adapted:
        """Spend exactly `trials` episodes on `variant`."""

    def for_task(self, trained: Task) -> "Adapter":
        """This adapter for a policy that was trained on `trained`."""
        return self

    def after(self, results: Sequence[Result]) -> "Adapter":
        """This adapter, completed with the results of the jobs that its job reads."""
        return self

    def adapt_all(
        self,
        policy: Policy,
        variants: Mapping[str, Task],
        cases: Sequence[Case],
        seed: int,
        sample: bool,
    ) -> Mapping[Case, Adapted | SimulationError]:
        """`adapt` in each case. Override this where the cases can share work."""
        results: dict[Case, Adapted | SimulationError] = {}
        for case in cases:
            try:
                with on_variant(case.variant):
                    variant = variants[case.variant]
                    results[case] = self.adapt(policy, variant, case.trials, seed, sample)
            except SimulationError as error:
                results[case] = error
        return results


@dataclass(frozen=True)
class Unadapted(Adapter):
    picks_a_member, runs_trials = True, False

    @classmethod
    def from_table(cls, settings: Mapping[str, Any]) -> Adapter:
        with_valid_keys(settings, (), f"{NONE} setting")
        return cls()

    def to_table(self) -> dict[str, Any]:
        return {"name": NONE}

    def adapt(self, policy: Policy, variant: Task, trials: int, seed: int, sample: bool) -> Adapted:
        return Adapted(policy)


@dataclass(frozen=True)
class FineTuning(Adapter):
    """REINFORCE from the unadapted member, with one update after each episode."""

    algo: Reinforce

    @classmethod
    def from_table(cls, settings: Mapping[str, Any]) -> Adapter:
        free = sorted(fields_of(Reinforce()).keys() - {"num_envs"})
        given = with_valid_keys(settings, free, f"{FINETUNE} setting")
        return cls(build(Reinforce, {"num_envs": 1, "learning_rate": 1e-3} | given, FINETUNE))

    def to_table(self) -> dict[str, Any]:
        return ALGORITHMS.table(self.algo) | {"name": FINETUNE}

    def adapt(self, policy: Policy, variant: Task, trials: int, seed: int, sample: bool) -> Adapted:
        tuned = train(
            variant,
            start=policy,
            algo=self.algo,
            method="single",
            episodes=trials,
            seed=reset_seeds(seed, "fine-tuning", 1)[0],  # so that its starts are not training's
            workers=0,
            progress=False,
        )
        assert tuned.history is not None
        return Adapted(tuned, len(tuned.history.returns), tuned.history.steps)


@dataclass(frozen=True)
class Searching(Adapter):
    """A search of the subspace, as in `polyspan.adapt`. Its name is that of its strategy."""

    picks_a_member = True
    strategy: Strategy

    @classmethod
    def from_table(cls, settings: Mapping[str, Any]) -> Adapter:
        return cls(STRATEGIES.make(settings))

    def to_table(self) -> dict[str, Any]:
        return without_text(STRATEGIES.table(self.strategy))

    def adapt(self, policy: Policy, variant: Task, trials: int, seed: int, sample: bool) -> Adapted:
        found = adapt(policy, variant, trials, seed=seed, strategy=self.strategy, sample=sample)
        return Adapted(found.policy, len(found.trials), found.steps)

    def adapt_all(
        self,
        policy: Policy,
        variants: Mapping[str, Task],
        cases: Sequence[Case],
        seed: int,
        sample: bool,
    ) -> Mapping[Case, Adapted | SimulationError]:
        # The table will show whether the searches helped.
        with warnings.catch_warnings(action="ignore", category=SearchWarning):
            if not are_equations(variants):
                return super().adapt_all(policy, variants, cases, seed, sample)
            runs = {
                case: SearchRun(
                    policy, variants[case.variant], case.trials, seed=seed, strategy=self.strategy
                )
                for case in cases
            }
            while unfinished := {case: run for case, run in runs.items() if not run.search.done}:
                _run_next_trials(policy, variants, unfinished, sample)
            return {case: _result_of(run, case) for case, run in runs.items()}


def _run_next_trials(
    policy: Policy, variants: Mapping[str, Task], runs: Mapping[Case, SearchRun], sample: bool
) -> None:
    asked = {}
    for case, run in runs.items():
        points, seeds = run.ask()
        trials = zip(points.T.tolist(), seeds, strict=True)
        asked[case] = [Request(case.variant, tuple(point), (seed,)) for point, seed in trials]
    requests = [request for each in asked.values() for request in each]
    episodes = run_side_by_side(policy, variants, requests, sample)
    for case, run in runs.items():
        run.tell([episodes[request][0] for request in asked[case]])


def _result_of(run: SearchRun, case: Case) -> Adapted | SimulationError:
    try:
        with on_variant(case.variant):
            found = run.result()
    except SimulationError as error:
        return error
    return Adapted(found.policy, len(found.trials), found.steps)
