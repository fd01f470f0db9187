"""`polyspan adapt` and `polyspan evaluate`."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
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
from polyspan.cli.sampling import sampling_mode
from polyspan.errors import InputError, SimulationError
from polyspan.settings import Bounds, checked

SCORE_EPISODES = 50
PICTURE_BYTES = 100_000  # more than a picture of the trials usually takes
WORSE = "On fresh episodes the search's choice did worse, so the unadapted policy is kept."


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
    deterministic: bool = False,
    num_envs: Number = None,
    json: bool = False,
    changes: ChangeOptions = UNCHANGED,
) -> None:
    """Find the member of a trained subspace that works on a changed system.

    Args:
        policy: A policy file or a run folder.
        env: The environment. The default is the one that the policy was trained on.
        episodes: How many trials to run. The first is the unadapted policy.
        out: A new .safetensors, .onnx or .h file for the adapted policy.
        plot: A new .png, .svg or .pdf file for a picture of return against point.
        score: Fresh episodes on which to score the policy before and after, N each. The better
            one is kept. The default is 50 on a built-in task, and 0 on your own environment.
        strategy: bayes (the default), cautious, grid, random, or module:Object.
        seed: Fixes the start states.
        sample: Draw the actions. This is the default on the maze.
        deterministic: Take the likeliest actions. This is the default elsewhere.
        num_envs: How many instances of your environment to open. The default is one.
        json: Print the result as JSON.
    """
    from polyspan.adaptation.strategies import DEFAULT_STRATEGY
    from polyspan.policy.export import write_policy

    unadapted = ps.load(policy)
    target = changes.for_testing(unadapted, env)
    score = checked("score", score, Annotated[int, Bounds(0, 1_000_000)] | None)
    count = (SCORE_EPISODES if target.family else 0) if score is None else score
    shared: dict[str, Any] = dict(
        seed=seed, sample=sampling_mode(sample, deterministic), num_envs=num_envs
    )
    _check_outputs(unadapted, out, plot)
    say: Callable[[str], None] = (lambda _: None) if json else print

    # Whatever goes wrong from here on, the trials are shown and the policy is written first.
    failure: BaseException | None = None
    found: ps.Adaptation | None
    try:
        found = ps.adapt(
            unadapted, target, episodes, strategy=strategy or DEFAULT_STRATEGY, **shared
        )
    except BaseException as error:
        failure, found = error, vars(error).get("adaptation")
        if not found:
            if trials := vars(error).get("trials"):  # which all failed
                rows = {"trials": [*map(_row, trials)], "chosen": None, "error": _name(error)}
                print_json(rows) if json else print_trials(trials, None)
            raise
    if not json:
        mode = "deterministic" if found.deterministic else "sampled"
        print(f"Trials on {target}, with {mode} actions")
        print_trials(found.trials, found.chosen, starts=found.shared_starts)
        print(f"The choice rests on {found.basis}.", flush=True)

    scores: dict[str, Any] = {}
    try:
        for when, member in (("before", unadapted), ("after", found.policy)):
            if count and not failure:
                same = when == "after" and not found.chosen
                scores[when] = scores["before"] if same else _score(member, target, count, shared)
                say(f"{when.capitalize():<7}{scores[when]}")
    except BaseException as error:
        failure = error
    worse = _is_worse(scores.get("after"), scores.get("before"))
    kept = found.policy.at(unadapted.point) if worse else found.policy
    which = "chosen" if found.chosen and not worse else "unadapted"
    if which == "unadapted":
        say(WORSE if worse else "The unadapted policy won, so the point is unchanged.")

    report = {"env": str(target), "trials": [*map(_row, found.trials)], "chosen": found.chosen}
    report |= {"basis": found.basis, "kept": which, "point": kept.point, "steps": found.steps}
    report |= {"deterministic": found.deterministic, "notes": [*found.notes, *[WORSE] * worse]}
    report |= {when: _report(result) for when, result in scores.items()} | {"out": None}
    try:
        if out:
            write_policy(kept, out)
            report["out"] = str(out)
        say(f"The {which} policy is in {out}" if out else "Nothing was saved; --out FILE keeps it.")
        if plot:
            _draw(found, 0 if worse else found.chosen, str(target), plot)
        if failure:
            raise failure
    finally:
        if json:
            error_now = sys.exception()
            print_json(report | ({"error": _name(error_now)} if error_now else {}))


def evaluate(
    policy: PolicyPath,
    env: Env = None,
    /,
    episodes: int = 20,
    seed: int = 0,
    sample: bool = False,
    deterministic: bool = False,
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
        sample: Draw the actions. This is the default on the maze.
        deterministic: Take the likeliest actions. This is the default elsewhere.
        num_envs: How many instances of your environment to open. The default is one.
        json: Print the result as JSON.
    """
    loaded = ps.load(policy)
    target = changes.for_testing(loaded, env)
    mode = sampling_mode(sample, deterministic)
    score = ps.evaluate(loaded, target, episodes, seed=seed, sample=mode, num_envs=num_envs)
    if json:
        print_json({"env": str(target), "point": loaded.point, **_report(score)})
    else:
        print(f"{target}: {score}")
        note_other_task(loaded, target)


def _check_outputs(policy: "ps.Policy", out: Path | None, plot: Path | None) -> None:
    """Refuse now what could not be written once the trials are spent."""
    from polyspan.pictures import check_format
    from polyspan.policy.export import check_ending, write_policy

    if out and plot and out.resolve() == plot.resolve():
        raise InputError("--out and --plot name the same file")
    if plot:
        check_format(plot)
        _rehearse(plot, lambda path: path.write_bytes(os.urandom(PICTURE_BYTES)))
    if out:
        check_ending(out, policy)
        _rehearse(out, lambda path: write_policy(policy, path))


def _rehearse(path: Path, write: Callable[[Path], object]) -> None:
    """Write a file of the same name and size on the same disk, and remove it."""
    check_new(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            write(Path(folder, path.name))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def _score(
    policy: "ps.Policy", target: "ps.Task", count: int, options: dict[str, Any]
) -> "ps.Score | str":
    """The score, or else why the simulation broke down under this policy."""
    try:
        return ps.evaluate(policy, target, count, **options)
    except SimulationError as error:
        return f"failed: {error}"


def _is_worse(after: "ps.Score | str | None", before: "ps.Score | str | None") -> bool:
    if after is None or not isinstance(before, ps.Score):
        return False
    return isinstance(after, str) or after.mean < before.mean


def _draw(found: "ps.Adaptation", chosen: int, title: str, path: Path) -> None:
    from polyspan.pictures import draw_trials

    points, values, starts = zip(*((t.point, t.value, t.repeat) for t in found.trials), strict=True)
    draw_trials(points, values, starts if found.shared_starts else None, chosen, title, path)


def _row(trial: "ps.Trial") -> dict[str, Any]:
    row = {"point": trial.point, "repeat": trial.repeat}
    return row | {"return": trial.value, "failed": trial.failed}


def _name(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _report(score: "ps.Score | str") -> dict[str, Any]:
    if isinstance(score, str):
        return {"error": score}
    names = ("mean", "standard_error", "deterministic", "returns", "lengths")
    return {name: getattr(score, name) for name in names}
