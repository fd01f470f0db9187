"""The rows of metrics of a run, and who is told of them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol, Self

from polyspan.training.logs import Row


class Watcher(Protocol):
    def advance(self, spent: int) -> None:
        """Called after each update, with how much of the budget is spent."""

    def log(self, row: Row) -> None:
        """Called with each row of metrics."""


class Journal:
    """To read a row is to wait for its update, and the cores would then stand idle meanwhile.

    So a row is put off until they have the next iteration to work on.
    """

    def __init__(self, rows: list[Row], watchers: Sequence[Watcher]) -> None:
        self.rows, self.watchers = rows, watchers
        self._due: list[Callable[[], Row]] = []

    def put_off(self, read: Callable[[], Row]) -> None:
        self._due.append(read)

    def catch_up(self) -> None:
        while self._due:
            self.rows.append(self._due.pop(0)())
            for watcher in self.watchers:
                watcher.log(self.rows[-1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.catch_up()
        # The row before a failure is the one most wanted, but it must not hide that failure.
        with suppress(Exception):
            self.catch_up()
