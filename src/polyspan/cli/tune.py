"""`polyspan tune`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

import polyspan as ps
from polyspan.cli.options import (
    UNCHANGED,
    ChangeOptions,
    File,
    Name,
    Number,
    Words,
    folder_name,
    shown_as,
)
from polyspan.cli.printing import print_json
from polyspan.cli.words import nested, pairs
from polyspan.errors import PolyspanError
from polyspan.settings import read_toml


def tune(
    env: Annotated[str, shown_as("ENV")],
    /,
    algo: Name = None,
    method: Name = None,
    steps: Number = None,
    episodes: Number = None,
    trials: Annotated[int, shown_as("N")] = 20,
    search: Annotated[Words, shown_as("KEY=LOW:HIGH|[A,B] ...")] = (),
    set: Annotated[Words, shown_as("KEY=VALUE ...")] = (),
    preset: Name = None,
    config: File = None,
    seeds: Annotated[int, shown_as("N")] = 5,
    score_episodes: Annotated[int, shown_as("N")] = 20,
    no_prune: bool = False,
    seed: Number = None,
    out: Annotated[Path | None, shown_as("DIR")] = None,
    workers: Number = None,
    ray: Annotated[str | None, shown_as("ADDRESS")] = None,
    json: bool = False,
    changes: ChangeOptions = UNCHANGED,
) -> None:
    """Search for better training settings, confirm them, and write a settings file.

    Args:
        env: A built-in task, a Gymnasium id, module:Id-v0, or module:Object.
        algo: The algorithm to tune, as for train. The default is ppo.
        method: The method to train with, as for train. The default is span.
        steps: The budget of each trial in environment steps. Each task has a default.
        episodes: The budget of each trial in episodes.
        trials: How many settings to try, the defaults among them. The default is 20.
        search: What to vary in place of the default search, as in algo.learning_rate=1e-4:1e-2
            algo.gamma=[0.9,0.99].
        set: Settings that are fixed, as in algo.gamma=0.99 network.actor=[128,128].
        preset: Named settings to begin from.
        config: A TOML file of settings to begin from. The search may change any of them.
        seeds: On how many fresh seeds the winner and the defaults are compared. The default is 5.
        score_episodes: The episodes whose mean return is a policy's score. The default is 20.
        no_prune: Run every trial to its end.
        seed: The same seed and number of workers give the same search. The default is 0.
        out: The search's folder, where it goes on from what is done. The default is tuning/ENV.
        workers: How many trials run at once. The default is one a core.
        ray: Run the trials on the Ray cluster at HOST:PORT, or auto.
        json: Print the result as JSON.
    """
    from polyspan.training.config import setting_key  # which imports JAX
    from polyspan.tuning.result import SETTINGS

    target = changes.applied(env)
    flags: dict[str, Any] = dict(
        algo=algo, method=method, steps=steps, episodes=episodes, seed=seed
    )
    settings = nested(pairs(set), setting_key, {k: v for k, v in flags.items() if v is not None})
    out = out or Path("tuning", folder_name(target.family.id if target.family else env))
    settings |= dict(trials=trials, search=pairs(search) or None, prune=not no_prune)
    settings |= dict(seeds=seeds, score_episodes=score_episodes, preset=preset, config=config)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # an environment may print as it opens
            found = ps.tune(target, out=out, workers=workers, ray=ray, **settings)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("the same command goes on from here") from None
    except PolyspanError as error:
        print(*getattr(error, "__notes__", ()), end="", file=sys.stderr)  # a worker's traceback
        raise
    if json:
        table = found.to_json() | {"settings": read_toml(out / SETTINGS)}
        print_json({"out": str(out), "config": str(out / SETTINGS), **table})
    else:
        print(f"{found}\n\nTo use the settings, train with --config {out / SETTINGS}")
