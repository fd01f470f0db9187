"""An assessed fit as a `Calibration`: values by name, notes in words, and ranges to train on."""

from collections.abc import Iterator

import numpy as np

from polyspan.arrays import Array
from polyspan.calibration.assessment import Assessment, listed
from polyspan.calibration.result import Calibration
from polyspan.calibration.stepwise import Stepwise
from polyspan.calibration.unknowns import Unknown, Unknowns
from polyspan.envs.faults import BiasedSensors, NoisySensors

LEAST_MARGIN, WIDEST_MARGIN = 0.01, 0.5  # in coordinates
ADDED_DELAY = (
    "The task has no range for a delay, but one was fitted, since the logs clearly need it. "
    "Actions that were logged too early look the same."
)
NO_PHYSICS = (
    "None of the simulator's own parameters was fitted, since none has a range. Give ranges for "
    "its constructor's arguments: --unknown NAME=LOW:HIGH in a command, or "
    'ps.task(simulator, kwargs={"NAME": ps.Range(LOW, HIGH)}) in Python.'
)
STAND_INS = 6  # parameters that are varied in place of whatever the simulator lacks


def summarised(assessment: Assessment, mistake: str | None, added_delay: bool) -> Calibration:
    (problem, estimate), unsure = assessment.final, assessment.uncertainty
    unknowns, logs, point = problem.unknowns, problem.logs, estimate.point
    values, lows, highs = map(unknowns.values, (point, unsure.low, unsure.high))
    intervals = {name: (lows[name], highs[name]) for name in values}
    stock = {each.name: each.stock for each in unknowns}
    if unknowns.sparse:
        moved = point != 0
    else:
        moved = np.array([not lows[n] <= stock[n] <= highs[n] for n in unknowns.names])
        moved &= np.abs(point - unknowns.point(stock)) > 1e-3
    edge = (point <= unknowns.low + 1e-9) | (point >= unknowns.high - 1e-9)
    # A parameter for each sensor or actuator would crowd the list, so only those that moved stay.
    shown = moved | np.array([not (each.added and "." in each.name) for each in unknowns])

    def names(mask: Array) -> tuple[str, ...]:
        return tuple(name for name, on in zip(unknowns.names, mask & shown, strict=True) if on)

    at_bound = names(edge & np.array([values[name] != stock[name] for name in values]))
    values = {name: values[name] for name in names(shown)}
    intervals, stock = {n: intervals[n] for n in values}, {n: stock[n] for n in values}
    for name, value, interval in _measured(assessment, unknowns):
        values[name], intervals[name], stock[name] = value, interval, 0.0
    recordings = logs.recordings
    return Calibration(
        simulator=str(unknowns.source),
        verdict="unexplained" if mistake else assessment.verdict,
        values=values,
        intervals=intervals,
        stock=stock,
        moved=names(moved),
        undetermined=names(unsure.undetermined),
        at_bound=at_bound,
        needs_excitation=names(unsure.needs_excitation),
        **assessment.errors,
        noise=tuple(assessment.noise.tolist()),
        dropout=assessment.lost.probability,
        dead_sensors=assessment.lost.dead,
        dropping_sensors=assessment.lost.dropping,
        mistake=mistake,
        notes=(*_notes(assessment, mistake, at_bound, moved, shown), *[ADDED_DELAY] * added_delay),
        episodes=len(recordings),
        steps=sum(map(len, recordings)),
        margins=_margins(assessment),
        spread=tuple(logs.spread.tolist()),
        sensors=tuple(recordings[0].observation_names),
        traces=assessment.traces,
        unknowns=unknowns,
        stepwise=Stepwise(unknowns, (problem.predictor, logs.may_be_zero)),
    )


def _measured(
    assessment: Assessment, unknowns: Unknowns
) -> Iterator[tuple[str, float, tuple[float, float]]]:
    """The noise and the dropout, if the task has ranges for them or no ranges at all."""
    task, seen = unknowns.source, assessment.final.problem.seen.sum(axis=(0, 1))
    faults = {name: task.faults[task.settings[name].fault] for name in unknowns.measured}
    wanted = {n: (isinstance(f, NoisySensors), vars(f)["sensors"]) for n, f in faults.items()}
    if unknowns.sparse:
        wanted |= {n: (n == "noise", None) for n in ("noise", "dropout") if n not in task.settings}
    for name, (is_noise, sensors) in wanted.items():
        used = (seen > 0) & np.isin(np.arange(len(seen)), sensors or range(len(seen)))
        count = max(seen[used].sum(), 1)
        if is_noise:
            squares = np.square(assessment.noise[used])
            value = float(np.sqrt(squares.sum() / max(used.sum(), 1)))
            # The starts absorb up to half of the readings, and the noisiest sensors count most.
            half = np.sqrt(np.sum(squares**2 / seen[used])) / max(value * used.sum(), 1e-300) * 2
        else:
            value = assessment.lost.probability
            half = 2 * np.sqrt(value * (1 - value) / count) + 3 / count
        low, high = (
            (task.ranges[name].low, task.ranges[name].high) if name in faults else (0, np.inf)
        )
        value, *ends = np.clip([value, value - half, value + half], low, high).tolist()
        yield name, value, (ends[0], ends[1])


def _margins(assessment: Assessment) -> dict[str, float]:
    """How far, in coordinates, training should vary each parameter to either side of the fit."""
    (problem, estimate), unsure = assessment.final, assessment.uncertainty
    unknowns, varied = problem.unknowns, estimate.free.copy()
    error = 0.0 if assessment.verdict == "good" else max(assessment.unexplained, 0.05)
    if error and unknowns.sparse:
        # The parameters with the most effect, if they can change to either side of their value.
        able = (unknowns.low < 0) & ~(unknowns.whole | unknowns.of_sensors)
        able &= np.array([each.stock != 0 for each in unknowns]) & (unsure.alone > 0)
        varied[np.flatnonzero(able)[np.argsort(unsure.alone[able])[:STAND_INS]]] = True
    # Parameters that the logs fix only together would spoil the fit if drawn far apart.
    half = np.minimum((unsure.high - unsure.low) / 2, 3 * unsure.alone)
    margins = np.hypot(half, min(error, WIDEST_MARGIN / 2)).clip(LEAST_MARGIN, WIDEST_MARGIN)
    return {
        name: float(m) for name, m, on in zip(unknowns.names, margins, varied, strict=True) if on
    }


def _notes(
    assessment: Assessment,
    mistake: str | None,
    at_bound: tuple[str, ...],
    moved: Array,
    shown: Array,
) -> Iterator[str]:
    (problem, estimate), unsure = assessment.final, assessment.uncertainty
    unknowns, names = problem.unknowns, np.array(problem.unknowns.names)
    if mistake:
        yield f"Check the logs: {mistake}."
    yield from assessment.doubts
    if assessment.verdict != "good" and unknowns.sparse and not unknowns.source.physics_family:
        yield NO_PHYSICS
    if not mistake and assessment.unexplained > 0.25:
        yield "If the simulator should be closer than that, check the columns' order and units."
    low, high = problem.predictor.actuators.bounds[:, :, 0]
    actions, slack = problem.segments.actions[:, problem.logs.lead :], 0.05 * (high - low)
    if (outside := np.mean((actions < low - slack) | (actions > high + slack))) > 0.05:
        yield f"{outside:.0%} of the actions are outside their bounds, and were clipped to them."
    if at_bound:
        yield f"On a bound of its range, so the true value may lie beyond: {listed(at_bound)}."
    if unknowns.sparse and (delay := estimate.point[unknowns.whole].sum()):
        yield f"A delay of {delay:.0f} looks the same as actions that were logged too early."
    for chosen in list(dict.fromkeys(unsure.twins.values()))[:3]:
        others = " or ".join(
            _in_words(unknowns[twin]) for twin, of in unsure.twins.items() if of == chosen
        )
        name = _in_words(unknowns[chosen])
        yield f"The logs cannot tell a change of {name} from one of {others}."
    if (open_ := names[unsure.undetermined & (estimate.free | moved)]).size:
        yield f"The logs do not determine {listed(open_)}."
    if (needy := names[unsure.needs_excitation & shown]).size:
        yield f"A recording with excitation would say more about {listed(needy)}."
    if share := assessment.errors["left_out"]:
        yield f"The errors leave out {share:.0%} of the segments, which could not be followed."
    if dead := assessment.lost.dead:
        yield f"Dead sensors, which always read zero: {listed(dead, 12)}."
    if probability := assessment.lost.probability:
        yield f"{probability:.1%} of the readings were lost, and read zero."


def _in_words(unknown: Unknown) -> str:
    if not (unknown.added and isinstance(unknown.fault, BiasedSensors)):
        return unknown.name
    _, _, sensor = unknown.name.partition(".")
    return f"the bias of sensor {sensor}" if sensor else "a bias on all sensors"
