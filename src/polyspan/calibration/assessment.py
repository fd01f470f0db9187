"""From a fit to its findings: the errors, the verdict, and what to tell the user."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration import accuracy
from polyspan.calibration.accuracy import overall
from polyspan.calibration.carrying import Solved, carried_over, joined, lengthened
from polyspan.calibration.findings import Trace, Verdict
from polyspan.calibration.fitting import Solution, Split
from polyspan.calibration.least_squares import descend, linearise
from polyspan.calibration.logs import Logs, mean_of_known, spaced
from polyspan.calibration.problem import Prediction, Problem
from polyspan.calibration.uncertainty import UNDETERMINED, Uncertainty, uncertainty

# Shares of how far the signals move in a segment.
NEGLIGIBLE = 0.02
LARGE = 0.1
HOPELESS = 0.5
SURROGATE_ALLOWANCE = 0.1

REWARD_ALLOWANCE = 0.1
DROWNED = 0.7  # a signal with more noise than this share of its spread shows little else
TRACES, TRACE_ROWS = 3, 500


class Assessment(NamedTuple):
    final: Solved  # fitted to the held-out segments too
    uncertainty: Uncertainty
    verdict: Verdict
    doubts: list[str]  # why the verdict is not better
    unexplained: float  # the error beyond the noise, as a share of how far the signals move
    noise: Array
    lost: accuracy.LostReadings
    errors: dict[str, Any]  # fields of `Findings`
    traces: tuple[Trace, ...]


class OwnErrors(NamedTuple):
    """What an approximate predictor finds in the simulator's own output, where it should find
    nothing."""

    size: Array  # (sensors,)
    noise: Array  # (sensors,), the part that looks like noise
    failures: float  # the share of segments that it gets far wrong, such as those with an impact
    bias: Array  # (parameters,)


def assess(fit: Solution, parts: Split, rng: np.random.Generator) -> Assessment:
    searched = fit.segments.problem
    logs, predictor, unknowns = searched.logs, searched.predictor, searched.unknowns
    most = predictor.workload.final // (parts.horizon + 1)
    held = carried_over(fit.segments, logs, _some(logs, parts.held_out, most // 4, rng))
    rest = np.setdiff1d(_some(logs, parts.fitted, most * 3 // 4, rng), searched.segments.rows)
    others = [carried_over(fit.segments, logs, rest)] if len(rest) else []
    problem, estimate = joined(held, fit.segments, *others)
    every = Solved(problem, estimate := descend(problem, estimate, 6))
    linear = linearise(problem, estimate, np.flatnonzero(estimate.free))
    prediction = problem.predict(estimate.point[None], estimate.starts)
    used = problem.seen.any(axis=(0, 1))
    moving = used & logs.moves if (used & logs.moves).any() else used

    # Segments are left out only as far as the method itself is known to fail. Without noise, the
    # few that a simulator gets wrong may be just those that matter.
    own = _own_errors(every, rng)
    noise = accuracy.sensor_noise(every, linear, accuracy.measured(every, linear), rng)
    inexact = np.median((noise / logs.spread)[moving]) > 0.005 or logs.dead.any()
    failures = own.failures and min(2 * own.failures + 3 / len(estimate.starts), 0.4)
    kept = accuracy.ordinary(every, failures + predictor.workload.failures * inexact)
    final, tested = every.take(kept), np.flatnonzero(kept[: len(held.estimate.starts)])
    tested = tested if len(tested) else np.arange(len(held.estimate.starts))
    held, held_linear, linear = held.take(tested), linear.take(tested), linear.take(kept)
    total, after = accuracy.measured(final, linear), accuracy.measured(held, held_linear)
    noise = accuracy.sensor_noise(final, linear, total, rng)
    noise = np.sqrt(np.abs(noise**2 - own.noise**2)) * (noise > 2 * own.noise)

    movement = logs.movement(parts.horizon)
    explained = np.hypot(noise, np.minimum(2 * own.size, SURROGATE_ALLOWANCE * movement))
    shares = np.maximum(total.beyond(explained), after.beyond(explained)) / movement
    unexplained = overall(shares.clip(max=1), moving | (shares > NEGLIGIBLE))
    rewards = accuracy.reward_error(every, prediction)
    if (longer := lengthened(final)) is not final:
        final, linear = longer, linearise(*longer, linear.columns)
    unsure = uncertainty(fit, final, linear, own.bias, rng)
    doubts = list(_doubts(every, prediction, unsure, noise, rewards))
    if unexplained > NEGLIGIBLE:
        doubts.insert(
            0,
            f"Beyond sensor noise, the error is {unexplained:.0%} of how far the signals move in "
            f"{parts.horizon} steps, and is largest for {_sensor(logs, int(shares.argmax()))}. The "
            "intervals are for the values that fit best, which need not be the true ones.",
        )
    elif not (failures or predictor.workload.failures or own.size.any()):
        # The method has no excuse here, so a few large errors count even if the mean is small.
        large = np.abs(estimate.errors) > np.maximum(8 * noise, LARGE * movement)
        if (count := large.any(axis=2).sum()) > 1 + problem.seen.any(axis=2).sum() // 500:
            doubts.insert(0, f"The error is far beyond the sensors' noise in {count} steps.")
    hopeless = unexplained > HOPELESS or (noise > DROWNED * logs.spread)[moving].all()
    verdict: Verdict = "unexplained" if hopeless else "partial" if doubts else "good"

    if (moving & (noise <= DROWNED * logs.spread)).any():
        moving = moving & (noise <= DROWNED * logs.spread)
    stock = unknowns.point({each.name: each.stock for each in unknowns})
    unfitted = replace(problem, predictor=predictor.at(stock))
    errors = replace(held.problem, predictor=unfitted.predictor).errors(
        stock[None], held.estimate.starts
    )
    fields = {
        "error_before": overall(
            accuracy.measured(held, held_linear, errors[0]).size / logs.spread, moving
        ),
        "error_after": overall(after.size / logs.spread, moving),
        "noise_error": overall(np.minimum(noise, after.size) / logs.spread, moving),
        "reward_error": rewards and rewards[0],
        "horizon": parts.horizon,
        "left_out": float(1 - kept.mean()),
    }
    before = unfitted.predict(stock[None], estimate.starts).observations[0]
    traces = tuple(_traces(problem, before, prediction.observations[0], parts))
    lost = accuracy.lost_readings(every, prediction)
    return Assessment(final, unsure, verdict, doubts, unexplained, noise, lost, fields, traces)


def _sensor(logs: Logs, index: int) -> str:
    """Its position, and the name of its column if the logs give one."""
    names = logs.recordings[0].observation_names
    named = index < len(names) and names[index] != str(index)
    return f"sensor {index} ({names[index]})" if named else f"sensor {index}"


def _doubts(
    solved: Solved,
    prediction: Prediction,
    unsure: Uncertainty,
    noise: Array,
    rewards: tuple[float, float] | None,
) -> Iterator[str]:
    """Reasons not to trust a fit, even if its errors look like noise."""
    logs, predicted = solved.problem.logs, prediction.observations[0]
    signal = np.sqrt(mean_of_known((predicted - mean_of_known(predicted)) ** 2))
    if (noisy := np.flatnonzero((noise > 0.5 * logs.spread) & (signal > 0.4 * noise))).size:
        yield f"Noise, or something like it, is most of what these sensors read: {listed(noisy)}."
    if rewards and rewards[0] > REWARD_ALLOWANCE + rewards[1]:
        yield f"The simulator's rewards are {rewards[0]:.0%} off the recorded ones."
    idle = np.isin(solved.problem.unknowns.names, "gain") & (unsure.alone > UNDETERMINED)
    open_ = unsure.undetermined & solved.estimate.free
    if (unsure.needs_excitation & (idle | open_)).any() or not logs.moves.any():
        yield "The logs show too little of the system to trust the fit in other conditions."


def _own_errors(solved: Solved, rng: np.random.Generator) -> OwnErrors:
    (problem, estimate), horizon = solved, solved.problem.segments.horizon
    logs = problem.predictor.simulated(estimate.point)
    if logs is None:
        return OwnErrors(0 * estimate.scale, 0 * estimate.scale, 0.0, 0 * estimate.point)
    own = carried_over(solved, logs, logs.tiles(horizon, horizon + 1))
    worst = (np.abs(own.estimate.errors) / problem.logs.movement(horizon)).max(axis=(1, 2))
    kept = worst <= max(SURROGATE_ALLOWANCE, np.quantile(worst, 0.85))
    own = own.take(kept)
    linear = linearise(*own, np.zeros(0, int))
    errors = accuracy.measured(own, linear)
    smooth = worst[kept] <= np.median(worst[kept])
    usual = own.take(smooth), linear.take(smooth)
    noise = accuracy.sensor_noise(*usual, accuracy.measured(*usual), rng)
    refit = descend(own.problem, own.estimate._replace(scale=estimate.scale), 3, rescale=False)
    return OwnErrors(errors.size, noise, float(1 - kept.mean()), refit.point - estimate.point)


def listed(names: Sequence[Any] | Array, most: int = 6) -> str:
    shown = ", ".join(map(str, names[:most]))
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def _some(logs: Logs, rows: Array, most: int, rng: np.random.Generator) -> Array:
    """About `most` of `rows`, and those that the report shows."""
    recording = logs.recording_of(rows)
    shown = (recording < TRACES) & (rows - logs.firsts[recording] < TRACE_ROWS)
    return np.union1d(rows[shown], spaced(rows[~shown], max(most - shown.sum(), most // 2, 1), rng))


def _traces(problem: Problem, before: Array, after: Array, parts: Split) -> Iterator[Trace]:
    logs, starts = problem.logs, problem.segments.rows
    for number, recording in enumerate(logs.recordings[:TRACES]):
        recorded = recording.observations[:TRACE_ROWS]
        rows = starts[:, None] + np.arange(parts.horizon + 1) - logs.firsts[number]
        shown = (logs.recording_of(starts) == number)[:, None] & (rows < len(recorded))
        predicted = np.full((2, *recorded.shape), np.nan)
        predicted[:, rows[shown]] = before[shown], after[shown]
        held_out = np.zeros(len(recorded), bool)
        held_out[rows[shown & np.isin(starts, parts.held_out)[:, None]]] = True
        yield Trace(number, recorded, predicted[0], predicted[1], held_out, recording.name)
