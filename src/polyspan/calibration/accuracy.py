"""How large a fit's errors are, and how much of them the sensors account for."""

import math
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.carrying import Solved
from polyspan.calibration.least_squares import Linear, losses
from polyspan.calibration.problem import Prediction

SIMULATED_ROWS = 4000  # of pure noise, to learn what the fitted starts leave of it


class Errors(NamedTuple):
    """Each is (sensors,), in the sensors' units, and zero for a sensor that was not fitted."""

    size: Array  # the root mean square
    freedom: Array  # its degrees of freedom

    def beyond(self, explained: Array) -> Array:
        """The part that is clearly more than `explained`."""
        allowed = explained * (1.1 + 2.5 / np.sqrt(np.maximum(self.freedom, 1)))
        return np.sqrt(np.maximum(self.size**2 - explained**2, 0)) * (self.size > allowed)


class LostReadings(NamedTuple):
    """The readings that were zero although the simulator predicts otherwise."""

    dead: tuple[int, ...]  # the sensors that lost them all
    dropping: tuple[int, ...]  # those that lost some
    probability: float  # that one of those loses a reading


def measured(solved: Solved, linear: Linear, errors: Array | None = None) -> Errors:
    """The size of the errors, or of these other ones. One reading in 500 may be a glitch."""
    errors, seen = solved.estimate.errors if errors is None else errors, solved.problem.seen
    squares = np.sort(errors.reshape(-1, errors.shape[-1]) ** 2, axis=0)
    counts = seen.sum(axis=(0, 1))
    largest = squares[len(squares) - 1 - counts // 500, np.arange(len(counts))]
    freedom = np.maximum(linear.freedom(seen), 0.05 * counts)
    return Errors(np.sqrt(np.minimum(squares, largest).sum(axis=0) / freedom.clip(1e-9)), freedom)


def ordinary(solved: Solved, share: float) -> Array:
    """A mask of the segments, without up to this `share` of them that fit far worse than most."""
    problem, estimate = solved
    each = losses(problem, estimate.errors, estimate.scale) / problem.seen.sum(axis=(1, 2)).clip(1)
    allowed = np.sort(each)[max(len(each) - 1 - math.ceil(share * len(each)), len(each) // 2)]
    return each <= max(allowed, 2 * np.median(each), 1e-3)


def sensor_noise(solved: Solved, linear: Linear, errors: Errors, rng: np.random.Generator) -> Array:
    """The standard deviation (sensors,) of white noise on each sensor.

    A wrong simulator leaves errors that drift, or that are large in a few steps only. So the noise
    is taken from the typical difference between one step's error and the next.
    """
    problem, estimate = solved
    if not problem.fits_starts:  # the recorded states were exact
        return np.zeros(problem.seen.shape[2])
    seen, order = problem.seen, min(2, (problem.segments.horizon + 2) // 3)
    draws = rng.standard_normal((*linear.errors.shape, 1 + SIMULATED_ROWS // seen[..., 0].size))
    draws *= seen.reshape(len(seen), -1, 1)
    draws -= linear.start_slopes @ (linear.start_solver @ draws)
    draws = np.moveaxis(draws, -1, 0).reshape(-1, *seen.shape)
    usable = np.isfinite(np.diff(np.where(seen, 0, np.nan), order, axis=1))
    real, pure = np.diff(estimate.errors, order, axis=1), np.diff(draws, order, axis=2)
    noise = np.zeros(seen.shape[2])
    for sensor in np.flatnonzero(usable.any(axis=(0, 1))):
        where = usable[:, :, sensor]
        unit = _typical(pure[..., sensor][:, where])
        noise[sensor] = _typical(real[..., sensor][where]) / max(unit, 1e-9)
    # Where noise is all there is, the plain root mean square is the better estimate of it.
    noise = np.where(errors.beyond(noise) > 0, noise, errors.size)
    return noise * (noise > 10 * problem.logs.resolution)


def lost_readings(solved: Solved, prediction: Prediction) -> LostReadings:
    problem, estimate = solved
    logs, segments = problem.logs, problem.segments
    rows = segments.rows[:, None] + np.arange(segments.horizon + 1)
    inside = rows < logs.ends[logs.recording_of(segments.rows)][:, None]
    clearly = np.maximum(4 * estimate.scale * problem.seen.any(axis=(0, 1)), 0.01 * logs.spread)
    expected = (np.abs(prediction.observations[0]) > clearly) & inside[:, :, None]
    counts = expected.sum(axis=(0, 1))
    lost = (expected & logs.lost[np.minimum(rows, len(logs) - 1)]).sum(axis=(0, 1))
    dead = logs.dead & (lost > 0.2 * inside.sum()) & logs.moves.any()
    counts, lost = counts * ~logs.dead, lost * ~logs.dead
    if lost.sum() < 3:
        return LostReadings(tuple(np.flatnonzero(dead).tolist()), (), 0.0)
    # A sensor that lost nothing is spared only if it would clearly have lost some at that rate.
    rate = lost.sum() / counts[lost > 0].sum()
    dropping = (lost > 0) | (counts * rate < 7) & (counts > 0)
    return LostReadings(
        tuple(np.flatnonzero(dead).tolist()),
        tuple(np.flatnonzero(dropping).tolist()),
        float(lost.sum() / counts[dropping].sum()),
    )


def reward_error(solved: Solved, prediction: Prediction) -> tuple[float, float] | None:
    """The error of the mean reward and how much of it may be chance, as shares of its size."""
    recorded = solved.problem.segments.rewards
    gaps = prediction.rewards[0] - recorded
    known = np.isfinite(gaps)
    if not known.any():
        return None
    size = max(np.abs(recorded[known]).sum(), np.abs(prediction.rewards[0][known]).sum(), 1e-300)
    sums = np.nansum(gaps, axis=1)
    slack = (
        2 * sums.std() * len(sums) ** 0.5 + 3 * solved.problem.predictor.reward_error * known.sum()
    )
    return float(abs(sums.sum()) / size), float(slack / size)


def overall(shares: Array, used: Array) -> float:
    """The root mean square over the sensors that are `used`."""
    return float(np.sqrt(np.square(shares[used]).sum() / max(used.sum(), 1)))


def _typical(values: Array) -> float:
    sizes = np.abs(values)
    return float(np.minimum(sizes, np.quantile(sizes, 0.75)).mean())
