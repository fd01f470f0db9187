"""The names that users give to tasks, variants and methods."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from polyspan.errors import InputError
from polyspan.settings import checked

T = TypeVar("T")
LONGEST_NAME = 200
UNPRINTABLE = ("Cc", "Cs", "Zl", "Zp")  # controls, halves of characters, and line breaks
MOST_ITEMS = 500  # in any list of a study


def checked_name(name: object, what: str) -> str:
    text: str = checked(what, name, str).strip()
    unprintable = any(unicodedata.category(letter) in UNPRINTABLE for letter in text)
    if unprintable or not 0 < len(text) <= LONGEST_NAME:
        raise InputError(f"{what} must be 1 to {LONGEST_NAME} printable characters: {text!r:.80}")
    return text


def listed(given: Any, what: str) -> list[Any]:
    """A list as it is, or one item as a list of one."""
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    items = list(given) if several else [given]
    if not 0 < len(items) <= MOST_ITEMS:
        raise InputError(f"{what} must list 1 to {MOST_ITEMS} items, not {len(items)}")
    return items


def as_table(item: Any, key: str) -> dict[str, Any]:
    """An item that is no table is short for a table with only `key`."""
    return dict(item) if isinstance(item, Mapping) else {key: item}


def by_name(pairs: Iterable[tuple[object, T]], what: str, key: str) -> dict[str, T]:
    """`key` is the setting that gives an item its name."""
    named: dict[str, T] = {}
    for given, item in pairs:
        name = checked_name(given, f"the {key} of a {what}")
        if name in named:
            raise InputError(f"the {what} {name!r} is listed twice; give each its own `{key}`")
        named[name] = item
    return named


@contextmanager
def inside(place: str) -> Iterator[None]:
    """Say where in the study a wrong input is."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
