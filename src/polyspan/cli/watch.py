"""`polyspan watch`."""

from pathlib import Path
from typing import Annotated

import polyspan as ps
from polyspan.cli.controllers import (
    ControllerName,
    PolicyOrController,
    opened,
)
from polyspan.cli.options import (
    UNCHANGED,
    ChangeOptions,
    Env,
    Number,
    check_new,
    shown_as,
)
from polyspan.cli.printing import note_other_task, print_json
from polyspan.cli.sampling import sampling_mode


def watch(
    policy: PolicyOrController,
    env: Env = None,
    /,
    *,
    out: Annotated[Path, shown_as("FILE")],
    before: Annotated[str | None, shown_as("POLICY")] = None,
    steps: Number = None,
    speed: float = 1.0,
    seed: int = 0,
    sample: bool = False,
    deterministic: bool = False,
    controller: ControllerName = None,
    json: bool = False,
    changes: ChangeOptions = UNCHANGED,
) -> None:
    """Film an episode of a policy, or of before and after adapting side by side.

    Args:
        policy: A policy file, a run folder, an ONNX file, or a controller as module:object.
        env: The environment. The default is the one that the policy was trained on.
        out: A new .gif or .mp4 file.
        before: The unadapted policy or your controller, shown beside POLICY from the same start.
        steps: Stop after so many.
        speed: How much faster than usual to play.
        seed: Fixes the start state.
        sample: Draw the actions. This is the default on the maze.
        deterministic: Take the likeliest actions. This is the default elsewhere.
        controller: For a residual policy, the controller that it corrects.
        json: Print the result as JSON.
    """
    mode = sampling_mode(sample, deterministic)
    loaded = opened(policy, controller)
    target = changes.for_testing(loaded, env)
    sample = target.sampled if mode is None else mode
    check_new(out)
    shown = {"before": opened(before), "after": loaded} if before else {"policy": loaded}
    episodes = ps.watch(
        shown if before else loaded, target, out, seed=seed, sample=sample, steps=steps, speed=speed
    )
    labelled = dict(zip(shown, episodes, strict=True))
    if json:
        report = {
            label: {"return": episode.total, "length": episode.length, "error": episode.fault}
            for label, episode in labelled.items()
        }
        print_json({"env": str(target), **report, "deterministic": not sample, "out": str(out)})
        return
    print(f"One episode of {target}, with {'sampled' if sample else 'deterministic'} actions")
    for label, episode in labelled.items():
        result = f"return {episode.total:.5g} in {episode.length:,} steps"
        print(f"{label.capitalize():<7}{f'failed: {episode.fault}' if episode.fault else result}")
    print(f"The video is in {out}")
    note_other_task(loaded, target)
