"""`calibrate`: fit a simulator to recordings of the real system."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from threadpoolctl import threadpool_limits

from polyspan.arrays import Array
from polyspan.calibration.assessment import Assessment, assess
from polyspan.calibration.fitting import Report, Solution, Split, fit, may_be_delayed, split
from polyspan.calibration.logs import Logs
from polyspan.calibration.mistakes import likely_mistake
from polyspan.calibration.preparation import Prepared, prepare
from polyspan.calibration.problem import Predictor
from polyspan.calibration.result import Calibration
from polyspan.calibration.subsets import Quadratic
from polyspan.calibration.summary import summarised
from polyspan.calibration.unknowns import Unknowns, with_unknown_delay
from polyspan.envs.tasks import Environment, Task, task
from polyspan.errors import InputError
from polyspan.seeds import stream
from polyspan.settings import Seed, checked


def calibrate(
    simulator: Environment,
    logs: Any,
    *,
    start: Calibration | None = None,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> Calibration:
    """Fit the parameters of `simulator` so that it predicts `logs`.

    The ranges in the task are fitted, and a delay too if the logs clearly need one. With no ranges,
    a broad default set is, of which only those move that the logs show to have changed: the physics
    of MuJoCo or `Equations`, a delay of up to five steps, the actuators' response and the sensors'
    bias. Sensor noise, lost readings and dead sensors are always measured.

    Args:
        simulator: An id, a `Task`, `Equations`, a `Robot`, a function that makes an environment,
            or an environment. It is run many times, so it must not be the real system.
        logs: A `Recording`, a CSV, TSV or NPZ file, a folder of them, or a list of any of these.
        start: An earlier fit of this simulator to start from, which saves time. Give its
            recordings again among the `logs`.
        seed: Fixes which parts of long logs are used, and the simulator's runs.
        progress: Show a bar on a terminal or in a notebook.
        **options: How to read the files: `observations`, `actions`, `reward`, `time`, `episode`,
            `dt` and `decimal`.
    """
    given = target = task(simulator)
    rng = stream(checked("seed", seed, Seed), "calibration")
    if start is not None and not isinstance(start, Calibration):
        raise InputError(f"start must be an earlier Calibration, not a {type(start).__name__}")
    # The matrices are small, and MuJoCo's threads need the cores.
    with _bar(checked("progress", progress, bool)) as report, threadpool_limits(1, "blas"):
        with _noting_pairs(target):
            prepared = prepare(target, logs, **options)
        delayed = with_unknown_delay(target)
        if start and delayed and delayed.ranges.keys() == start.unknowns.source.ranges.keys():
            target, delayed = delayed, None  # the earlier fit found a delay
        result = _assessed(target, prepared, start, rng, report)
        # Ranges say what is unknown, but a delay that nobody thought of would spoil any fit.
        lacking = result.verdict != "good" and not result.final.problem.unknowns.sparse
        if delayed and lacking and may_be_delayed(result.final, rng):
            other = _assessed(delayed, prepared, None, rng, report)
            is_late = other.final.estimate.point[-1] > 0
            if is_late and (
                other.verdict == "good" or other.unexplained < 0.7 * result.unexplained
            ):
                result, target = other, delayed
        mistake = None
        if result.verdict != "good":
            report(0.9, "looking for mistakes in the logs")
            mistake = likely_mistake(
                result.final.problem.predictor, prepared.logs, prepared.typical
            )
        return summarised(result, mistake, added_delay=target.faults != given.faults)


@contextmanager
def _noting_pairs(target: Task) -> Iterator[None]:
    """A pair is a range for a factor, but a constructor gets it as it is, and may fail on it."""
    try:
        yield
    except (TypeError, ValueError) as error:
        for name, value in target.kwargs.items():
            if isinstance(value, tuple) and len(value) == 2 and not isinstance(error, InputError):
                error.add_note(
                    f"The constructor got {name} as a pair. If you meant a range, write "
                    "ps.Range(low, high)."
                )
        raise


def _assessed(
    target: Task,
    prepared: Prepared,
    start: Calibration | None,
    rng: np.random.Generator,
    report: Report,
) -> Assessment:
    unknowns = Unknowns(target, prepared.read, prepared.actuators, prepared.logs.spread)
    point = np.zeros(len(unknowns))
    # A stock value, such as a lag of zero, may hide a state that other values have.
    ordinary = np.where(unknowns.of_physics, 0.45 * unknowns.low + 0.55 * unknowns.high, 0)
    predictor = prepared.predictor(unknowns, point if unknowns.sparse else ordinary, rng)
    parts = split(predictor, prepared.logs)
    if start and start.verdict != "unexplained":
        point = unknowns.point(start.values)
    found = _fit_in_rounds(predictor, prepared.logs, parts, point, rng, report)
    report(0.7, "testing the fit")
    return assess(found, parts, rng)


def _fit_in_rounds(
    first: Predictor,
    logs: Logs,
    parts: Split,
    point: Array,
    rng: np.random.Generator,
    report: Report,
) -> Solution:
    """A predictor that is only accurate near its own point is made again around each fit."""
    predictor: Predictor | None = first.widened(point)
    done, share = 0.0, 0.7 if predictor is first else 0.35

    def report_round(part: float, text: str) -> None:
        report(done + share * part, text)

    while predictor:
        found = fit(predictor, logs, parts, point, rng, report_round)
        estimate, widths = found.searched.estimate, np.zeros(len(point))
        model = Quadratic(*found.searched, found.linear)
        widths[model.columns] = 3 * np.sqrt(model.solve(estimate.free)[1])
        point, done, share = estimate.point, done + share, share / 2
        report(done, "running the simulator")
        predictor = predictor.narrowed(point, widths)
    return found


@contextmanager
def _bar(shown: bool) -> Iterator[Report]:
    console = Console(stderr=True)
    with Progress(
        TextColumn("Calibrating"),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
        console=console,
        refresh_per_second=4,
        transient=True,
        redirect_stdout=False,
        disable=not (shown and (console.is_terminal or console.is_jupyter)),
    ) as bar:
        job = bar.add_task("reading the logs", total=1)
        yield lambda done, text: bar.update(job, completed=done, description=text)
