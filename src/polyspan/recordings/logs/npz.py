"""NumPy's NPZ files. Each array is one or more columns, and nothing is ever unpickled."""

import math
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.formats import reason
from polyspan.recordings.logs.table import LogTable, check_size

DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError)


class NpzTable(LogTable):
    """The array `obs` with three columns gives the names `obs.0`, `obs.1` and `obs.2`."""

    def __init__(self, path: Path, observation_width: int | None) -> None:
        self.path, arrays = path, _load(path)
        for array in arrays.values():
            if array.ndim > 2 and array[0, 0].size == observation_width and array.shape[1] > 1:
                arrays = _unstacked(arrays, *array.shape[:2])
                break
        self.columns: dict[str, Array] = {}
        for key, array in arrays.items():
            rows = array.reshape(len(array), -1)
            for position, column in enumerate(rows.T):
                self.columns[key if rows.shape[1] == 1 else f"{key}.{position}"] = column
        self.names = list(self.columns)

    def read(self, columns: Sequence[int], *, labels: int | None, time: int | None) -> Array:
        lengths = {self.names[c]: len(self.columns[self.names[c]]) for c in columns}
        short, long = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
        if lengths[long] - lengths[short] > 1:  # the observations may have one row more
            raise InputError(
                f"{self.path} has {lengths[long]:,} rows of {long!r:.40}, but {lengths[short]:,} "
                f"of {short!r:.40}; each array needs a row for each step"
            )
        matrix = np.full((lengths[long], len(columns)), np.nan)
        for index, column in enumerate(columns):
            name = self.names[column]
            values = self.columns[name]
            if column == labels:
                values = np.unique(values, return_inverse=True)[1]
            elif column == time and values.dtype.kind in "Mm":
                values = (values - values[0]) / np.timedelta64(1, "s")
            elif values.dtype.kind not in "fiub":
                raise InputError(f"{self.path}: {name!r:.40} holds {values.dtype}, not numbers")
            matrix[: len(values), index] = values
        return matrix

    def place(self, row: int) -> str:
        return f"row {row}"


def _load(path: Path) -> dict[str, Array]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(f"{path}, unpacked", sum(each.file_size for each in archive.infolist()))
            for member in archive.namelist():
                key = member.removesuffix(".npy")
                try:
                    with archive.open(member) as file:
                        arrays[key] = np.lib.format.read_array(file, allow_pickle=False)
                except ValueError:
                    warnings.warn(
                        f"{path}: {key!r:.40} is left out, since it is not an array of plain "
                        "numbers, and polyspan never unpickles Python objects.",
                        stacklevel=1,
                    )
    except DAMAGE as error:
        raise InputError(f"{path} is not a whole NPZ file: {reason(error)}") from None
    return {key: array for key, array in arrays.items() if array.ndim and array.size}


def _unstacked(arrays: dict[str, Array], episodes: int, steps: int) -> dict[str, Array]:
    """Arrays (episodes, steps, ...) as one episode after another, with a column that says which."""
    stacked = {
        key: array.reshape(episodes, array.shape[1], -1)
        for key, array in arrays.items()
        if array.ndim > 1 and len(array) == episodes and abs(array.shape[1] - steps) <= 1
        if array.dtype.kind in "fiub"
    }
    rows = max((array.shape[1] for array in stacked.values()), default=steps)
    found = {}
    for key, array in stacked.items():
        padding = ((0, 0), (0, rows - array.shape[1]), (0, 0))
        padded = np.pad(array.astype(float), padding, constant_values=math.nan)
        found[key] = padded.reshape(episodes * rows, -1)
    return found | {"episode": np.repeat(np.arange(episodes), rows)}
