"""The progress bar of the slow step between two trials."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


def announce(shown: bool, text: str) -> None:
    """A line for a log file, in which a progress bar would not show."""
    from rich.console import Console

    console = Console(stderr=True)
    if shown and not (console.is_terminal or console.is_jupyter):
        console.print(text, markup=False, highlight=False)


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
        job, last = bar.add_task("scoring", total=1), [float("inf")]

        def report(what: str, done: float) -> None:
            if done <= last[0]:  # a new run has begun
                announce(shown, f"In the fitted simulator: {what}")
            last[0] = done
            bar.update(job, description=what, completed=done)

        yield report
