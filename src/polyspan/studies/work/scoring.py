"""The protocol: spend exactly K episodes on a variant, then score on fresh ones."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from polyspan.adaptation.running import open_for
from polyspan.envs.episodes import Episode, run_episodes
from polyspan.errors import SimulationError
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds
from polyspan.studies.work.adapters import Adapted, Adapter, Case, Searching, Unadapted
from polyspan.studies.work.base import Measurement, Result, on_variant
from polyspan.studies.work.plug_ins import users_own
from polyspan.studies.work.side_by_side import MOST_ENVS, Request, are_equations, run_side_by_side

Key = TypeVar("Key", bound=Hashable)
MOST_SYSTEMS = 256  # of a built-in task, at once


@dataclass(frozen=True)
class Scoring(Measurement):
    """The result for a variant has the returns after K trials, and their mean at each `curve` K."""

    adapter: Adapter = field(default_factory=Unadapted)
    trials: int = 0
    curve: tuple[int, ...] = ()  # values of K, each of which gets an adaptation of its own

    def run(self, policy: Policy) -> tuple[Result, None]:
        counts = dict.fromkeys((self.trials, *self.curve))
        cases = [Case(name, count) for name in self.variants for count in counts]
        results = self.adapter.adapt_all(policy, self.variants, cases, self.seed, self.sample)
        for case, each in results.items():
            if case.trials == self.trials and isinstance(each, SimulationError):
                raise each
        adapted = {case: each for case, each in results.items() if isinstance(each, Adapted)}
        episodes = fresh_episodes(self, {c: (c.variant, a.policy) for c, a in adapted.items()})

        result = {}
        for name in self.variants:
            case = Case(name, self.trials)
            result[name] = {
                "returns": checked_returns(episodes[case], name),
                "point": adapted[case].policy.point.tolist(),
                "trials": adapted[case].trials,
                "trial_steps": adapted[case].steps,
                "simulator_steps": adapted[case].simulator_steps,
                "fit": adapted[case].fit,
                "curve": [mean_return(episodes.get(Case(name, k), [])) for k in self.curve],
            }
        return result, None

    def after(self, results: Sequence[Result]) -> "Scoring":
        return replace(self, adapter=self.adapter.after(results))

    def plug_ins(self) -> list[object]:
        return users_own(self.adapter.strategy) if isinstance(self.adapter, Searching) else []


def fresh_episodes(
    work: Measurement, wanted: Mapping[Key, tuple[str, Policy]]
) -> dict[Key, list[Episode]]:
    """The episodes that `polyspan.evaluate` would run, for each variant and policy.

    A member of a subspace that is wanted twice on a variant runs once.
    """
    seeds = tuple(reset_seeds(work.seed, "evaluation", work.episodes))
    episodes: dict[Key, list[Episode]] = {}
    for subspace in {id(policy.actor): policy for _, policy in wanted.values()}.values():
        requests = {
            key: Request(variant, tuple(policy.point.tolist()), seeds)
            for key, (variant, policy) in wanted.items()
            if policy.actor is subspace.actor
        }
        if are_equations(work.variants) and len(seeds) <= MOST_ENVS:
            ran = run_side_by_side(subspace, work.variants, requests.values(), work.sample)
        else:
            members = {request: wanted[key][1] for key, request in requests.items()}
            ran = {
                request: _run_alone(work, member, request) for request, member in members.items()
            }
        episodes |= {key: ran[request] for key, request in requests.items()}
    return episodes


def checked_returns(episodes: list[Episode], variant: str) -> list[float]:
    for number, episode in enumerate(episodes):
        if episode.fault:
            raise SimulationError(f"{variant} gave {episode.fault} of episode {number}")
    return [episode.total for episode in episodes]


def mean_return(episodes: list[Episode]) -> float:
    """NaN if there is no episode or one broke, which leaves a hole in a picture."""
    return float(np.mean([episode.total for episode in episodes])) if episodes else math.nan


def _run_alone(work: Measurement, policy: Policy, request: Request) -> list[Episode]:
    task, count = work.variants[request.variant], len(request.seeds)
    with on_variant(request.variant):
        if task.varies:  # a training task: each episode draws a system that training never had
            envs = task.open(min(count, MOST_SYSTEMS) if task.family else 1, randomise=True)
        else:
            envs = open_for(task, count)
        with envs:
            return run_episodes(envs, policy, request.seeds, sample=work.sample)
