"""`polyspan evaluate`."""

from typing import Any

import polyspan as ps
from polyspan.cli.controllers import ControllerName, PolicyOrController, opened
from polyspan.cli.options import (
    UNCHANGED,
    ChangeOptions,
    Env,
    Number,
)
from polyspan.cli.printing import (
    note_other_task,
    print_json,
)
from polyspan.cli.sampling import sampling_mode


def evaluate(
    policy: PolicyOrController,
    env: Env = None,
    /,
    episodes: int = 20,
    seed: int = 0,
    sample: bool = False,
    deterministic: bool = False,
    num_envs: Number = None,
    controller: ControllerName = None,
    json: bool = False,
    changes: ChangeOptions = UNCHANGED,
) -> None:
    """Score a policy or a controller: its mean return, with the standard error.

    Args:
        policy: A policy file, a run folder, an ONNX file, or a controller as module:object.
        env: The environment. The default is the one that the policy was trained on.
        episodes: How many episodes to run.
        seed: Fixes the start states.
        sample: Draw the actions. This is the default on the maze.
        deterministic: Take the likeliest actions. This is the default elsewhere.
        num_envs: How many instances of your environment to open. The default is one.
        controller: For a residual policy, the controller that it corrects.
        json: Print the result as JSON.
    """
    loaded = opened(policy, controller)
    target = changes.for_testing(loaded, env)
    mode = sampling_mode(sample, deterministic)
    score = ps.evaluate(loaded, target, episodes, seed=seed, sample=mode, num_envs=num_envs)
    if json:
        point = loaded.point if isinstance(loaded, ps.Policy) else None
        print_json({"env": str(target), "point": point, **score_report(score)})
    else:
        print(f"{target}: {score}")
        note_other_task(loaded, target)


def score_report(score: "ps.Score | str") -> dict[str, Any]:
    if isinstance(score, str):
        return {"error": score}
    names = ("mean", "standard_error", "deterministic", "returns", "lengths")
    return {name: getattr(score, name) for name in names}
