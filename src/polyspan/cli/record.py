"""`polyspan record`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import polyspan as ps
from polyspan.cli.controllers import (
    ControllerName,
    PolicyOrController,
    opened,
)
from polyspan.cli.options import UNCHANGED, ChangeOptions, Env, Number, shown_as
from polyspan.cli.printing import print_json
from polyspan.cli.sampling import sampling_mode


def record(
    policy: PolicyOrController,
    env: Env = None,
    /,
    *,
    out: Annotated[Path, shown_as("DIR")],
    episodes: int = 1,
    excitation: Annotated[float, shown_as("SHARE")] = 0.0,
    max_steps: Number = None,
    seed: int = 0,
    sample: bool = False,
    deterministic: bool = False,
    controller: ControllerName = None,
    json: bool = False,
    changes: ChangeOptions = UNCHANGED,
) -> None:
    """Run a policy, and keep each episode's observations, actions and rewards as a CSV file.

    Args:
        policy: A policy file, a run folder, an ONNX file, or a controller as module:object.
        env: The environment. The default is the one that the policy was trained on.
        out: A new folder for the files.
        episodes: How many episodes to run.
        excitation: Add a random signal of at most this share of half each action's range, as 0.1.
        max_steps: End each episode after so many steps.
        seed: Fixes the start states and the excitation.
        sample: Draw the actions. This is the default on the maze.
        deterministic: Take the likeliest actions. This is the default elsewhere.
        controller: For a residual policy, the controller that it corrects.
        json: Print the result as JSON.
    """
    mode, loaded = sampling_mode(sample, deterministic), opened(policy, controller)
    target = changes.for_testing(loaded, env)
    how: dict[str, Any] = {"excitation": excitation, "max_steps": max_steps, "seed": seed}
    try:
        logs = ps.record(loaded, target, episodes, sample=mode, out=out, **how)
    except BaseException as error:
        if getattr(error, "recordings", None):
            print(f"What was recorded until now is in {out}", file=sys.stderr)
        raise
    files = [out / f"{log.name}.csv" for log in logs]
    if json:
        rows = [
            {
                "file": str(file),
                "steps": len(log),
                "return": log.total,
                "terminated": log.terminated,
            }
            for file, log in zip(files, logs, strict=True)
        ]
        print_json({"env": str(target), "out": str(out), "episodes": rows})
        return
    print(f"Recorded on {target}\n{'steps':>7} {'return':>10}  file")
    for file, log in zip(files, logs, strict=True):
        print(f"{len(log):>7,} {log.total:>10.5g}  {file}")
    print(f"To fit a simulator to them: polyspan calibrate SIMULATOR {shlex.quote(str(out))}")
