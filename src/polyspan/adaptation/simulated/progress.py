"""The progress bar of the slow step between two trials."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[str, float], None]]:
    """Give a function that takes what is being done, and the share of it that is done."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    columns = TextColumn("In the fitted simulator: {task.description}"), BarColumn()
    options = dict(transient=True, redirect_stdout=False, disable=not (shown and live))
    with Progress(*columns, TimeElapsedColumn(), console=console, **options) as bar:  # type: ignore[arg-type]
        job, last = bar.add_task("scoring", total=1), [1.0]

        def report(what: str, done: float) -> None:
            if shown and not live and done < last[0]:  # a log file gets one line for each run
                console.print(f"In the fitted simulator: {what}")
            last[0] = done
            bar.update(job, description=what, completed=done)

        yield report
