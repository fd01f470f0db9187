"""One row of a study's table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from polyspan.arrays import Array
from polyspan.studies import statistics
from polyspan.studies.statistics import Estimate, estimate


@dataclass(frozen=True, eq=False)
class Row:
    """A method with one use of the K episodes, or a reference. It holds only whole seeds."""

    name: str
    method: str
    adaptation: str  # empty for a reference
    returns: Array  # (seeds, variants)
    training_returns: Array  # (seeds, 1): unadapted, on the training task
    planned: int  # seeds
    setting: str = ""  # empty for a reference
    simulator_steps: float | None = None  # the mean, if its adaptation has a simulator

    @property
    def complete(self) -> bool:
        return len(self.returns) == self.planned

    @cached_property
    def mean(self) -> Estimate | None:
        return estimate_if_any(statistics.mean, self.returns)

    @cached_property
    def interquartile_mean(self) -> Estimate | None:
        return estimate_if_any(statistics.interquartile_mean, self.returns)

    @cached_property
    def by_variant(self) -> list[Estimate | None]:
        return [estimate_if_any(statistics.mean, column[:, None]) for column in self.returns.T]

    @cached_property
    def training_task(self) -> Estimate | None:
        return estimate_if_any(statistics.mean, self.training_returns)


def estimate_if_any(statistic: Any, *samples: Array) -> Estimate | None:
    return estimate(statistic, *samples) if len(samples[0]) else None
