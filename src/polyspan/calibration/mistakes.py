"""The usual mistakes in logs: undo each one, and see whether the simulator then fits."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.fitting import fit_single_steps, single_steps
from polyspan.calibration.least_squares import evaluate
from polyspan.calibration.logs import Logs
from polyspan.calibration.problem import Predictor
from polyspan.calibration.search import ParameterSearch
from polyspan.recordings.recording import Recording

EXCERPT = 120  # steps
MOST_SWAPS = 140
UNITS = {
    180 / math.pi: "in degrees, not radians",
    math.pi / 180: "in radians, not degrees",
    30 / math.pi: "in revolutions a minute, not radians a second",
    **{10.0**n: f"{10**n:,} times too large" for n in (1, 2, 3)},
    **{10.0**-n: f"{10**n:,} times too small" for n in (1, 2, 3)},
}


class Mistake(NamedTuple):
    description: str
    undo: Callable[[Recording], Recording]


def likely_mistake(predictor: Predictor, logs: Logs, typical: Array) -> str | None:
    """In words. `typical` holds observations (rows, sensors) of the stock simulator."""
    excerpt = _excerpt(logs.recordings)
    if not excerpt:
        return None

    def error(undo: Callable[[Recording], Recording], fitted: bool) -> Array:
        """The logarithm of each sensor's error in a step, as a share of how far it moves."""
        mended = Logs([undo(each) for each in excerpt], logs.lead, logs.may_be_zero)
        rows, rng = mended.tiles(1, 1), np.random.default_rng(0)
        point, free = np.zeros(len(predictor.unknowns)), ~predictor.unknowns.whole
        if fitted:
            free &= not predictor.unknowns.sparse
            point = fit_single_steps(predictor, mended, rows, point, free, ParameterSearch(rng), 3)[
                1
            ].point
        problem = single_steps(predictor, mended, rows, EXCERPT if fitted else 32, rng)
        scale = evaluate(problem, point, free, problem.guess_starts(point)).scale
        return np.log(scale / mended.movement(1) + 0.01) * problem.seen.any(axis=(0, 1))

    as_given = error(lambda each: each, fitted=False)
    suspects = list(_suspects(predictor, logs, typical, np.argsort(-as_given)))
    scores = np.array([error(each.undo, fitted=False).sum() for each in suspects])
    # The stock simulator may be far off, so the best of them are judged after a fit.
    best = [suspects[i] for i in sorted(np.argsort(scores)[:3]) if scores[i] < as_given.sum() - 0.4]
    if not best:
        return None
    before = error(lambda each: each, fitted=True)
    gains = [before - error(each.undo, fitted=True) for each in best]
    sums = np.array([gain.sum() for gain in gains])
    found = int(np.argmax(sums >= sums.max() - 0.5))  # a fitted delay can make up for a wrong shift
    clear = gains[found].max() > math.log(3) and gains[found].min() > -math.log(1.5)
    clear &= (before - gains[found])[gains[found].argmax()] < math.log(0.4)
    return best[found].description if clear else None


def _excerpt(recordings: Sequence[Recording]) -> list[Recording]:
    found, left = [], EXCERPT
    for each in recordings:
        if (steps := min(each.transitions, left)) >= 8:
            rows = each.observations[: steps + 1], each.actions[:steps]
            found.append(Recording(*rows, from_reset=True))
            left -= steps
    return found


def _suspects(predictor: Predictor, logs: Logs, typical: Array, worst: Array) -> Iterator[Mistake]:
    """`worst` lists the sensors, starting with those that the simulator predicts worst."""
    for rows in (-1, 1, -2, 2, 3):
        yield _shifted(rows)
    first, actuators = logs.recordings[0], predictor.actuators
    fitted = np.flatnonzero(predictor.predicts).tolist()
    sensors = [sensor for sensor in worst.tolist() if sensor in fitted]
    motors = np.flatnonzero(actuators.continuous).tolist()
    bounds = np.abs(actuators.bounds).max(axis=0)[:, 0]
    for role, columns, usual in (
        ("observation", sensors, np.sqrt(np.square(typical).mean(axis=0))),
        ("action", motors, np.where(np.isfinite(bounds), bounds / 2, np.nan)),
    ):
        names, values = getattr(first, f"{role}_names"), getattr(logs, f"{role}s")[:100_000]
        for a, b in itertools.islice(itertools.combinations(columns, 2), MOST_SWAPS):
            pair = sorted((a, b))
            text = f"the {role}s {names[pair[0]]} and {names[pair[1]]} seem to be swapped"
            yield Mistake(text, _changed(role, pair, pair[::-1], 1.0))
        for column in columns:
            text = f"the {role} {names[column]} seems to have the wrong sign"
            yield Mistake(text, _changed(role, [column], [column], -1.0))
        with np.errstate(all="ignore"):
            excess = np.log(np.sqrt(np.square(values).mean(axis=0))[: len(usual)] / usual)
        for factor, unit in UNITS.items():
            near = [c for c in sorted(columns) if not abs(excess[c] - math.log(factor)) > 2]
            far = [c for c in near if abs(excess[c] - math.log(factor)) < abs(excess[c])]
            groups = {*((c,) for c in near), tuple(far), tuple(sorted(columns))} - {()}
            for group in sorted(groups):
                listed = ", ".join(names[c] for c in group)
                text = (
                    f"the {role} {listed} seems"
                    if len(group) == 1
                    else f"the {role}s {listed} seem"
                )
                yield Mistake(f"{text} to be {unit}", _changed(role, group, group, 1 / factor))
    for column in np.flatnonzero(~actuators.continuous).tolist():
        name, ends = first.action_names[column], actuators.low[column] + actuators.high[column]
        text = f"the action {name} seems to be"
        yield Mistake(f"{text} reversed", _changed("action", [column], [column], -1.0, ends))
        yield Mistake(f"{text} one too high", _changed("action", [column], [column], 1.0, -1.0))


def _changed(
    role: str, to: Sequence[int], source: Sequence[int], factor: float, offset: float = 0.0
) -> Callable[[Recording], Recording]:
    def undo(recording: Recording) -> Recording:
        values = getattr(recording, f"{role}s").copy()
        values[:, list(to)] = factor * values[:, list(source)] + offset
        return replace(recording, **{f"{role}s": values})

    return undo


def _shifted(rows: int) -> Mistake:
    """Each action takes effect `rows` rows after its own."""

    def undo(recording: Recording) -> Recording:
        observations, actions = recording.observations, recording.actions
        if rows > 0:
            return Recording(observations[rows:], actions[:-rows])
        return Recording(observations[:rows], actions[-rows:])

    count = "a row" if abs(rows) == 1 else f"{abs(rows)} rows"
    if rows < 0:
        cause = "a row must hold the action that follows its observation"
        return Mistake(f"the actions seem to be shifted {count} too late; {cause}", undo)
    cause = "or else they are delayed, which DelayedActuators(Range(0, 5)) would fit"
    return Mistake(f"the actions seem to be shifted {count} too early, {cause}", undo)
