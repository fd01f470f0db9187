"""How the words of a command line become values."""

import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

from polyspan.errors import InputError, PolyspanError

SUFFIXES = {"": 1, "k": 10**3, "m": 10**6}
NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"


def whole_number(text: str) -> int:
    """Commas count only between thousands, since 1,5M may mean 1.5M."""
    plain = text.replace(",", "") if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text) else text.lower()
    if parts := re.fullmatch(r"([+-]?[\d_.]+(?:e\+?\d\d?)?)([km]?)", plain):
        with suppress(ValueError):
            if (number := Fraction(parts[1]) * SUFFIXES[parts[2]]).denominator == 1:
                return int(number)
    # Not an InputError: tyro would catch that, as a ValueError, and draw its box around it.
    raise PolyspanError(f"expected a whole number such as 20000, 2e4, 20k or 2M, not {text!r}")


def pairs(groups: Iterable[Iterable[str]], *, private: bool = False) -> dict[str, Any]:
    """`KEY=VALUE` words as a table, in which `LOW:HIGH` is a range, as files spell it.

    If they are `private`, no message repeats their text, since it may be a password.
    """
    table: dict[str, Any] = {}
    for word in (word for words in groups for word in words):
        key, equals, text = word.partition("=")
        if not (key and equals):
            found = f"but word {len(table) + 1} is not" if private else f"not {word!r}"
            raise InputError(f"expected KEY=VALUE, {found}")
        if key in table:
            raise InputError(f"{key} is given twice")
        if re.fullmatch(r"[+-]?[\d.]+(,[+-]?[\d.]+)+", text):  # as text it would fail far from here
            raise InputError(
                f"{word} is neither a number nor a list; write a number like 0.5 or 1000, "
                f"a list as {key}=[{text}], or text as '{key}=\"{text}\"'"
            )
        table[key] = value_of(text.strip())
    return table


def nested(
    dotted: Mapping[str, Any], spelled: Callable[[str], str], flags: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """`flags` and the `dotted` settings, with `algo.epochs` as `epochs` in the table `algo`.

    `spelled` gives the top-level key that was meant. A plain value beside dotted ones is the
    table's name, as in `algo=ppo algo.epochs=8`.
    """
    given: dict[str, dict[str, Any]] = {key: {"": value} for key, value in (flags or {}).items()}
    for key, value in dotted.items():
        head, dot, field = key.partition(".")
        fields = given.setdefault(spelled(head), {})
        if dot and not field:
            raise InputError(f"expected a setting's name after {key!r}")
        if field in fields:
            raise InputError(f"{key} is given twice")
        fields[field] = value
    for head, fields in given.items():
        if "" in fields and len(fields) > 1:
            plain = fields.pop("")
            for field, value in (plain if isinstance(plain, dict) else {"name": plain}).items():
                if field in fields:
                    raise InputError(f"{head}.{field} is given twice")
                fields[field] = value
    return {head: fields.get("", fields) for head, fields in given.items()}


def value_of(text: str) -> Any:
    """A TOML value, a number, a range, or else the text itself."""
    if ends := re.fullmatch(f"({NUMBER}):({NUMBER})", text):
        return {"low": float(ends[1]), "high": float(ends[2])}
    if text.lower() in ("true", "false", "none"):
        return {"true": True, "false": False}.get(text.lower())
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        try:
            return float(text)  # such as .5
        except ValueError:
            return text
