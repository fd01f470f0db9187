"""`polyspan adapt` and `polyspan evaluate`."""

from typing import Annotated, Any

import polyspan as ps
from polyspan.cli.options import (
    UNCHANGED,
    ChangeOptions,
    Env,
    File,
    Name,
    Number,
    PolicyPath,
    check_new,
)
from polyspan.cli.printing import note_other_task, print_json, print_trials
from polyspan.errors import InputError, SimulationError
from polyspan.settings import Bounds, checked

SCORE_EPISODES = 50


def adapt(
    policy: PolicyPath,
    env: Env = None,
    /,
    episodes: int = 10,
    out: File = None,
    plot: File = None,
    score: Number = None,
    strategy: Name = None,
    seed: int = 0,
    sample: bool = False,
    num_envs: Number = None,
    json: bool = False,
    changes: ChangeOptions = UNCHANGED,
) -> None:
    """Find the member of a trained subspace that works on a changed system.

    Args:
        policy: A policy file or a run folder.
        env: The environment. The default is the one that the policy was trained on.
        episodes: How many trials to run. The first is the unadapted policy.
        out: A new file for the adapted policy.
        plot: A new .png, .svg or .pdf file for a picture of return against point.
        score: Fresh episodes on which to score the policy before and after, N each. The default
            is 50 on a built-in task, and 0 on your own environment.
        strategy: bayes (the default), cautious, grid, random, or module:Object.
        seed: Fixes the start states.
        sample: Draw the actions, and do not take the likeliest.
        num_envs: How many instances of your environment to open. The default is one.
        json: Print the result as JSON.
    """
    from polyspan.adaptation.strategies import DEFAULT_STRATEGY
    from polyspan.pictures import check_format, draw_trials

    unadapted = ps.load(policy)
    target = changes.for_testing(unadapted, env)
    score = checked("score", score, Annotated[int, Bounds(0, 1_000_000)] | None)
    if plot:
        check_format(plot)
        if out and out.resolve() == plot.resolve():
            raise InputError("--out and --plot name the same file")
    for path in filter(None, (out, plot)):  # now, and not once the trials are spent
        check_new(path)
    shared: dict[str, Any] = dict(seed=seed, sample=sample, num_envs=num_envs)
    found = ps.adapt(unadapted, target, episodes, strategy=strategy or DEFAULT_STRATEGY, **shared)
    if out:
        found.policy.save(out)
    if plot:
        points, values = zip(*((trial.point, trial.value) for trial in found.trials), strict=True)
        draw_trials(points, values, found.chosen, str(target), plot)
    if not json:
        mode = "deterministic" if found.deterministic else "sampled"
        print(f"Trials on {target}, with {mode} actions")
        print_trials(found.trials, found.chosen)

    trials = [
        {"point": t.point, "repeat": t.repeat, "return": t.value, "failed": t.failed}
        for t in found.trials
    ]
    report = {"env": str(target), "trials": trials, "chosen": found.chosen, "point": found.point}
    report |= {"steps": found.steps, "deterministic": found.deterministic, "notes": found.notes}
    count = (SCORE_EPISODES if target.family else 0) if score is None else score
    means = []
    for when, member in (("before", unadapted), ("after", found.policy)) if count else ():
        try:
            result = ps.evaluate(member, target, count, **shared)
            report[when], shown = _report(result), str(result)
            means.append(result.mean)
        except SimulationError as error:  # which must not cost the trials
            report[when], shown = {"error": str(error)}, f"failed: {error}"
        if not json:
            print(f"{when.capitalize():<7}{shown}")
    if json:
        print_json(report | {"out": out and str(out)})
        return
    if out:
        print(f"The chosen policy is in {out}")
    else:
        print("Nothing was saved; --out FILE keeps the chosen policy.")
    if not found.chosen:
        print("The unadapted policy won, so the point is unchanged.")
    elif len(means) == 2 and means[1] < means[0]:
        print(f"On fresh episodes it did worse than the unadapted policy: stay with {policy}")


def evaluate(
    policy: PolicyPath,
    env: Env = None,
    /,
    episodes: int = 20,
    seed: int = 0,
    sample: bool = False,
    num_envs: Number = None,
    json: bool = False,
    changes: ChangeOptions = UNCHANGED,
) -> None:
    """Score a policy: its mean return, with the standard error.

    Args:
        policy: A policy file or a run folder.
        env: The environment. The default is the one that the policy was trained on.
        episodes: How many episodes to run.
        seed: Fixes the start states.
        sample: Draw the actions, and do not take the likeliest.
        num_envs: How many instances of your environment to open. The default is one.
        json: Print the result as JSON.
    """
    loaded = ps.load(policy)
    target = changes.for_testing(loaded, env)
    score = ps.evaluate(loaded, target, episodes, seed=seed, sample=sample, num_envs=num_envs)
    if json:
        print_json({"env": str(target), "point": loaded.point, **_report(score)})
    else:
        print(f"{target}: {score}")
        note_other_task(loaded, target)


def _report(score: "ps.Score") -> dict[str, Any]:
    names = ("mean", "standard_error", "deterministic", "returns", "lengths")
    return {name: getattr(score, name) for name in names}
