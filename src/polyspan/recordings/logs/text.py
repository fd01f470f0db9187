"""CSV and TSV files, read a block of rows at a time."""

import csv
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.recordings.logs.cells import decimal_marks, number, seconds
from polyspan.recordings.logs.layout import SAMPLE_ROWS, find_layout, trimmed
from polyspan.recordings.logs.table import LogTable

SAMPLE_CHARACTERS = 2**20
BLOCK_CELLS = 2**16  # few enough that their text stays in the processor's cache
MARK_NAMES = {".": "point", ",": "comma"}


class TextTable(LogTable):
    def __init__(self, path: Path, decimal: str | None = None) -> None:
        """Without `decimal`, the first number that fits only one decimal mark decides it."""
        self.path, self.decimal = path, decimal
        with self._open() as file:
            start = file.read(SAMPLE_CHARACTERS)
        if "\0" in start:
            raise InputError(f"{path} is not UTF-8 text; save it as CSV (UTF-8), or as NPZ")
        if (layout := find_layout(start)) is None:
            raise InputError(
                f"{path} has no rows of numbers in its first {SAMPLE_ROWS} lines; a log has a "
                "row for each step, with its cells separated by commas, semicolons or tabs"
            )
        self.layout, self.has_header = layout, layout.header is not None
        self.names = layout.header or [str(position) for position in range(layout.width)]

    def read(self, columns: Sequence[int], *, labels: int | None, time: int | None) -> Array:
        blocks, all_lines, codes = [], [], {"": math.nan, "nan": math.nan}
        for cells, lines in self._blocks():
            texts = {column: cells[column :: self.layout.width] for column in columns}
            self.decimal = self.decimal or _mark_of([texts[c] for c in columns if c != labels])
            block = np.empty((len(lines), len(columns)))
            for index, column in enumerate(columns):
                if column == labels:
                    names = map(str.strip, texts[column])
                    block[:, index] = [codes.setdefault(name, len(codes)) for name in names]
                else:
                    block[:, index] = self._numbers(texts[column], lines, column, column == time)
            blocks.append(block)
            all_lines.append(np.array(lines, int))
        self.lines = np.concatenate(all_lines)
        return np.concatenate(blocks)

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}"

    def _open(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", errors="replace", newline="")

    def _blocks(self) -> Iterator[tuple[list[str], list[int]]]:
        """The cells of some rows, one row after another, and the line of each row."""
        separator, _, width, above = self.layout
        cells: list[str] = []
        lines: list[int] = []
        with self._open() as file:
            body = islice(file, above, None)
            reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
            try:
                for row in reader:
                    if not any(row):
                        continue
                    line = above + reader.line_num
                    if len(row) != width and not (row := self._fitted(row, line, body)):
                        continue
                    cells += row
                    lines.append(line)
                    if len(cells) >= BLOCK_CELLS:
                        yield cells, lines
                        cells, lines = [], []
            except csv.Error as error:
                raise InputError(
                    f"{self.path} cannot be read after line {lines[-1] if lines else above}: "
                    f"{error}; look there for a stray quotation mark"
                ) from None
        yield cells, lines

    def _fitted(self, row: list[str], line: int, rest: Iterator[str]) -> list[str]:
        """A row of another length at the table's width, or no cells if it is to be skipped."""
        width, filled = self.layout.width, len(trimmed(row))
        if not filled or row[0].startswith("#"):
            return []
        if filled <= width <= len(row):
            return row[:width]
        if filled < width and not any(later.strip() for later in rest):
            message = f"{self.path}: the last line, {line}, is incomplete and is left out."
            warnings.warn(message, stacklevel=1)
            return []
        raise InputError(
            f"{self.path}, line {line}: {self.layout.separator.join(row)!r:.80} has {filled} "
            f"cells, but the {'header has' if self.has_header else 'other rows have'} {width}; "
            "give each row a cell for each column, and quote any cell that holds the separator"
        )

    def _numbers(self, texts: list[str], lines: list[int], column: int, is_time: bool) -> Array:
        with suppress(ValueError):  # nearly all blocks hold nothing but plain numbers
            return np.fromiter(map(float, self._with_points(texts)), float, len(texts))
        values = [self._number(text, is_time) for text in texts]
        if None in values:
            row = values.index(None)
            raise InputError(
                f"{self.path}, line {lines[row]}, column {self.names[column]!r:.40}: "
                f"{texts[row]!r:.40} {self._complaint(texts[row], is_time)}"
            )
        return np.array(values)

    def _with_points(self, texts: list[str]) -> list[str]:
        """The cells as `float` should see them. It must fail on a point between thousands."""
        if self.decimal == ",":
            return [text.replace(".", "?").replace(",", ".") for text in texts]
        if self.decimal is None and self.layout.separator == ";":
            return [text.replace(".", "?") for text in texts]
        return texts

    def _number(self, text: str, is_time: bool) -> float | None:
        value = number(text, self.decimal or ".")
        if value is None:
            return seconds(text) if is_time else None
        undecided = "," in text or ("." in text and self.layout.separator == ";")
        return None if undecided and self.decimal is None else value

    def _complaint(self, text: str, is_time: bool) -> str:
        marks = decimal_marks(text)
        if len(marks) == 2:
            return (
                f"may be {number(text, '.'):.10g} or {number(text, ','):.10g}; "
                "name the file's decimal mark with the option decimal, as '.' or ','"
            )
        if marks and self.decimal:
            return (
                f"has a decimal {MARK_NAMES[marks]}, but the file is read with a decimal "
                f"{MARK_NAMES[self.decimal]}; use one mark throughout"
            )
        like = "seconds, 14:05:09.25 or 2026-03-31T14:05:09.25" if is_time else "-1234.5"
        return f"is not a number; write it like {like}, or leave the cell empty if it is missing"


def _mark_of(columns: list[list[str]]) -> str | None:
    """The decimal mark of the first cell that is a number with only one of them."""
    for texts in columns:
        joined = "".join(texts)
        for text in texts if "." in joined or "," in joined else ():
            if len(marks := decimal_marks(text)) == 1:
                return marks
    return None
