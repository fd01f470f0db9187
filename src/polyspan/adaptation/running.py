"""`adapt` and `evaluate`: the episodes are run for you."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from polyspan.adaptation.search_run import Adaptation, SearchRun
from polyspan.adaptation.strategies import DEFAULT_STRATEGY, Strategy
from polyspan.arrays import Array
from polyspan.envs.compatibility import check_compatible
from polyspan.envs.episodes import Episode, StopIf, run_episodes
from polyspan.envs.tasks import Environment, Task, task
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError, SimulationError
from polyspan.policy.loading import AnyController, as_agent, runs_side_by_side
from polyspan.seeds import reset_seeds
from polyspan.settings import Bounds, Episodes, Seed, checked
from polyspan.storage import PathLike

if TYPE_CHECKING:  # without a simulator nothing is recorded, and the import would slow the start
    from polyspan.recordings.recording import Recording

__all__ = ["Adaptation", "Score", "adapt", "evaluate", "open_for"]

BUILT_IN_ENVS = 256  # the most environments of a built-in task that are opened by default


@dataclass(frozen=True, eq=False)
class Score:
    """The result of `evaluate`.

    Attributes:
        returns: That of each episode.
        lengths: The steps of each episode.
        deterministic: Whether the likeliest actions were taken.
    """

    returns: Array
    lengths: Array
    deterministic: bool

    @property
    def mean(self) -> float:
        """The mean return."""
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
    policy: AnyController,
    env: Environment | None = None,
    episodes: int = 10,
    *,
    seed: int = 0,
    strategy: str | Strategy = DEFAULT_STRATEGY,
    sample: bool | None = None,
    minimise: bool = False,
    num_envs: int | None = None,
    simulator: Environment | None = None,
    recordings: Any = None,
    log_options: Mapping[str, Any] | None = None,
    stop_if: StopIf | None = None,
    keep: PathLike | None = None,
    residual: float | Sequence[float] | None = None,
    algo: Any = None,
    progress: bool = True,
) -> Adaptation:
    """Find the member of `policy` that does best on `env`, in exactly `episodes` episodes.

    With a `simulator`, each trial is recorded, the simulator is fitted to the recordings, and a new
    anchor is trained in it. The remaining trials check that anchor against the unadapted policy.

    Any exception, Ctrl-C included, leaves with the finished trials as `.trials`, the best policy so
    far as `.policy`, and the whole result so far as `.adaptation`. If no trial has succeeded, the
    last two are the unadapted policy and None. `.recordings` has all that was recorded, also of a
    trial that was cut short.

    Args:
        policy: A policy, a policy file or a run folder. With a simulator, also any controller: it
            is imitated there first, runs in the first trial, and stays unless it is beaten.
        env: An id, a `Task`, a function that makes an environment, or an environment.
        episodes: The number of trials. The first is the unadapted policy.
        seed: Fixes the start state, which the trials share.
        strategy: A name or a `Strategy`.
        sample: Draw the actions, and do not take the likeliest. By default only the maze and other
            tasks that ask for it do.
        minimise: Look for the lowest sum of rewards.
        num_envs: How many instances to open. For your own environment the default is one.
        simulator: An id, a `Task`, perhaps with ranges, or a function that makes an environment.
        recordings: Earlier logs of the system. With them `env` may be left out, and no trial runs.
        log_options: How to read those, as for `calibrate`.
        stop_if: A function of the observation. When it returns true, the trial ends as failed.
        keep: A new folder for each trial's recording, as soon as it ends, and for the last fit.
        residual: With a simulator: learn only a correction to the controller's action, of at most
            this size in the action's own units. It is one number, or one for each action.
        algo: With a simulator: how to train in it, as for `train`. `"sac"` suits slow simulators.
        progress: Show what is being done in the simulator, on standard error.
    """
    if env is None and recordings is None:
        raise InputError("adapt needs an environment to run trials on, or recordings of one")
    if minimise and simulator is not None:
        raise InputError("training in a simulator maximises its rewards, so minimise must be off")
    if stop_if is not None and not callable(stop_if):
        raise InputError(f"stop_if must be a function of the observation, not {stop_if!r:.80}")
    if keep is not None and simulator is None:
        raise InputError("trials are recorded only with a simulator, so there is nothing to keep")
    target = None if env is None else task(env)
    sample = bool(target and target.sampled) if sample is None else bool(sample)
    options: dict[str, Any] = dict(strategy=strategy, seed=seed, minimise=minimise, sample=sample)
    options |= dict(simulator=simulator, recordings=recordings, log_options=log_options)
    options |= dict(residual=residual, algo=algo, progress=progress)
    if keep is not None:
        from polyspan.recordings.record import check_vacant, new_folder

        check_vacant(keep)  # before a controller is imitated
    run = SearchRun(policy, target, episodes if target else 0, **options)
    search, folder = run.search, None if keep is None else new_folder(keep)
    try:
        if target and not search.done:
            # With a simulator, trials run one at a time.
            with open_for(target, 1 if search.guide else search.episodes, num_envs) as envs:
                if search.start.own:  # its stand-in is checked now, and not after the first trial
                    envs = check_compatible(search.start.policy, envs)
                while not search.done:
                    run.run_next(envs, stop_if=stop_if, record=simulator is not None)
                    _keep_log(search.trials[-1].recording, folder)
                run.steps += envs.unseen_steps
        found = run.result()
        _keep_fit(run, folder)
    except BaseException as error:
        _attach_results(error, run, folder)
        raise
    return found


def _keep_log(recording: "Recording | None", folder: Path | None) -> None:
    if folder and recording:
        recording.save(folder / f"{recording.name}.csv")


def _keep_fit(run: SearchRun, folder: Path | None) -> None:
    if folder and run.search.calibration:
        run.search.calibration.save(folder)


def _attach_results(error: BaseException, run: SearchRun, folder: Path | None) -> None:
    """Give `error` all that the trials have shown so far, and save the last of it."""
    search, carried = run.search, vars(error)
    episodes: list[Episode] = carried.pop("episodes", [])
    episodes = episodes if search.pending else []  # or else they ran in the simulator
    cut = run.recording(search.pending[0], episodes[0]) if episodes else None
    recordings = [each for trial in search.trials for each in trial.recordings]
    run.tell(episodes)
    carried |= {"trials": search.trials, "recordings": [*recordings, *filter(None, [cut])]}
    carried |= {"policy": search.policy, "adaptation": None}
    with suppress(SimulationError):  # which says that no trial has succeeded
        found = run.result(update=False)
        carried |= {"policy": found.policy, "adaptation": found}
    with suppress(OSError):  # the first error says more
        _keep_log(cut, folder)
        _keep_fit(run, folder)


def evaluate(
    policy: AnyController,
    env: Environment,
    episodes: int = 20,
    *,
    seed: int = 0,
    sample: bool | None = None,
    num_envs: int | None = None,
) -> Score:
    """Score a policy or a controller on exactly `episodes` episodes, which no training has seen.

    The arguments are as for `adapt`. Policies scored with one seed meet the same start states.
    """
    policy, target = as_agent(policy), task(env)
    episodes = checked("episodes", episodes, Episodes)
    seeds = reset_seeds(checked("seed", seed, Seed), "evaluation", episodes)
    sample = target.sampled if sample is None else bool(sample)
    with open_for(target, episodes if runs_side_by_side(policy) else 1, num_envs) as envs:
        results = run_episodes(envs, policy, seeds, sample=sample)
    for number, episode in enumerate(results):
        if episode.fault:
            raise SimulationError(f"{target} gave {episode.fault} of episode {number}")
    returns, lengths = [e.total for e in results], [e.length for e in results]
    return Score(np.array(returns), np.array(lengths), not sample)


def open_for(target: Task, episodes: int, num_envs: int | None = None) -> VecEnv:
    """Environments for so many episodes. A user's is opened once, unless more are asked for."""
    num_envs = checked("num_envs", num_envs, Annotated[int, Bounds(1, 65_536)] | None)
    count = min(episodes, num_envs or (BUILT_IN_ENVS if target.family else 1))
    # Given the steps ahead, `open` checks that several instances do not share one simulator.
    return target.open(count, steps=episodes, workers=0)
