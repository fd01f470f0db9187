"""How the words of a command line become values."""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from polyspan.errors import InputError


def pairs(groups: Iterable[Iterable[str]]) -> dict[str, Any]:
    """`KEY=VALUE` words as a table."""
    table: dict[str, Any] = {}
    for word in (word for words in groups for word in words):
        key, equals, text = word.partition("=")
        if not (key and equals):
            raise InputError(f"expected KEY=VALUE, not {word!r}")
        if key in table:
            raise InputError(f"{key} is given twice")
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
    """A TOML value, a number, or else the text itself."""
    if text.lower() in ("true", "false", "none"):
        return {"true": True, "false": False}.get(text.lower())
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        try:
            return float(text)  # such as .5
        except ValueError:
            return text


def factor_of(value: Any) -> Any:
    """`LOW:HIGH` is a range."""
    is_range = isinstance(value, str) and ":" in value
    return [value_of(end) for end in value.split(":")] if is_range else value
