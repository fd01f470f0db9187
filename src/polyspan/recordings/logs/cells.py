"""The text of a cell as a number, with a decimal point or a decimal comma."""

import math
import re
from datetime import UTC, datetime

WORDS = dict.fromkeys(("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none"), math.nan)
WORDS |= {"true": 1.0, "false": 0.0}
SPACES = " '\u00a0\u202f\u2019"  # what separates thousands, besides a point or a comma
NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(?:[1-9]\d{{0,2}}(?:[{other}{SPACES}]\d{{3}})+|\d*)"
        rf"(?:[{mark}]\d+)?(?:e[+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
PLAIN = {
    ".": str.maketrans("", "", "," + SPACES),
    ",": str.maketrans(",", ".", "." + SPACES),
}
CLOCK = re.compile(r"(?:(\d+):)?(\d\d?):(\d\d(?:[.,]\d+)?)")


def number(cell: str, decimal: str) -> float | None:
    """The value of a cell, NaN if it stands for a missing one, or None if it is not a number."""
    text = cell.strip().casefold().replace("\u2212", "-")
    if text in WORDS:
        return WORDS[text]
    text = text.removesuffix(".")  # as NumPy prints whole numbers
    return float(text.translate(PLAIN[decimal])) if NUMBER[decimal].fullmatch(text) else None


def decimal_marks(cell: str) -> str:
    """The decimal marks with which a cell is a number: both for `12` and for `1,234`."""
    return "".join(mark for mark in ".," if _is_finite(number(cell, mark)))


def seconds(cell: str) -> float | None:
    """An ISO date and time, or a time such as 14:05:09.25, in seconds; or else None."""
    if clock := CLOCK.fullmatch(cell.strip()):
        hours, minutes, rest = clock.groups("0")
        return 3600 * int(hours) + 60 * int(minutes) + float(rest.replace(",", "."))
    try:
        moment = datetime.fromisoformat(cell.strip())
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
