"""`tune`: from arguments to confirmed settings."""

import tempfile
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from polyspan.envs.tasks import Environment, task
from polyspan.errors import InputError, SimulationError
from polyspan.redaction import HIDDEN, stored
from polyspan.settings import Bounds, Episodes, checked, fields_of, read_toml
from polyspan.storage import PathLike
from polyspan.studies.environments import check_opens
from polyspan.studies.folder import StudyFolder
from polyspan.studies.running import Workers
from polyspan.studies.work.plug_ins import users_own
from polyspan.training.config.settings import PLUGINS, Settings, resolve_for, setting_key
from polyspan.training.environments import check_trainable
from polyspan.training.subspace.scoring import clear_winner
from polyspan.tuning.result import SETTINGS, Tuning, scores_of, trial_of, write_files
from polyspan.tuning.running import Runner
from polyspan.tuning.sampling import require_optuna
from polyspan.tuning.space import SearchSpace, default_space, fixed_keys, users_space, with_values

ERROR_RATE = 0.1  # how often a winner that is only as good as the defaults replaces them


def tune(
    env: Environment,
    *,
    trials: int = 20,
    search: Mapping[str, Any] | None = None,
    seeds: int = 5,
    score_episodes: int = 20,
    prune: bool = True,
    preset: str | None = None,
    config: PathLike | None = None,
    out: PathLike | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Tuning:
    """Search for the settings that train the best policy on `env`. Needs the extra `tune`.

    The first trial has the defaults: what `train` would use, given the same `preset`, `config`
    and `settings`. The best trial replaces them only if it also beats them on fresh seeds.

    Args:
        env: An id, a `Task` or a function that makes an environment.
        trials: How many settings to try, the defaults among them.
        search: The settings to vary, each with a `Range` or a list of values, as in
            `{"algo.learning_rate": Range(1e-4, 1e-2), "network.actor": [[64, 64], [256]]}`.
            Each algorithm has a default search, which this replaces.
        seeds: On how many fresh seeds the winner and the defaults are trained and compared.
        score_episodes: The episodes whose mean return is a policy's score.
        prune: End a trial early if it learns more slowly than half of those before it.
        preset: Named settings to begin from, as for `train`.
        config: A TOML file of settings to begin from. The search may change any of them.
        out: The search's folder, which gets `settings.toml` for `train(config=...)`. Run again,
            a search does only what is missing there. With none, nothing is kept.
        workers: How many trials run at once; one a core by default.
        ray: The address of a Ray cluster to run the trials on.
        progress: Show each trial as it ends, on standard error.
        **settings: Those of `train`: `steps` or `episodes` for each trial, `algo`, `method`,
            `network`, `seed` and so on. What a table names is fixed, and is not searched.

    Returns:
        The settings to train with, the trials, and the returns on the fresh seeds.

    Raises:
        InputError: For a wrong setting or range, before any trial runs.
        SimulationError: If no trial could be scored.
        PolyspanError: If the defaults, or the winner on a fresh seed, raise an error.
    """
    trials = checked("trials", trials, Annotated[int, Bounds(2, 1000)])
    seeds = checked("seeds", seeds, Annotated[int, Bounds(2, 1000)])
    options: dict[str, Any] = dict(episodes=checked("score_episodes", score_episodes, Episodes))
    options |= dict(workers=checked("workers", workers, Workers), progress=progress)
    options |= dict(ray=checked("ray", ray, str | None))
    prune = checked("prune", prune, bool)
    require_optuna()
    target = task(env)
    if target.is_object:
        raise InputError(
            "tune opens many instances in other processes, so it cannot use an environment that "
            "is already made; pass a function that makes one"
        )
    given = {setting_key(key): value for key, value in settings.items()}
    if config and out and Path(config).expanduser().resolve() == _settings_file(out):
        raise InputError(f"the search would replace {config}, which it begins from; change `out`")
    from_file = read_toml(Path(config).expanduser()) if config else {}
    envs = check_opens(target)
    defaults, fixed = resolve_for(target, from_file, given, preset=preset), fixed_keys(given)
    check_trainable(defaults, envs, None)
    if search is None:
        space = default_space(defaults, envs.action_space, fixed)
    else:
        space = users_space(search, defaults, fixed)

    with ExitStack() as closing:
        path = Path(out or closing.enter_context(tempfile.TemporaryDirectory())).expanduser()
        folder = StudyFolder(path, "tuning")
        closing.enter_context(folder.writing())
        runner = Runner(target, defaults, folder, closing, **options)
        found, chosen = _search_and_confirm(runner, space, trials, seeds, prune)
        if out:
            write_files(path, found, _shareable(chosen, space))
    return found


def _settings_file(out: PathLike) -> Path:
    return Path(out, SETTINGS).expanduser().resolve()


def _search_and_confirm(
    runner: Runner, space: SearchSpace, trials: int, seeds: int, prune: bool
) -> tuple[Tuning, Settings]:
    results = runner.search(space, trials, prune)
    tried = tuple(trial_of(number, result) for number, result in enumerate(results))
    if np.isnan(scores := scores_of(results)).all():
        raise SimulationError(f"no trial could be scored. The defaults gave {tried[0].error}")
    winner, defaults = tried[np.nanargmax(scores)], runner.defaults
    chosen, confirmed, returns = defaults, False, [tuple[float, ...]()] * 2
    if (best := with_values(defaults, dict(winner.values))) != defaults:
        rivals = {"the defaults": defaults, f"trial {winner.number}": best}
        returns = [scores_of(row) for row in runner.confirm(rivals, seeds)]
        if confirmed := bool(clear_winner(np.transpose(returns), ERROR_RATE)):
            chosen = best
    return Tuning(_arguments(chosen), tried, winner, confirmed, *returns), chosen


def _arguments(settings: Settings) -> dict[str, Any]:
    """For `train`, but for the seed. The user's own algorithm or method stays an object."""
    table = {key: value for key, value in settings.to_table().items() if key != "seed"}
    del table["format"]
    return table | {key: value for key in PLUGINS if users_own(value := getattr(settings, key))}


def _shareable(settings: Settings, space: SearchSpace) -> dict[str, Any]:
    """A settings file, without the fixed text of a user's own plug-in: it may be a password."""
    table = {key: value for key, value in settings.to_table().items() if key != "seed"}
    for key in (key for key in PLUGINS if users_own(getattr(settings, key))):
        for name, value in fields_of(getattr(settings, key)).items():
            if HIDDEN in repr(stored(value)) and f"{key}.{name}" not in space:
                del table[key][name]
                advice = "is left out of the settings file; give it to train yourself"
                warnings.warn(f"{key}.{name} may be a secret, and {advice}.", stacklevel=3)
    return table
