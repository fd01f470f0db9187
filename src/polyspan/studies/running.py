"""`study`: from arguments to findings."""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

from polyspan.cores import usable_cores
from polyspan.settings import Bounds, checked
from polyspan.storage import PathLike
from polyspan.studies.cluster import RayPool
from polyspan.studies.findings import FILES, Study
from polyspan.studies.folder import StudyFolder
from polyspan.studies.jobs import Job, list_jobs
from polyspan.studies.plan import make_plan
from polyspan.studies.pool import LocalPool, Pool
from polyspan.studies.schedule import run_jobs
from polyspan.studies.sources import Sources
from polyspan.studies.worker import Outcome

MOST_CHANGES_SHOWN = 12
Workers = Annotated[int, Bounds(1, 4096)] | None


def study(
    tasks: Any,
    /,
    *,
    methods: Any = None,
    adaptations: Any = None,
    controllers: Any = None,
    variants: Any = None,
    seeds: int | None = None,
    steps: int | None = None,
    only: Iterable[str] | None = None,
    out: PathLike | None = None,
    workers: int | None = None,
    ray: str | None = None,
    dry_run: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Study:
    """Train each method with each seed, adapt it to each variant, and compare the scores.

    A job that fails raises nothing: it is in the result's `failures`, and the others go on.

    Args:
        tasks: An id, a `Task` or a function that makes an environment; a list of these or of
            task tables; a study file; or a table like one. Arguments win over a file.
        methods: Names, tables or `Method`s, in a list or by label. By default, all that apply.
        adaptations: Likewise, the uses of the K episodes: a search strategy (`bayes` by default),
            `none`, `finetune` or `simulator`, which brings its control `more-steps`.
        controllers: Controllers or policies of your own, in a list or by label. Each is scored as
            it is, in a row of its own.
        variants: The test environments, in a list or by name. A built-in task has its own.
        seeds: How many times each method is trained; 5 by default.
        steps: The training budget of every method. Each task has a default.
        only: The names of the tasks to run, of those listed.
        out: The study's folder. Run again, a study does only what is missing there.
            With none, nothing is kept.
        workers: How many jobs run at once; one a core by default. No number depends on it.
        ray: The address of a Ray cluster to run the jobs on.
        dry_run: Run and write nothing. The result's `states` say what is missing.
        progress: Show what changed, a progress bar and any failure, on standard error.
        **settings: Any other key of a study file, such as `trials` or `specialists`.
    """
    workers = checked("workers", workers, Workers)
    ray = checked("ray", ray, str | None)
    settings |= dict(methods=methods, adaptations=adaptations, variants=variants)
    settings |= dict(controllers=controllers)
    plan = make_plan(tasks, settings | dict(seeds=seeds, steps=steps), only)
    out = out and Path(out).expanduser()
    sources = Sources()

    with ExitStack() as stack:
        folder = StudyFolder(Path(out or stack.enter_context(tempfile.TemporaryDirectory())))
        jobs = list_jobs(plan, sources, folder.stored_name)
        if not dry_run:
            stack.enter_context(folder.writing())
        stored = {job.key: folder.result(job) for job in jobs.values()}
        missing = [job for job in jobs.values() if stored[job.key] is None]
        changes, outcomes = folder.changes(missing), {}
        if progress and changes:
            announce(changes)
        if missing and not dry_run:
            with closing(open_pool(workers, ray, sources)) as pool:
                for file in FILES:  # if we are killed, they must not pass for this study's
                    (folder.path / file).unlink(missing_ok=True)
                ended = run_jobs(missing, pool, folder)
                shown = _shown(ended, missing) if progress else ended
                outcomes = {job.key: outcome for job, outcome in shown}
        found = Study(plan, jobs, stored, outcomes, changes)
        if out and not dry_run:
            found.save(out)
    return found


def open_pool(workers: int | None, ray: str | None, sources: Sources) -> Pool:
    return RayPool(ray, workers, sources.own) if ray else LocalPool(workers or usable_cores())


def announce(changes: list[str]) -> None:
    lines = changes[:MOST_CHANGES_SHOWN]
    if more := changes[MOST_CHANGES_SHOWN:]:
        lines.append(f"and {len(more)} more")
    print("Some stored results are out of date:", *lines, sep="\n  ", file=sys.stderr)


def _shown(ended: Iterator[tuple[Job, Outcome]], jobs: list[Job]) -> Iterator[tuple[Job, Outcome]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    total = len({job.key for job in jobs})
    columns = "Jobs", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    hidden = not console.is_terminal
    with Progress(*columns, console=console, refresh_per_second=1, disable=hidden) as bar:
        bar_id = bar.add_task("", total=total)
        for done, (job, outcome) in enumerate(ended, 1):
            bar.advance(bar_id)
            if outcome.error:
                console.print(f"Failed: {job.name}: {outcome.error}")
            elif hidden and 10 * done // total > 10 * (done - 1) // total:  # for a log file
                console.print(f"{done} of {total} jobs done")
            yield job, outcome
