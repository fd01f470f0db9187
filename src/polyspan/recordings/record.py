"""`record`: run a policy, and keep what the system did."""

import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from polyspan.envs.episodes import Episode, StopIf, run_episodes
from polyspan.envs.tasks import Environment, task
from polyspan.errors import InputError
from polyspan.policy.loading import AnyController, as_agent, runs_side_by_side
from polyspan.recordings.recording import Recording
from polyspan.seeds import reset_seeds
from polyspan.settings import Bounds, Episodes, Fraction, Seed, checked
from polyspan.storage import PathLike, is_vacant

BUILT_IN_ENVS = 64


def record(
    policy: AnyController,
    env: Environment,
    episodes: int = 1,
    *,
    seed: int = 0,
    excitation: float = 0,
    sample: bool | None = None,
    stop_if: StopIf | None = None,
    max_steps: int | None = None,
    out: PathLike | None = None,
) -> list[Recording]:
    """Run `policy` on `env` for exactly `episodes` episodes, and return a `Recording` of each.

    An episode that breaks or is stopped is kept up to that step, with a warning. An exception,
    Ctrl-C included, has all that was recorded until then as its attribute `recordings`.

    Args:
        policy: A policy, a policy file, a run folder, or any controller.
        env: An id, a `Task`, a function that makes an environment, or an environment.
        episodes: How many episodes to run.
        seed: Fixes the start states and the excitation.
        excitation: Add a random signal to the actions, of at most this share of half their range,
            such as 0.1. A discrete action is replaced by a random one with this probability.
        sample: Draw the actions, and do not take the likeliest. The default is the task's own.
        stop_if: A function of the observation. When it returns true, the episode ends at once.
        max_steps: End each episode after so many steps.
        out: A new folder, in which each recording is saved as a CSV file as soon as it ends.
    """
    policy, target = as_agent(policy), task(env)
    episodes = checked("episodes", episodes, Episodes)
    seeds = reset_seeds(checked("seed", seed, Seed), "recording", episodes)
    excitation = checked("excitation", excitation, Fraction)
    cut_at = checked("max_steps", max_steps, Annotated[int, Bounds(1)] | None) or float("inf")
    if stop_if is not None and not callable(stop_if):
        raise InputError(f"stop_if must be a function of the observation, not {stop_if!r:.80}")
    if sample is None:
        sample = target.sampled
    how: dict[str, Any] = {"cut_at": cut_at, "stop_if": stop_if, "excitation": excitation}
    several = runs_side_by_side(policy)
    kept = _Kept(str(target), None if out is None else new_folder(out))
    try:
        with target.open(min(episodes, BUILT_IN_ENVS) if target.family and several else 1) as envs:
            size = envs.num_envs if several else 1
            for first in range(0, episodes, size):
                group = seeds[first : first + size]
                kept.add(run_episodes(envs, policy, group, sample=sample, record=True, **how))
    except BaseException as error:
        vars(error)["recordings"] = kept.recordings
        kept.add(vars(error).pop("episodes", ()))
        raise
    return kept.recordings


class _Kept:
    """The recordings so far, each of which is saved as soon as it is added."""

    def __init__(self, env: str, folder: Path | None) -> None:
        self.env, self.folder, self.count = env, folder, 0
        self.recordings: list[Recording] = []

    def add(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            self.count += 1
            name = f"episode-{self.count:03}"
            if recording := Recording.from_episode(episode, name):
                self.recordings.append(recording)
                if self.folder:
                    recording.save(self.folder / f"{name}.csv")
            if episode.fault and episode.finished:
                message = f"Episode {self.count} ended early: {self.env} gave {episode.fault}."
                warnings.warn(message, stacklevel=3)


def check_vacant(path: PathLike) -> Path:
    if not is_vacant(folder := Path(path).expanduser()):
        raise InputError(f"{folder} already exists; choose a new or empty folder")
    return folder


def new_folder(path: PathLike) -> Path:
    """Refuse a folder that is in use or cannot be written before the system moves, not after."""
    folder = check_vacant(path)
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return folder
