"""`polyspan study`."""

import contextlib
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import polyspan as ps
from polyspan.cli.options import (
    Number,
    Words,
    folder_name,
    shown_as,
)
from polyspan.cli.printing import print_json
from polyspan.cli.words import nested, pairs
from polyspan.errors import InputError, PolyspanError
from polyspan.settings import choose

Names = Annotated[Words, shown_as("NAME ...")]


def study(
    env: Annotated[str, shown_as("ENV|FILE.toml")],
    /,
    methods: Names = (),
    adaptations: Names = (),
    controllers: Names = (),
    variants: Names = (),
    only: Annotated[Words, shown_as("TASK ...")] = (),
    seeds: Number = None,
    steps: Number = None,
    trials: Annotated[int | None, shown_as("K")] = None,
    specialists: Number = None,
    set: Annotated[Words, shown_as("KEY=VALUE ...")] = (),
    out: Annotated[Path | None, shown_as("DIR")] = None,
    workers: Number = None,
    ray: Annotated[str | None, shown_as("ADDRESS")] = None,
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Compare methods over seeds and variants, and write a report.

    Args:
        env: A built-in task, any environment together with --variants, or a study file.
        methods: Names, module:Object, or labels in the file. The default is all that apply.
        adaptations: Uses of the K episodes: a search strategy (bayes by default), none, finetune
            or simulator.
        controllers: Your own, as module:object or an ONNX or policy file. Each gets a row.
        variants: Some of a built-in task's variants, or module:Object for a list of your own.
        only: Run only these tasks of the file.
        seeds: How many times each method is trained. The default is 5.
        steps: The training budget of every method. Each task has a default.
        trials: The episodes for adapting to a variant. Each task has a default.
        specialists: Also train on each variant itself with N seeds, and report the gap.
        set: Other keys of a study file, as in score_episodes=20 algo.epochs=8.
        out: The study's folder, where it goes on from what is done. The default is studies/NAME.
        workers: How many jobs run at once. The default is one a core.
        ray: Run the jobs on the Ray cluster at HOST:PORT, or auto.
        dry_run: List the jobs, and run none.
        json: Print the result as JSON.
    """
    from polyspan.studies.findings import REPORT
    from polyspan.studies.plan import SHARED_KEYS, is_file

    settings = nested(pairs(set), lambda key: choose(key, SHARED_KEYS, "study setting"))
    tests = _names(variants)
    flags: dict[str, Any] = dict(seeds=seeds, steps=steps, trials=trials, specialists=specialists)
    flags |= dict(methods=_names(methods), adaptations=_names(adaptations))
    flags["controllers"] = [word for words in controllers for word in words] or None
    flags["variants"] = tests[0] if tests and len(tests) == 1 else tests
    for key, value in flags.items():
        if value is not None and settings.setdefault(key, value) is not value:
            raise InputError(f"{key} is given twice")
    out = out or Path("studies", folder_name(Path(env).stem if is_file(env) else env))
    settings |= dict(only=_names(only), out=out, workers=workers, ray=ray, dry_run=dry_run)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # an environment may print as it opens
            found = ps.study(env, **settings)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("the same command goes on from here") from None
    if dry_run:
        _list_jobs(found, json)
        return
    counts = Counter(found.states.values())
    if json:
        print_json({"out": str(out), "jobs": counts, "changes": found.changes} | found.to_json())
    else:
        print(f"{found}\n\nRan {counts['ran']} jobs, and {counts['stored']} were done before.")
        print(f"The report is {out / REPORT}")
    if found.failures:
        sys.stdout.flush()
        blocked = f", and {counts['missing']} needed their results" if counts["missing"] else ""
        raise PolyspanError(
            f"{counts['failed']} of {len(found.jobs)} jobs failed{blocked}. "
            "The report has the tracebacks, and the same command tries them again"
        )


def _list_jobs(found: "ps.Study", json: bool) -> None:
    states = found.states
    if json:
        jobs = [{**name._asdict(), "state": state} for name, state in states.items()]
        print_json({"jobs": jobs, "changes": found.changes})
        return
    for name, state in states.items():
        print(f"{state:<9}{name}")
    for task, plan in found.plan.tasks.items():
        for method, refusal in plan.left_out.items():
            print(f"Left out of {task}: {method} {refusal}.")
    missing = [job.work for name, job in found.jobs.items() if states[name] == "missing"]
    steps = sum(work.settings.steps for work in missing if hasattr(work, "settings"))
    print(f"{len(missing)} of {len(states)} jobs would run, with {steps:,} steps of training.")
    if missing and any(plan.controls for plan in found.plan.tasks.values()):
        print("Each job of simulator or more-steps may take the steps of two more trainings.")


def _names(groups: tuple[tuple[str, ...], ...]) -> list[str] | None:
    """Names may be separated by spaces or by commas."""
    names = [name for words in groups for word in words for name in re.split(r",(?! )", word)]
    return list(filter(None, names)) if groups else None
