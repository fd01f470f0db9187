"""`adapt` and `evaluate`: the episodes are run for you."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from polyspan.adaptation.search import Search
from polyspan.adaptation.strategies import DEFAULT_STRATEGY, Strategy
from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array
from polyspan.envs.episodes import run_episodes
from polyspan.envs.tasks import Environment, Task, task
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import SimulationError
from polyspan.policy.policy import Policy, as_policy
from polyspan.seeds import reset_seeds
from polyspan.settings import Bounds, Episodes, Seed, checked
from polyspan.storage import PathLike

BUILT_IN_LANES = 256


@dataclass(frozen=True, eq=False)
class Adaptation:
    """The trials' returns chose the winner, so they flatter it: score it with `evaluate`."""

    policy: Policy
    trials: tuple[Trial, ...]
    chosen: int  # the number of the winning trial
    steps: int
    deterministic: bool
    notes: tuple[str, ...]  # the warnings that were given

    @property
    def point(self) -> Array:
        return self.policy.point


@dataclass(frozen=True, eq=False)
class Score:
    returns: Array
    lengths: Array
    deterministic: bool

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def standard_error(self) -> float | None:
        """Of the mean; one episode has none."""
        count = len(self.returns)
        return float(self.returns.std(ddof=1)) / math.sqrt(count) if count > 1 else None

    def __str__(self) -> str:
        error = "" if self.standard_error is None else f" ± {self.standard_error:.3g} s.e."
        mode = "deterministic" if self.deterministic else "sampled"
        episodes = f"{len(self.returns)} episode{'s' if len(self.returns) > 1 else ''}"
        return f"{self.mean:.5g}{error} ({episodes}, {mode} actions)"


def adapt(
    policy: Policy | PathLike,
    env: Environment,
    episodes: int = 10,
    *,
    seed: int = 0,
    strategy: str | Strategy = DEFAULT_STRATEGY,
    sample: bool = False,
    minimise: bool = False,
    num_envs: int | None = None,
) -> Adaptation:
    """Find the member of `policy` that does best on `env`, in exactly `episodes` episodes.

    Args:
        policy: A policy, a policy file or a run folder.
        env: An id, a `Task`, a function that makes an environment, or an environment.
        episodes: The number of trials. The first is the unadapted policy.
        seed: Fixes the start state, which the trials share.
        strategy: A name or a `Strategy`.
        sample: Draw the actions, and do not take the likeliest.
        minimise: Look for the lowest sum of rewards.
        num_envs: How many instances to open. For your own environment the default is one.
    """
    target = task(env)
    search = Search(
        policy,
        episodes,
        strategy=strategy,
        seed=seed,
        minimise=minimise,
        shared_starts=target.family is not None,  # a user's environment must show it
    )
    # From an easy start all returns may be near zero, and a tiny lead would look large.
    search.typical = abs(search.policy.origin.get("training_return", 0))
    seeds, steps, failure = reset_seeds(search.seed, "adaptation", search.episodes), 0, ""
    begun: list[tuple[int, bytes]] = []
    with open_for(target, search.episodes, num_envs) as batch:
        while not search.done:
            trials = search.ask_all()
            points = np.transpose([trial.point for trial in trials])
            starts = [seeds[trial.repeat] for trial in trials]
            results = run_episodes(batch, search.policy, starts, points=points, sample=sample)
            for trial, episode in zip(trials, results, strict=True):
                begun.append((trial.repeat, episode.start))
                if not target.family and trial is trials[-1]:
                    search.shared_starts = _heeds_its_seed(begun)
                search.tell(trial, episode.total)
                steps += episode.length
                if episode.fault:
                    failure = f"Trial {trial.number} failed: {target} gave {episode.fault}."
                    search.note(failure)
        steps += batch.unseen_steps
    try:
        best = search.best
    except SimulationError as error:
        raise SimulationError(f"{error}. {failure}") from None
    chosen = next(trial.number for trial in search.trials if trial.policy is best)
    best = replace(best, origin={**best.origin, "adapted_to": str(target)})
    return Adaptation(best, search.trials, chosen, steps, not sample, tuple(search.notes))


def evaluate(
    policy: Policy | PathLike,
    env: Environment,
    episodes: int = 20,
    *,
    seed: int = 0,
    sample: bool = False,
    num_envs: int | None = None,
) -> Score:
    """Score `policy` on exactly `episodes` episodes, none of which training or adapting saw.

    The arguments are as for `adapt`. Policies scored with one seed meet the same start states.
    """
    policy, target = as_policy(policy), task(env)
    episodes = checked("episodes", episodes, Episodes)
    seeds = reset_seeds(checked("seed", seed, Seed), "evaluation", episodes)
    with open_for(target, episodes, num_envs) as batch:
        results = run_episodes(batch, policy, seeds, sample=sample)
    for number, episode in enumerate(results):
        if episode.fault:
            raise SimulationError(f"{target} gave {episode.fault} of episode {number}")
    returns, lengths = [e.total for e in results], [e.length for e in results]
    return Score(np.array(returns), np.array(lengths), not sample)


def _heeds_its_seed(begun: list[tuple[int, bytes]]) -> bool:
    """Whether equal seeds gave equal first observations, and others gave others.

    A start that never changes shows nothing: the luck may then come later in the episode.
    """
    repeats, starts = map(set, zip(*begun, strict=True))
    return len(starts) > 1 and len(set(begun)) == len(repeats) < len(begun)


def open_for(target: Task, episodes: int, num_envs: int | None = None) -> VecEnv:
    """A batch for so many episodes. A user's environment gets one lane, unless more are asked."""
    lanes = checked("num_envs", num_envs, Annotated[int, Bounds(1, 65_536)] | None)
    return target.open(min(episodes, lanes or (BUILT_IN_LANES if target.family else 1)))
