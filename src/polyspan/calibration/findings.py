"""What a calibration found, as plain data. The report and the stored file are made from it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from polyspan.arrays import Array

Verdict = Literal["good", "partial", "unexplained"]
VERDICTS: dict[Verdict, str] = {
    "good": "the fitted simulator explains these logs",
    "partial": "the fit can be trusted only in part",
    "unexplained": "the simulator cannot explain these logs",
}


class Trace(NamedTuple):
    """A stretch of one recording beside its predictions, with NaN where none was made."""

    recording: int  # its position among the logs
    recorded: Array  # (rows, sensors), from the recording's first row on
    before: Array  # the same, as the stock simulator predicts it
    after: Array  # and as the fitted one does
    held_out: Array  # (rows,), true where the row was kept from the fit to measure its error
    name: str = ""  # the recording's


@dataclass(frozen=True, kw_only=True)
class Findings:
    simulator: str  # its name
    verdict: Verdict
    values: Mapping[str, float]  # of every parameter that was fitted
    intervals: Mapping[str, tuple[float, float]]  # 95%
    stock: Mapping[str, float]  # the values before the fit
    moved: tuple[str, ...]  # the parameters that differ from their stock values
    undetermined: tuple[str, ...]
    at_bound: tuple[str, ...]
    needs_excitation: tuple[str, ...]
    # Root-mean-square errors on held-out data, as shares of each signal's standard deviation.
    error_before: float
    error_after: float
    noise_error: float  # the part of `error_after` that sensor noise accounts for
    reward_error: float | None  # of the mean reward, as a share of its size; None without rewards
    left_out: float = 0.0  # the share of the segments that the method could not follow
    noise: tuple[float, ...]  # the standard deviation of each sensor's noise, in its own units
    dropout: float  # the probability that a reading is lost
    dead_sensors: tuple[int, ...]
    mistake: str | None  # the likely mistake in the logs
    notes: tuple[str, ...]  # sentences for the user, on all of the above
    episodes: int
    steps: int  # in all the logs
    horizon: int  # how many steps ahead the predictions reach
    # These two are only for the report, and are not stored.
    sensors: tuple[str, ...] = field(default=(), compare=False)  # their names in the logs
    traces: tuple[Trace, ...] = field(default=(), repr=False, compare=False)


def percent(share: float) -> str:
    if not math.isfinite(share):
        return "not finite"
    if share < 1e-4:
        return "under 0.01%"
    return f"{share:,.0%}" if share >= 0.1 else f"{100 * share:.2g}%"
