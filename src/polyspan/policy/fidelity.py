"""How closely a copy follows the controller that it imitates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

RETURN_TOLERANCE = 0.05  # of the size of the controller's return
ACTION_TOLERANCE = 0.1


@dataclass(frozen=True)
class Fidelity:
    """A copy beside its controller, on episodes that the copy did not learn from.

    Attributes:
        action_error: The mean difference between their actions, on the states that the copy
            reaches. For a continuous action it is a share of the action's range, and for a
            discrete one the share of steps on which they disagree.
        controller_return: The controller's mean return.
        copy_return: The copy's mean return from the same starts, or NaN if an episode broke.
        standard_error: That of the difference between the two returns.
        episodes: How many episodes each of them ran.
        stateful: Whether the controller's action depends on earlier observations.
        steps: The simulator steps that imitating and measuring took.
    """

    action_error: float
    controller_return: float
    copy_return: float
    standard_error: float
    episodes: int
    stateful: bool
    steps: int

    @property
    def faithful(self) -> bool:
        """Whether the returns are within 5% of each other, and the action error is at most 10%."""
        return self._returns_are_close and self.action_error <= ACTION_TOLERANCE

    @property
    def _returns_are_close(self) -> bool:
        difference = abs(self.copy_return - self.controller_return)
        return difference <= RETURN_TOLERANCE * abs(self.controller_return)

    def _shortfalls(self) -> list[str]:
        """A sentence for each condition of `faithful` that the copy misses."""
        sentences = []
        if self.action_error > ACTION_TOLERANCE:
            sentences.append(f"That is over the limit of {ACTION_TOLERANCE:.0%}.")
        gain = self.copy_return - self.controller_return
        if math.isnan(gain):
            sentences.append("An episode failed, so the returns cannot be compared.")
        elif not self._returns_are_close:
            sentences.append(
                f"The copy's return is {'higher' if gain > 0 else 'lower'} by more than the limit "
                f"of {RETURN_TOLERANCE:.0%}"
                + (", which may be chance." if abs(gain) < 2 * self.standard_error else ".")
            )
        return sentences

    def to_json(self) -> dict[str, Any]:
        """Plain data, with None for a NaN."""
        values = {key: None if math.isnan(value) else value for key, value in vars(self).items()}
        return values | {"faithful": self.faithful}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        values: list[Any] = [record[each.name] for each in fields(cls)]
        return cls(*(math.nan if value is None else value for value in values))  # type: ignore[arg-type]

    def __str__(self) -> str:
        figures = (
            f"The copy scores {self.copy_return:.5g} and the controller "
            f"{self.controller_return:.5g} (± {self.standard_error:.2g} s.e. of the difference, "
            f"{self.episodes} episodes). Their actions differ by {self.action_error:.2%}."
        )
        return " ".join([figures, *self._shortfalls()])
