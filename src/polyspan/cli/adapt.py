"""`polyspan adapt`."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import polyspan as ps
from polyspan.cli.controllers import (
    DEFAULT_TRAINING,
    ControllerName,
    PolicyOrController,
    TrainingOptions,
    opened,
)
from polyspan.cli.evaluate import score_report
from polyspan.cli.logs import NO_OPTIONS, LogOptions
from polyspan.cli.options import (
    UNCHANGED,
    ChangeOptions,
    Env,
    File,
    Name,
    Number,
    shown_as,
)
from polyspan.cli.outputs import check_outputs, numbered_folder, write_result
from polyspan.cli.printing import (
    predicted_line,
    predicted_row,
    print_json,
    print_trials,
    trial_row,
)
from polyspan.cli.sampling import sampling_mode
from polyspan.cli.simulator import NO_SIMULATOR, Logs, SimulatorOptions, log_files
from polyspan.errors import InputError, SimulationError
from polyspan.settings import Bounds, checked, import_object

SCORE_EPISODES = 50
DID_WORSE = "On fresh episodes the search's choice did worse"
WORSE = {
    "unadapted": f"{DID_WORSE}, so the unadapted policy is kept.",
    "controller": f"{DID_WORSE}, so keep your controller.",
}
UNBEATEN = {
    "unadapted": "The unadapted policy won, so the point is unchanged.",
    "controller": "Nothing beat your controller, so keep it.",
}


def adapt(
    policy: PolicyOrController,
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
    stop_if: Annotated[str | None, shown_as("MODULE:FUNCTION")] = None,
    log: Logs = (),
    keep: Annotated[Path | None, shown_as("DIR")] = None,
    controller: ControllerName = None,
    json: bool = False,
    changes: ChangeOptions = UNCHANGED,
    simulation: SimulatorOptions = NO_SIMULATOR,
    training: TrainingOptions = DEFAULT_TRAINING,
    columns: LogOptions = NO_OPTIONS,
) -> None:
    """Adapt a policy to a changed system in a few episodes, best with --simulator.

    Args:
        policy: A policy file, a run folder, an ONNX file, or a controller as module:object.
        env: The environment. The default is the one that the policy was trained on.
        episodes: How many trials to run. The first is the unadapted policy.
        out: A new .safetensors, .onnx or .h file for the adapted policy. If nothing beats your
            controller, none is written.
        plot: A new .png, .svg or .pdf file for a picture of return against point.
        score: Fresh episodes on which to score the policy before and after, N each. The better
            one is kept. The default is 50 on a built-in task, and 0 on your own environment.
        strategy: bayes (the default), cautious, grid, random, or module:Object.
        seed: Fixes the start states.
        sample: Draw the actions. This is the default on the maze.
        deterministic: Take the likeliest actions. This is the default elsewhere.
        num_envs: How many instances of your environment to open. The default is one.
        stop_if: A function of the observation. When it returns true, the trial ends as failed.
        log: Earlier logs of the system, for the simulator. With no ENV or changes, no trial runs.
        keep: A new folder for the trials' logs and the fit's report. On your own environment the
            default is trials-1, trials-2 and so on.
        controller: For a residual policy, the controller that it corrects.
        json: Print the result as JSON.
    """
    from polyspan.adaptation.strategies import DEFAULT_STRATEGY

    unadapted, logs = opened(policy, controller), log_files(log)
    simulator = simulation.first(unadapted, env)
    if not simulator and (logs or keep):
        raise InputError(f"{'--log' if logs else '--keep'} needs --simulator")
    logs_alone = logs and env is None and changes == UNCHANGED
    target = None if logs_alone else changes.for_testing(unadapted, env)
    score = checked("score", score, Annotated[int, Bounds(0, 1_000_000)] | None)
    if (score and not target) or (plot and not (target and episodes)):
        raise InputError("--score and --plot need episodes on the system; name its environment")
    count = (SCORE_EPISODES if target and target.family else 0) if score is None else score
    shared: dict[str, Any] = dict(
        seed=seed, sample=sampling_mode(sample, deterministic), num_envs=num_envs
    )
    if simulator and target and episodes and not (target.family or keep):
        keep = numbered_folder("trials")  # episodes on a real system cannot be had again
    options: dict[str, Any] = dict(strategy=strategy or DEFAULT_STRATEGY, keep=keep, **shared)
    options |= dict(simulator=simulator, recordings=logs, log_options=columns.options())
    options |= dict(stop_if=stop_if and import_object(stop_if), **training.options())
    check_outputs(unadapted if isinstance(unadapted, ps.Policy) else None, out, plot)
    say: Callable[[str], None] = (lambda _: None) if json else print

    # Whatever goes wrong from here on, the trials are shown and the policy is written first.
    found, failure = _adapted(unadapted, target, episodes, options, json)
    if not json:
        _print_result(found, target)
    changed, scores = found.changed, dict[str, Any]()
    try:
        for when, member in (("before", unadapted), ("after", found.policy)):
            if target and count and not failure:
                same = when == "after" and not changed
                scores[when] = scores["before"] if same else _score(member, target, count, shared)
                say(f"{when.capitalize():<7}{scores[when]}")
    except BaseException as error:
        failure = error
    worse = _is_worse(scores.get("after"), scores.get("before"))
    origin = {**found.unadapted.origin, "adapted_to": found.member.origin["adapted_to"]}
    kept = replace(found.unadapted, origin=origin) if worse else found.member
    stays = "unadapted" if found.unadapted is unadapted else "controller"
    which = "chosen" if changed and not worse else stays
    if which != "chosen":
        say(WORSE[stays] if worse else UNBEATEN[stays])

    report: dict[str, Any] = {"env": target and str(target)}
    report |= {"trials": [*map(trial_row, found.trials)]}
    report |= {"chosen": found.chosen, "basis": found.basis, "kept": which, "point": kept.point}
    report |= {"steps": found.steps, "deterministic": found.deterministic}
    report |= {"notes": [*found.notes, *[WORSE[stays]] * worse]}
    report |= {when: score_report(result) for when, result in scores.items()} | {"out": None}
    if simulator:
        report |= _simulator_report(found) | {"keep": keep and str(keep)}
        say(_where_the_logs_are(found, keep))
    try:
        if which == "controller" and not kept.residual:  # a copy must not pass for it
            say("No policy was written.")
        elif out:
            write_result(kept, out)
            report["out"] = str(out)
            what = (
                "A policy that corrects nothing" if which == "controller" else f"The {which} policy"
            )
            say(f"{what} is in {out}")
        else:
            say("The policy was not saved; add --out FILE.")
        if plot:
            _draw(found, kept, str(target), plot)
        if failure:
            raise failure
    finally:
        if json:
            error_now = sys.exception()
            print_json(report | ({"error": _name(error_now)} if error_now else {}))


def _adapted(
    policy: Any, target: "ps.Task | None", episodes: int, options: Any, json: bool
) -> "tuple[ps.Adaptation, BaseException | None]":
    """The result, and the exception that cut it short. With no result, that is raised at once."""
    try:
        return ps.adapt(policy, target, episodes, **options), None
    except BaseException as error:
        if found := vars(error).get("adaptation"):
            return found, error
        if trials := vars(error).get("trials"):  # which all failed
            rows = {"trials": [*map(trial_row, trials)], "chosen": None, "error": _name(error)}
            print_json(rows) if json else print_trials(trials, None)
        if vars(error).get("recordings") and options["keep"]:
            print(f"What was recorded is in {options['keep']}", file=sys.stderr)
        raise


def _print_result(found: "ps.Adaptation", target: "ps.Task | None") -> None:
    if found.fidelity:
        print(found.fidelity, end="\n\n")
    if found.calibration:
        print(found.calibration, end="\n\n")
    if found.trials:
        mode = "deterministic" if found.deterministic else "sampled"
        print(f"Trials on {target}, with {mode} actions")
        print_trials(found.trials, found.chosen, starts=found.shared_starts)
    if found.predicted:
        print(predicted_line(found.predicted))
    print(f"The choice rests on {found.basis}.", flush=True)


def _simulator_report(found: "ps.Adaptation") -> dict[str, Any]:
    return {
        "calibration": found.calibration and found.calibration.to_json(),
        "predicted": predicted_row(found.predicted),
        "simulator_steps": found.simulator_steps,
        "history_length": found.member.history_length,
        "fidelity": found.fidelity and found.fidelity.to_json(),
    }


def _where_the_logs_are(found: "ps.Adaptation", folder: Path | None) -> str:
    if not folder:
        return "The logs and the fit's report were not saved; add --keep DIR."
    parts = ["the trials' logs"] * bool(found.trials) + ["the fit's report"] * bool(
        found.calibration
    )
    return f"{folder} has {' and '.join(parts) or 'nothing'}."


def _score(policy: Any, target: "ps.Task", count: int, options: dict[str, Any]) -> "ps.Score | str":
    """The score, or else why the simulation broke down under this policy."""
    try:
        return ps.evaluate(policy, target, count, **options)
    except SimulationError as error:
        return f"failed: {error}"


def _is_worse(after: "ps.Score | str | None", before: "ps.Score | str | None") -> bool:
    if after is None or not isinstance(before, ps.Score):
        return False
    return isinstance(after, str) or after.mean < before.mean


def _draw(found: "ps.Adaptation", kept: "ps.Policy", title: str, path: Path) -> None:
    from polyspan.adaptation.members import member_of, weights_of
    from polyspan.pictures import draw_trials

    trials = found.trials
    policies = [*(trial.member for trial in trials), kept]
    points = [policy.point for policy in policies]
    if len({policy.domain for policy in policies}) > 1:  # the subspace has grown
        anchors = max(policy.domain.anchors for policy in policies)
        points = [weights_of(member_of(policy), anchors) for policy in policies]
    starts = [trial.repeat for trial in trials] if found.shared_starts else None
    values, predicted = [t.value for t in trials], [t.predicted for t in trials]
    draw_trials(points[:-1], values, starts, points[-1], title, path, predicted)


def _name(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
