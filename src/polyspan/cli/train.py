"""`polyspan train`."""

import itertools
import signal
import sys
from contextlib import suppress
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
from polyspan.errors import InputError


def train(
    env: Annotated[str, shown_as("ENV")],
    /,
    algo: Name = None,
    method: Name = None,
    steps: Number = None,
    episodes: Number = None,
    seed: Number = None,
    out: Annotated[Path | None, shown_as("DIR")] = None,
    preset: Name = None,
    config: File = None,
    set: Annotated[Words, shown_as("KEY=VALUE ...")] = (),
    start: Annotated[str | None, shown_as("POLICY|CONTROLLER")] = None,
    residual: Annotated[tuple[float, ...], shown_as("BOUND ...")] = (),
    controller: Annotated[str | None, shown_as("CONTROLLER")] = None,
    resume: bool = False,
    checkpoint_seconds: Annotated[float, shown_as("N")] = 60,
    log_info: Annotated[tuple[str, ...], shown_as("KEY ...")] = (),
    workers: Number = None,
    json: bool = False,
    changes: ChangeOptions = UNCHANGED,
) -> None:
    """Train a subspace of policies and write a run folder.

    Args:
        env: A built-in task, a Gymnasium id, module:Id-v0, or module:Object (a class, a function
            or Equations). A function of a generator `rng` draws many systems to train on.
        algo: reinforce, a2c, ppo (the default), ppo-kl, sac, or module:Object.
        method: span (the default), single, lop, cop, bop, ensemble, diayn, diayn-l2, lc, or
            module:Object.
        steps: The budget in environment steps, such as 500000 or 500k. Each task has a default.
        episodes: The budget in episodes.
        seed: The same seed gives the same run. The default is 0.
        out: A new folder for the run. The default is the first free runs/ENV-1, runs/ENV-2, ...
        preset: Named settings: textbook.
        config: A TOML file of settings, such as a run's settings.toml.
        set: Single settings, as in algo.learning_rate=3e-4 network.actor=[128,128].
        start: A policy file or run folder to fine-tune. Or your own controller, as module:object or
            an ONNX file, which is first imitated.
        residual: Keep the controller in --start, and train a correction to its action. This is the
            largest correction in the action's units: one number, or one for each action.
        controller: The controller of a residual policy from a file, to fine-tune or resume it.
        resume: Go on with the run in --out. Settings that are left out come from that folder.
        checkpoint_seconds: The time between two checkpoints. The default is 60.
        log_info: Keys of your environment's info whose numbers join the metrics.
        workers: Processes that step your environment; 0 for none. By default, used if they pay.
        json: Print the result as JSON.
    """
    from polyspan.training.config import setting_key  # which imports JAX

    target = changes.applied(env)
    flags: dict[str, Any] = dict(algo=algo, method=method, steps=steps, episodes=episodes)
    flags |= dict(seed=seed, log_info=log_info or None)
    settings = nested(pairs(set), setting_key, {k: v for k, v in flags.items() if v is not None})
    if resume and not out:
        raise InputError("--resume needs --out, the folder of the run")
    named, out = out, out or _new_folder(target.family.id if target.family else env)
    settings |= dict(out=out, resume=resume, checkpoint_seconds=checkpoint_seconds)
    settings |= dict(start=start, residual=residual or None, controller=controller)
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        policy = ps.train(target, preset=preset, config=config, workers=workers, **settings)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"to go on, run it again with --out {out} --resume") from None
    except Exception as error:
        if hasattr(error, "policy"):
            print(f"The run so far is in {out}; go on with --out {out} --resume", file=sys.stderr)
        if not named:  # a refused run leaves no empty folder
            with suppress(OSError):
                out.rmdir()
                out.parent.rmdir()
        raise
    history = policy.history
    if history is None:  # a finished run whose folder has no history
        if json:
            print_json({"out": str(out), **policy.origin, "point": policy.point})
        else:
            print(f"The run in {out} is finished.")
        return
    if json:
        last = {name: column[-1] for name, column in history.metrics.items()}
        totals = {
            "steps": history.steps,
            "episodes": len(history.returns),
            "seconds": history.seconds,
        }
        print_json(
            {"out": str(out), **policy.origin, **totals, "point": policy.point, "metrics": last}
        )
        return
    print(f"Took {history.steps:,} steps in {history.seconds:.1f} s, compiling included.")
    if (mean := policy.origin.get("training_return")) is None:
        print("No whole episode ended: the budget is too small, or the task has no time limit.")
    else:
        print(f"The last training episodes returned {mean:.5g} on average.")
    print(f"The run is in {out}, and its curve in {out / 'returns.png'}")


def _interrupt(*_: object) -> None:
    # A scheduler may signal both the process and its group, and the second must not cut the save.
    if not isinstance(sys.exception(), KeyboardInterrupt):
        raise KeyboardInterrupt


def _new_folder(env: str) -> Path:
    """Making the folder claims its name, so two runs that start at once each get their own."""
    Path("runs").mkdir(exist_ok=True)
    numbers = itertools.count(1)
    while True:
        with suppress(FileExistsError):
            (folder := Path("runs", f"{folder_name(env)}-{next(numbers)}")).mkdir()
            return folder
