"""`train`: from arguments to a trained policy."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from polyspan import __version__
from polyspan.envs.identity import differences, identify
from polyspan.envs.tasks import Environment, Task, task
from polyspan.envs.vec_env import check_spaces
from polyspan.errors import InputError
from polyspan.policy.attaching import as_start, with_controller
from polyspan.policy.loading import AnyController
from polyspan.policy.policy import Policy
from polyspan.settings import Weight, checked, read_toml
from polyspan.storage import PathLike
from polyspan.training.algorithms.base import Algorithm
from polyspan.training.config.settings import Settings, resolve, without_plugins
from polyspan.training.environments import Environments, Workers, check_trainable
from polyspan.training.extras import check_extras
from polyspan.training.imitation.resuming import stored_start
from polyspan.training.imitation.start import starting_policy
from polyspan.training.methods import Method, Span
from polyspan.training.networks import MLP
from polyspan.training.run.checkpointer import Checkpointer
from polyspan.training.run.files import MetricFiles
from polyspan.training.run.folder import RunFolder
from polyspan.training.run.logger import Callback, Logger
from polyspan.training.run.resuming import check_unchanged
from polyspan.training.subspace.default_point import train_jointly
from polyspan.training.subspace.span import train_span
from polyspan.training.trainer import Trainer

Table = Mapping[str, Any]


def train(
    env: Environment,
    *,
    algo: str | Algorithm | Table | None = None,
    method: str | Method | Table | None = None,
    network: MLP | Table | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    normalise_observations: bool | None = None,
    smoothing: int | None = None,
    log_info: Sequence[str] | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    start: AnyController = None,
    residual: float | Sequence[float] | None = None,
    controller: AnyController = None,
    out: PathLike | None = None,
    resume: bool = False,
    checkpoint_seconds: float = 60,
    callback: Callback | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Policy:
    """Train a subspace of policies on `env`. The result carries the run's `history`.

    What is left out comes from `config`, then from `preset`, then from a resumed run, then from
    `start`, then from the task's defaults.
    Any exception, Ctrl-C included, has the policy so far as its `policy`.

    Args:
        env: An id, a `Task`, a function that makes an environment, or an environment. A task
            with ranges, or a function of a generator `rng`, gives each episode a new system.
        algo: A name (`ppo` by default), or a table such as `{"name": "ppo", "epochs": 8}`: both
            build on the task's tuned settings. An object such as `PPO()` is taken as it is.
        method: Likewise; `span` by default.
        network: The layers, as an `MLP` or a table of some of its fields.
        steps: The budget in environment steps.
        episodes: The budget in episodes.
        seed: 0 by default. The same seed gives the same run.
        normalise_observations: Standardise the inputs; on by default.
        smoothing: How many episodes the logged return and the picture average over.
        log_info: Keys of the environment's `info` whose numbers join the metrics.
        preset: Named settings: `textbook`.
        config: A TOML file of settings, such as a run folder's `settings.toml`.
        start: A policy to fine-tune. Every anchor begins as the member at its point. Its
            settings and its normaliser carry over, and the default method is `single`. It can also
            be your own controller, which is first imitated, as by `imitate`.
        residual: Keep the controller that `start` gives, and train a correction to its action.
            This is the largest correction in the action's units: a number, or one for each action.
        controller: The controller of a residual policy from a file, to fine-tune or resume it.
        out: A new folder for the run. With none, nothing is written.
        resume: Go on with the run in `out`, if there is one. Any change is refused.
        checkpoint_seconds: The time between two checkpoints in `out`.
        callback: Called with each iteration's metrics. It ends the run by returning True.
        workers: Processes that step your own environment; 0 keeps it in this one. By default
            they are used if they pay.
        progress: Show the settings in force and a progress bar, on standard error.
    """
    target = task(env)
    if start is None and residual is not None:
        raise InputError("residual is a correction to your controller, so give that as start")
    start = None if start is None else as_start(start, controller, residual)
    given: dict[str, Any] = dict(
        algo=algo, method=method, network=network, steps=steps, episodes=episodes, seed=seed
    )
    given |= dict(
        normalise_observations=normalise_observations, smoothing=smoothing, log_info=log_info
    )
    workers = checked("workers", workers, Workers)
    checkpoint_seconds = checked("checkpoint_seconds", checkpoint_seconds, Weight)
    if checked("resume", resume, bool) and out is None:
        raise InputError("resume needs out, the folder of the run")
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function of the metrics, not {callback!r:.80}")

    with ExitStack() as closing:
        folder = None if out is None else RunFolder(Path(out).expanduser(), resume, closing)
        layers = read_toml(Path(config).expanduser()) if config else {}, given
        if start is None:
            start = _start_in(folder, controller)
        elif folder and folder.start and not isinstance(start, Policy):
            start = stored_start(folder.start, start, residual, target, folder.path)
        else:
            how: dict[str, Any] = dict(residual=residual, preset=preset, progress=progress)
            start = starting_policy(start, target, settings=layers, **how)
        stored = without_plugins(folder.origin.get("settings", {}) if folder else {})
        settings_for = partial(resolve, target, *layers, preset=preset, stored=stored, start=start)
        settings = settings_for()
        # Some simulators allow only one instance, so no spare one is made for a run of one.
        spare = folder and settings.algo.num_envs > 1
        identity = identify(target, settings.steps)[0] if spare else None

        environments = closing.enter_context(Environments(workers, start))
        resumed = folder.checkpoint if folder else None
        settings, envs = environments.open_first(target, settings_for, bool(resumed))
        if folder and not identity:
            identity = identify(target, envs=envs)[0]
        origin = _origin(target, envs.wrappers, settings, start)
        if folder and folder.origin:
            changes = differences(folder.identity, identity or {}) if folder.identity else None
            check_unchanged(folder.path, target, folder.origin, origin, changes)
            if folder.policy:
                check_spaces(folder.policy.correction, envs)
            if folder.finished:
                return replace(folder.finished, residual=start.residual if start else None)
        check_trainable(settings, envs, start)
        if not start:  # whose extras are inherited, and may be left out
            check_extras(target, envs, settings.network.critic_extras)

        past = resumed.history if resumed else None
        logger = Logger(settings, callback, past, environments.profile)
        if folder:
            folder.begin(origin, identity, start)
            files = MetricFiles(folder.path, logger.mark().seconds)
            closing.callback(files.close)
            logger.write_to(files.write)
        if progress:
            logger.show_progress(str(target), closing)

        with Checkpointer(checkpoint_seconds, folder.store if folder else None) as checkpointer:
            trainer = Trainer(settings, origin, environments, logger, checkpointer, resumed)
            if isinstance(settings.method, Span):
                policy = train_span(trainer, settings.method, target, start)
            else:
                policy = train_jointly(trainer, target, start)
            trainer.keep(policy)
            policy = trainer.with_history(policy)
            if folder:
                folder.finish(policy)
    for key in settings.log_info or ():
        if np.isnan([row[f"info/{key}"] for row in logger.rows]).all():
            warnings.warn(f"No logged step had a number in info[{key!r}].", stacklevel=2)
    return policy


def _start_in(folder: RunFolder | None, controller: AnyController) -> Policy | None:
    """What a resumed run began from, if anything."""
    start = folder.start if folder else None
    if controller is None:
        return start
    if start is None:
        raise InputError("to start from a controller, give it as start")
    return with_controller(start, controller)


def _origin(
    target: Task, wrappers: Sequence[str], settings: Settings, start: Policy | None
) -> dict[str, Any]:
    origin = {
        "env": target.to_json() | {"wrappers": list(wrappers)},
        "settings": settings.to_table(),
        "polyspan": __version__,
    }
    if start:
        origin["start"] = {"point": start.point.tolist(), **start.origin}
    return origin
