"""Where the table is in a text file: its separator, its header and its first row of data."""

import csv
import io
from itertools import islice
from statistics import median_high
from typing import NamedTuple

from polyspan.recordings.logs.cells import decimal_marks, number

SEPARATORS = "\t;,| "  # the first wins a tie, since a comma or a space may be part of a number
SAMPLE_ROWS = 200  # in which the data must begin
SAMPLE_CELLS = 32  # of each row, by which the separator is chosen


class Layout(NamedTuple):
    separator: str
    header: list[str] | None
    width: int
    lines_before: int  # the lines above the first row of data


def find_layout(start: str) -> Layout | None:
    """The layout of a file that begins with the text `start`, or None if no data is there."""
    tried = {each: _rows(start, each) for each in SEPARATORS if each in start}
    if not tried:
        return None
    separator = max(tried, key=lambda s: sum(_numbers(r[:SAMPLE_CELLS]) for _, r in tried[s]))
    lines, rows = [line for line, _ in tried[separator]], [row for _, row in tried[separator]]
    counts = [_numbers(row) for row in rows]
    usual = median_high([count for count in counts if count > 1] or [2])
    data = [
        index
        for index, (row, count) in enumerate(zip(rows, counts, strict=True))
        if 2 * count > usual or (count and all(number(cell, ".") is not None for cell in row))
    ]
    if not data:
        return None
    if len(data) > 1 and _counts_columns(rows[data[0]]):
        header, first = rows[data[0]], data[1]
        return Layout(separator, header, len(header), lines[first])
    width = median_high(len(rows[index]) for index in data)
    # Titles and group names have fewer distinct cells than the header, and units come after it.
    header = max(map(_uncommented, rows[: data[0]]), key=_distinct, default=[])
    if 2 * _distinct(header) <= width:
        return Layout(separator, None, width, lines[data[0]])
    return Layout(separator, [name.strip() for name in header], len(header), lines[data[0]])


def trimmed(row: list[str]) -> list[str]:
    """The row without its empty cells at the end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]


def _rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """The first rows, each with the number of lines above it."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows, above = [], 0
    try:
        for row in islice(reader, SAMPLE_ROWS):
            rows.append((above, trimmed(row)))
            above = reader.line_num
    except csv.Error:  # with the wrong separator, a long line is one cell that is too large
        pass
    return rows


def _numbers(row: list[str]) -> int:
    return sum(bool(decimal_marks(cell)) for cell in row)


def _distinct(row: list[str]) -> int:
    return len(set(row) - {""})


def _counts_columns(row: list[str]) -> bool:
    """Whether this is the header 0, 1, 2, ... that pandas gives to columns with no names."""
    names = row[1:] if row[0] == "" else row
    return len(row) > 2 and names == [str(position) for position in range(len(names))]


def _uncommented(row: list[str]) -> list[str]:
    """`numpy.savetxt` puts "# " before its header."""
    if row[:1] == ["#"] and len(row) > 1:
        return row[1:]
    return [cell.removeprefix("# ") for cell in row]
