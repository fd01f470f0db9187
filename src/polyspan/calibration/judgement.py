"""From a fit to its findings: the errors, the verdict, and what to tell the user."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration import accuracy
from polyspan.calibration.accuracy import overall
from polyspan.calibration.findings import Trace, Verdict
from polyspan.calibration.fitting import Fit, Solved, Split, carried_over, joined
from polyspan.calibration.least_squares import descend, linearise
from polyspan.calibration.logs import Logs, mean_of_known, spaced
from polyspan.calibration.problem import Problem
from polyspan.calibration.uncertainty import Uncertainty, uncertainty

# Shares of how far the signals move in a segment.
NEGLIGIBLE = 0.02
HOPELESS = 0.5
SURROGATE_ALLOWANCE = 0.1
REWARD_ALLOWANCE = 0.1
TRACES, TRACE_ROWS = 3, 500


class Judgement(NamedTuple):
    final: Solved  # fitted to the held-out segments too
    uncertainty: Uncertainty
    verdict: Verdict
    doubts: list[str]  # why the verdict is not better
    unexplained: float  # the error beyond the noise, as a share of how far the signals move
    noise: Array
    losses: accuracy.Losses
    errors: dict[str, Any]  # fields of `Findings`
    traces: tuple[Trace, ...]


def judge(fit: Fit, parts: Split, rng: np.random.Generator) -> Judgement:
    searched = fit.searched.problem
    logs, predictor, unknowns = searched.logs, searched.predictor, searched.unknowns
    most = predictor.effort.final // (parts.horizon + 1)
    held = carried_over(fit.searched, _some(logs, parts.held_out, most // 4, rng))
    stock = unknowns.point({each.name: each.stock for each in unknowns})
    at_stock = predictor.at(stock)
    freedom = linearise(*held, np.zeros(0, int)).freedom(held.problem.seen)
    after = accuracy.measured(held.estimate.errors, held.problem.seen, freedom)
    errors = Problem(at_stock, logs, held.problem.segments, True).errors
    before = accuracy.measured(
        errors(stock[None], held.estimate.starts)[0], held.problem.seen, freedom
    )

    rest = np.setdiff1d(_some(logs, parts.fitted, most * 3 // 4, rng), searched.segments.rows)
    others = [carried_over(fit.searched, rest)] if len(rest) else []
    problem, estimate = joined(fit.searched, held, *others)
    final = Solved(problem, estimate := descend(problem, estimate, 6))
    linear = linearise(problem, estimate, np.flatnonzero(estimate.free))
    total = accuracy.measured(estimate.errors, problem.seen, linear.freedom(problem.seen))
    noise = accuracy.sensor_noise(final, linear, total, rng)
    prediction = problem.predict(estimate.point[None], estimate.starts)
    rewards = accuracy.reward_error(final, prediction)
    unsure = uncertainty(fit, final, linear, rng)

    used = problem.seen.any(axis=(0, 1))
    moving = used & logs.moves if (used & logs.moves).any() else used
    movement = logs.movement(parts.horizon)
    own = np.zeros(len(used))
    own[: predictor.sensors.width] = predictor.own_error(parts.horizon)
    noise = noise * (noise > own)
    explained = np.hypot(noise, np.minimum(2 * own, SURROGATE_ALLOWANCE * movement))
    shares = np.maximum(total.beyond(explained), after.beyond(explained)) / movement
    unexplained = overall(shares, moving | (shares > NEGLIGIBLE))
    signal = prediction.observations[0] - mean_of_known(prediction.observations[0])
    signal = np.sqrt(mean_of_known(signal**2))
    drowned = moving & (noise > 0.7 * logs.spread)

    doubts = []
    if unexplained > NEGLIGIBLE:
        doubts.append(
            f"Beyond sensor noise, the error is {unexplained:.0%} of how far the signals move in "
            f"{parts.horizon} steps, and is largest for sensor {shares.argmax()}. The intervals "
            "are for the values that fit best, which need not be the true ones."
        )
    if (
        noisy := np.flatnonzero(moving & (noise > 0.5 * logs.spread) & (signal > 0.4 * noise))
    ).size:
        doubts.append(f"Noise, or something like it, is most of sensor {listed(noisy)}.")
    if rewards and rewards[0] > REWARD_ALLOWANCE + 2 * rewards[1]:
        doubts.append(f"The simulator's rewards are {rewards[0]:.0%} off the recorded ones.")
    matters = estimate.free | np.isin(unknowns.names, "gain")
    if (unsure.needs_excitation & unsure.undetermined & matters).any() or not logs.moves.any():
        doubts.append("The logs show too little of the system to trust the fit elsewhere.")
    hopeless = unexplained > HOPELESS or (drowned == moving).all()
    verdict: Verdict = "unexplained" if hopeless else "partial" if doubts else "good"

    fields = {
        "error_before": overall(before.size / logs.spread, moving),
        "error_after": overall(after.size / logs.spread, moving),
        "noise_error": overall(np.minimum(noise, after.size) / logs.spread, moving),
        "reward_error": rewards and rewards[0],
    }
    unfitted = Problem(at_stock, logs, problem.segments, True).predict(stock[None], estimate.starts)
    traces = tuple(_traces(problem, unfitted.observations[0], prediction.observations[0], parts))
    losses = accuracy.lost_readings(final, prediction)
    return Judgement(final, unsure, verdict, doubts, unexplained, noise, losses, fields, traces)


def listed(names: Sequence[Any], most: int = 6) -> str:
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
