"""Writing C99: numbers, tables, loops, and names and comments that hold a user's text."""

import math
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyspan.arrays import Array

INDENT = "    "


def identifier(name: str) -> str:
    """`name` as the start of C identifiers. A letter outside ASCII becomes its code point."""
    spelt = "".join(f"_u{ord(c):x}_" if c.isalnum() and not c.isascii() else c for c in name)
    words = re.findall("[A-Za-z0-9]+", spelt)
    return "_".join(words if words and words[0][0].isalpha() else ["policy", *words])


def comment(lines: Iterable[str]) -> str:
    """A block comment in ASCII that no text can end.

    Line breaks are escaped, and so are the star of a delimiter and the question mark of a trigraph.
    """
    escaped = (line.encode("unicode_escape").decode("ascii") for line in lines)
    safe = (re.sub(r"(?<=/)\*|\*(?=/)|\?(?=\?)", _escape, line) for line in escaped)
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in safe), " */"])


def _escape(found: re.Match[str]) -> str:
    return f"\\x{ord(found[0]):x}"


def number(value: Any) -> str:
    """A literal that gives the nearest float32 exactly."""
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    digits = f"{float(np.float32(value)):.9g}"
    return f"{digits}.0f" if digits.lstrip("-").isdigit() else f"{digits}f"


def numbers(values: Array) -> str:
    """The inside of an initialiser, which C does not allow to be empty."""
    return ", ".join(map(number, np.ravel(values))) or "0.0f"


def table(name: str, values: Array) -> str:
    flat = np.ravel(values)
    rows = (f"{INDENT}{numbers(flat[first : first + 6])}," for first in range(0, len(flat), 6))
    return "\n".join([f"static const float {name}[{len(flat)}] = {{", *rows, "};"])


class Storage:
    """The constant tables and the local arrays that a function's statements ask for."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.tables: dict[str, Array] = {}
        self.arrays: dict[str, int] = {}  # their lengths

    def table(self, name: str, values: Array) -> str:
        self.tables[f"{self.prefix}_{name}"] = values
        return f"{self.prefix}_{name}"

    def array(self, name: str, length: int) -> str:
        """An array that is asked for again is used again, and is long enough for each use."""
        self.arrays[name] = max(length, self.arrays.get(name, 0))
        return name


def block(head: str, *statements: str) -> str:
    return "\n".join([f"{head} {{", textwrap.indent("\n".join(statements), INDENT), "}"])


def loop(index: str, first: int, end: int, *statements: str) -> str:
    """A loop over `first` ≤ `index` < `end`, or nothing if it would never run."""
    head = f"for (int {index} = {first}; {index} < {end}; {index}++)"
    return block(head, *statements) if first < end else ""


def clipped(x: str, low: str, high: str) -> str:
    return f"{x} = {x} < {low} ? {low} : {x};\n{x} = {x} > {high} ? {high} : {x};"


def shifted(index: str, offset: int) -> str:
    return f"{index} {'+' if offset > 0 else '-'} {abs(offset)}" if offset else index


@dataclass(frozen=True)
class Expression:
    """A C expression of type float. Arithmetic on it writes a longer one."""

    text: str

    @classmethod
    def of(cls, value: Any) -> "Expression":
        return value if isinstance(value, cls) else cls(number(value))

    def __add__(self, other: Any) -> "Expression":
        return Expression(f"({self.text} + {self.of(other).text})")

    def __sub__(self, other: Any) -> "Expression":
        return Expression(f"({self.text} - {self.of(other).text})")

    def __rsub__(self, other: Any) -> "Expression":
        return self.of(other) - self

    def __mul__(self, other: Any) -> "Expression":
        return Expression(f"({self.text} * {self.of(other).text})")

    def __pow__(self, other: Any) -> "Expression":
        return Expression(f"powf({self.text}, {self.of(other).text})")

    __radd__, __rmul__ = __add__, __mul__
