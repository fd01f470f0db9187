"""`train`: from arguments to a trained policy."""

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from threadpoolctl import threadpool_limits

from polyspan import __version__
from polyspan.envs.tasks import Environment, Task, task
from polyspan.envs.vec_env import VecEnv, check_spaces
from polyspan.errors import InputError
from polyspan.policy.coding import Decoder
from polyspan.policy.domains import DOMAINS
from polyspan.policy.policy import Policy, as_policy
from polyspan.settings import Bounds, Weight, checked, choose, read_toml
from polyspan.storage import PathLike
from polyspan.training.algorithms.base import Algorithm
from polyspan.training.checkpoint import Keeper
from polyspan.training.config import Settings, resolve
from polyspan.training.folder import RunFolder
from polyspan.training.journal import Watcher
from polyspan.training.logs import Logs
from polyspan.training.loop import Callback, Training
from polyspan.training.memory import check_memory
from polyspan.training.methods import METHODS
from polyspan.training.methods.base import Method
from polyspan.training.networks import MLP
from polyspan.training.resuming import check_unchanged, stored_settings
from polyspan.training.systems import in_lanes

Table = Mapping[str, Any]
TYPICAL_LENGTH = 200  # of an episode; only for judging whether workers pay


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
    start: Policy | PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    checkpoint_seconds: float = 60,
    callback: Callback | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Policy:
    """Train a subspace of policies on `env`. The result carries the run's `history`.

    What is left out comes from `config`, then from `preset`, then from a resumed run, then from
    the task's defaults. Ctrl-C raises `Interrupted`, whose `policy` is the policy so far.

    Args:
        env: An id, a `Task`, a function that makes an environment, or an environment. A task
            with ranges, or a function of a generator `rng`, gives each lane a system of its own.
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
        start: A policy to fine-tune. Every anchor begins as the member at its point, its
            normaliser stays frozen, and the default method is `single`.
        out: A new folder for the run. With none, nothing is written.
        resume: Go on with the run in `out`, if there is one. Other settings are refused.
        checkpoint_seconds: The time between two checkpoints in `out`.
        callback: Called with each iteration's metrics. It ends the run by returning True.
        workers: Processes that step your own environment; 0 keeps it in this one. By default
            they are used if they pay.
        progress: Show the settings in force and a progress bar, on standard error.
    """
    target, start = task(env), None if start is None else as_policy(start)
    given: dict[str, Any] = dict(
        algo=algo, method=method, network=network, steps=steps, episodes=episodes, seed=seed
    )
    given |= dict(
        normalise_observations=normalise_observations, smoothing=smoothing, log_info=log_info
    )
    workers = checked("workers", workers, Annotated[int, Bounds(0, 1024)] | None)
    checkpoint_seconds = checked("checkpoint_seconds", checkpoint_seconds, Weight)
    if checked("resume", resume, bool) and out is None:
        raise InputError("resume needs out, the folder of the run")
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function of the metrics, not {callback!r:.80}")

    with ExitStack() as closing:
        folder = None if out is None else RunFolder(Path(out).expanduser(), resume, closing)
        stored = stored_settings(folder.origin if folder else {})
        start = start or (folder.start if folder else None)
        inherited = (
            {"method": stored.get("method", "single"), "network": _shape(start)} if start else {}
        )
        layers = (inherited, read_toml(Path(config).expanduser()) if config else {}, given)
        settings = resolve(target, *layers, preset=preset, stored=stored)

        target, probed = in_lanes(target, settings)
        ahead = settings.steps or TYPICAL_LENGTH * (settings.episodes or 0)
        batch = target.open(settings.algo.num_envs, steps=ahead, workers=workers)
        closing.enter_context(batch)
        if batch.num_envs != settings.algo.num_envs:
            settings = resolve(target, *layers, preset=preset, stored=stored, lanes=batch.num_envs)
        origin = _origin(target, batch, settings, start)
        if folder and folder.origin:
            check_unchanged(folder.path, target, folder.origin, origin)
            if folder.policy:
                check_spaces(folder.policy, batch)
            if folder.finished:
                return folder.finished
        _check_fit(settings, batch, start)
        if settings.log_info:
            batch.watch(settings.log_info)

        # NumPy's products here are tiny, and its idle threads would spin on the simulator's cores.
        closing.enter_context(threadpool_limits(1, "blas"))
        thread = closing.enter_context(ThreadPoolExecutor(1))
        checkpoint = folder.checkpoint if folder else None
        training = Training(target, batch, settings, start, origin, checkpoint, thread, probed)
        watchers: list[Watcher] = []
        if folder:
            folder.begin(origin, start)
            watchers.append(Logs(folder.path, training.rows, closing))
        if progress:
            from polyspan.training.progress import Display

            spent = training.spent if checkpoint else 0
            watchers.append(Display(str(target), settings, spent, closing))
        with Keeper(checkpoint_seconds, folder.store if folder else None) as keeper:
            policy = training.run(watchers, callback, keeper)
            if folder:
                folder.finish(policy)
    for key in settings.log_info or ():
        if np.isnan([row[f"info/{key}"] for row in training.rows]).all():
            warnings.warn(f"No logged step had a number in info[{key!r}].", stacklevel=2)
    return policy


def _shape(policy: Policy) -> Table:
    widths = tuple(layer.bias.shape[1] for layer in policy.actor.layers[:-1])
    return {"actor": widths, "activation": policy.activation}


def _check_fit(settings: Settings, batch: VecEnv, start: Policy | None) -> None:
    """Refuse now whatever would only fail later."""
    if start:
        check_spaces(start, batch)
        for name, value in _shape(start).items():
            if getattr(settings.network, name) != value:
                raise InputError(
                    f"network.{name} must be that of the policy to start from: {value}"
                )
    method = METHODS.name(settings.method)
    if refusal := settings.method.refusal(Decoder(batch.action_space).distribution):
        raise InputError(f"{method} {refusal}, but the action space is {batch.action_space}")
    choose(DOMAINS.name(settings.method.domain), DOMAINS.kinds, f"domain of {method}")
    check_memory(settings, batch)


def _origin(
    target: Task, batch: VecEnv, settings: Settings, start: Policy | None
) -> dict[str, Any]:
    origin = {
        "env": target.to_json() | {"wrappers": list(batch.wrappers)},
        "settings": settings.to_table(),
        "polyspan": __version__,
    }
    if start:
        origin["start"] = {"point": start.point.tolist(), **start.origin}
    return origin
