"""`record`: run a policy, and keep what the system did."""

import warnings
from collections.abc import Sequence
from typing import Annotated

from polyspan.envs.episodes import Episode, StopIf, run_episodes
from polyspan.envs.tasks import Environment, task
from polyspan.errors import InputError
from polyspan.policy.policy import Policy, as_policy
from polyspan.recordings.recording import Recording
from polyspan.seeds import reset_seeds
from polyspan.settings import Bounds, Episodes, Fraction, Seed, checked
from polyspan.storage import PathLike

BUILT_IN_ENVS = 64


def record(
    policy: Policy | PathLike,
    env: Environment,
    episodes: int = 1,
    *,
    seed: int = 0,
    excitation: float = 0,
    sample: bool | None = None,
    stop_if: StopIf | None = None,
    max_steps: int | None = None,
) -> list[Recording]:
    """Run `policy` on `env` for exactly `episodes` episodes, and return a `Recording` of each.

    An episode that breaks or is stopped is kept up to that step, with a warning. An exception,
    Ctrl-C included, has all that was recorded until then as its attribute `recordings`.

    Args:
        policy: A policy, a policy file or a run folder.
        env: An id, a `Task`, a function that makes an environment, or an environment.
        episodes: How many episodes to run.
        seed: Fixes the start states and the excitation.
        excitation: Add a random signal to the actions, of at most this share of half their range,
            such as 0.1. A discrete action is replaced by a random one with this probability.
        sample: Draw the actions, and do not take the likeliest. The default is the task's own.
        stop_if: A function of the observation. When it returns true, the episode ends at once.
        max_steps: End each episode after so many steps.
    """
    policy, target = as_policy(policy), task(env)
    episodes = checked("episodes", episodes, Episodes)
    seeds = reset_seeds(checked("seed", seed, Seed), "recording", episodes)
    excitation = checked("excitation", excitation, Fraction)
    cut_at = checked("max_steps", max_steps, Annotated[int, Bounds(1)] | None) or float("inf")
    if stop_if is not None and not callable(stop_if):
        raise InputError(f"stop_if must be a function of the observation, not {stop_if!r:.80}")
    if sample is None:
        sample = target.family is not None and target.family.sampled
    results: list[Episode] = []
    try:
        with target.open(min(episodes, BUILT_IN_ENVS) if target.family else 1) as envs:
            results = run_episodes(
                envs,
                policy,
                seeds,
                sample=sample,
                cut_at=cut_at,
                record=True,
                stop_if=stop_if,
                excitation=excitation,
            )
        for number, episode in enumerate(results, 1):
            if episode.fault:
                message = f"Episode {number} ended early: {target} gave {episode.fault}."
                warnings.warn(message, stacklevel=2)
    except BaseException as error:  # closing the environment can fail too
        vars(error)["recordings"] = _recordings(getattr(error, "episodes", results), policy)
        raise
    return _recordings(results, policy)


def _recordings(episodes: Sequence[Episode], policy: Policy) -> list[Recording]:
    found = (Recording.from_episode(e, policy, f"episode {n}") for n, e in enumerate(episodes, 1))
    return [recording for recording in found if recording]
