"""An exception as text that may be shared: without the text arguments of environments or plug-ins.

Such an argument may be a password, and an error message may quote all or a part of it.
"""

import functools
import inspect
import os
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium

from polyspan.envs.family import Family
from polyspan.envs.faults import Fault
from polyspan.envs.tasks import Task
from polyspan.redaction import HIDDEN

FRAGMENT = 8  # so many characters in a row from an argument are hidden wherever they stand
MOST_VALUES = 20_000  # that are searched for text, the least deeply nested first
LONGEST_TEXT = 100_000


class Failure(NamedTuple):
    job: str
    error: str
    traceback: str


def described(
    error: BaseException, tasks: Iterable[Task], plug_ins: Iterable[object] = ()
) -> tuple[str, str]:
    """Return a one-line summary of `error`, and its traceback."""
    hide = functools.partial(_hidden, texts={*_arguments(error, tasks), *_texts([*plug_ins])})
    summary = " ".join(hide("".join(traceback.format_exception_only(error))).split())
    # A frame is cut to its file, line number and function, since its code may spell out a text.
    parts = [
        part.partition("\n")[0] + "\n" if part.lstrip(" |").startswith('File "') else hide(part)
        for part in traceback.format_exception(error)
    ]
    return summary, "".join(parts)


def message_of(error: BaseException, tasks: Iterable[Task]) -> str:
    return _hidden(str(error), _arguments(error, tasks))


def _arguments(error: BaseException, tasks: Iterable[Task]) -> set[str]:
    """The texts in the tasks, and those that the environments in the traceback were given."""
    values: list[Any] = []
    for task in tasks:
        values += [*task.kwargs.values(), *task.faults]
        if isinstance(task.source, functools.partial):
            values += [*task.source.args, *task.source.keywords.values()]
        elif isinstance(task.source, str):
            spec = gymnasium.registry.get(task.source.rpartition(":")[2])
            values += spec.kwargs.values() if spec else ()
    for each in _chain(error):
        for frame, _ in traceback.walk_tb(each.__traceback__):
            names, more, keywords, given = inspect.getargvalues(frame)
            if isinstance(given.get("self"), gymnasium.Env | Family | Fault):
                values.append(given["self"])
                if frame.f_code.co_name == "__init__":
                    values += [given.get(name) for name in (*names, more or "")]
                    values += given.get(keywords or "", {}).values()
    return set(_texts(values))


def _chain(error: BaseException) -> list[BaseException]:
    errors = [error]
    for each in errors:
        linked = (each.__cause__, each.__context__, *getattr(each, "exceptions", ()))
        errors += [other for other in linked if other is not None and other not in errors]
    return errors


def _texts(values: list[Any]) -> Iterator[str]:
    seen = set()
    for value in values:  # which grows as we go
        if isinstance(value, str | bytes | os.PathLike):
            yield os.fsdecode(value)[:LONGEST_TEXT]
        elif id(value) not in seen and len(values) < MOST_VALUES:
            seen.add(id(value))
            if isinstance(value, Mapping):
                values += [*value.values(), *(key for key in value if len(str(key)) >= FRAGMENT)]
            elif isinstance(value, list | tuple | set | frozenset):
                values += value
            elif not isinstance(value, type | ModuleType):
                values += getattr(value, "__dict__", {}).values()


def _hidden(message: str, texts: set[str]) -> str:
    texts = texts | {repr(text)[1:-1] for text in texts}
    fragments = {text[i : i + FRAGMENT] for text in texts for i in range(len(text) - FRAGMENT + 1)}
    spans = [
        (i, i + FRAGMENT) for i in range(len(message)) if message[i : i + FRAGMENT] in fragments
    ]
    for text in texts:
        if 0 < len(text.strip()) < FRAGMENT:  # a short one is hidden only as a whole word
            spans += [m.span() for m in re.finditer(rf"(?<!\w){re.escape(text)}(?!\w)", message)]
    parts, shown_from = [], -1
    for start, end in sorted(spans):
        if start > shown_from:
            parts += [message[max(0, shown_from) : start], HIDDEN]
        shown_from = max(shown_from, end)
    return "".join(parts) + message[max(0, shown_from) :]
