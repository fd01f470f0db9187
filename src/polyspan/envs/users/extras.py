"""The numbers that only the critic sees: keys of `info`, then the parameters of the system."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.vec_env import NO_RANGES, PARAMETERS
from polyspan.errors import InputError, SimulationError


class Extras:
    """The latest of each environment.

    Many environments give a key only after a step. It must then be one number, and counts as 0
    after a reset.
    """

    def __init__(
        self, names: Sequence[str], num_envs: int, parameters: int, first_info: Callable[[], Any]
    ) -> None:
        """A system has so many `parameters`. `first_info` resets, if there are keys to size."""
        if PARAMETERS in names and not parameters:
            raise InputError(NO_RANGES)
        self.keys = tuple(name for name in names if name != PARAMETERS)
        info = first_info() if self.keys else {}
        sizes = [1 if (found := _numbers(info, key)) is None else len(found) for key in self.keys]
        edges = np.cumsum([0, *sizes]).tolist()
        self.places = {key: slice(*edges[i : i + 2]) for i, key in enumerate(self.keys)}
        self.rows = np.zeros((num_envs, edges[-1] + parameters * (PARAMETERS in names)))
        self.count, self.parameters = self.rows.shape[1], slice(edges[-1], None)
        self.has_parameters = PARAMETERS in names

    def put_start(self, index: int, info: Any, system: Array = ()) -> None:
        if self.has_parameters:
            self.rows[index, self.parameters] = system
        for key in self.keys:
            self._put(index, key, _numbers(info, key))

    def put_step(self, index: int, info: Any) -> None:
        for key in self.keys:
            if (numbers := _numbers(info, key)) is None:
                present = ", ".join(map(repr, info)) if isinstance(info, Mapping) else ""
                raise InputError(
                    f"the critic's extra {key!r} is not in the info of a step, which has "
                    f"{present or 'no keys'}; give it at every step, or leave it out of "
                    "network.critic_extras"
                )
            self._put(index, key, numbers)

    def checked(self) -> Array:
        """All of them, as a new array (count, num_envs)."""
        if not np.isfinite(self.rows).all():
            key = next(
                k for k, at in self.places.items() if not np.isfinite(self.rows[:, at]).all()
            )
            raise SimulationError(f"the environment gave a NaN or an infinity in info[{key!r}]")
        return self.rows.copy().T

    def _put(self, index: int, key: str, numbers: Array | None) -> None:
        place = self.places[key]
        if numbers is not None and len(numbers) != (size := place.stop - place.start):
            raise InputError(
                f"info[{key!r}] has {len(numbers)} numbers, where the critic expects {size}; an "
                "array must keep its size, and be in the info of reset too"
            )
        self.rows[index, place] = 0 if numbers is None else numbers


def _numbers(info: Any, key: str) -> Array | None:
    if not isinstance(info, Mapping) or (value := info.get(key)) is None:
        return None
    try:
        numbers = np.asarray(value)
    except ValueError:  # lists of unequal lengths
        numbers = np.asarray(None)
    if numbers.dtype.kind not in "biuf":
        raise InputError(
            f"the critic's extra info[{key!r}] must be a number or an array of numbers, "
            f"not a {type(value).__name__}"
        )
    return numbers.ravel()
