"""Asking Optuna's tree-structured Parzen estimator (TPE) for the values to try next.

Optuna keeps nothing between two questions: each is put to a new study in memory, which is told the
trials so far. A search therefore needs no database, and its workers need no Optuna.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from polyspan.envs.ranges import Range
from polyspan.errors import import_extra
from polyspan.studies.work.base import Result
from polyspan.tuning.space import SearchSpace, Values, is_ordered, rounded

RANDOM_TRIALS = 6  # until so many have ended, the values are drawn at random


def require_optuna() -> Any:
    return import_extra("optuna", "tune")


def propose(space: SearchSpace, results: Sequence[Result], seed: int) -> Values:
    optuna = require_optuna()
    distributions = {key: _distribution(optuna, each) for key, each in space.items()}
    with _quiet(optuna):
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, multivariate=True, seed=seed
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for result in results:
            numbers = {key: _encoded(each, result["values"][key]) for key, each in space.items()}
            if None not in numbers.values():  # the defaults may lie outside the user's space
                told = dict(params=numbers, distributions=distributions)
                study.add_trial(optuna.trial.create_trial(**told, **_outcome(optuna, result)))
        numbers = study.ask(distributions).params
    return {key: _decoded(each, numbers[key]) for key, each in space.items()}


def _outcome(optuna: Any, result: Result) -> dict[str, Any]:
    """Optuna would ignore a failed trial. As one pruned at the start, it counts as the worst."""
    if result["state"] == "complete":
        return {"value": result["score"]}
    curve = result["curve"] if result["state"] == "pruned" else ()
    reported = {step: value for step, value in enumerate(curve) if value is not None}
    return {"state": optuna.trial.TrialState.PRUNED, "intermediate_values": reported}


def _distribution(optuna: Any, values: Range | tuple[Any, ...]) -> Any:
    """A choice goes by its index, so that TPE knows which numbers are neighbours."""
    kinds = optuna.distributions
    if isinstance(values, Range):
        if values.whole:
            return kinds.IntDistribution(int(values.low), int(values.high), log=values.low > 0)
        return kinds.FloatDistribution(values.low, values.high, log=values.low > 0)
    if is_ordered(values):
        return kinds.IntDistribution(0, len(values) - 1)
    return kinds.CategoricalDistribution(range(len(values)))


def _encoded(values: Range | tuple[Any, ...], value: Any) -> float | None:
    if isinstance(values, Range):
        inside = value is not None and values.low <= value <= values.high
        return value if inside and value == values.number(value) else None
    value = _as_tuples(value)  # which JSON has made lists of
    return values.index(value) if value in values else None


def _decoded(values: Range | tuple[Any, ...], number: Any) -> Any:
    if not isinstance(values, Range):
        return values[number]
    # Three digits would leave few values in a narrow range, such as 0.995 to 0.999.
    is_wide = values.high - values.low > abs(number) / 10
    short = rounded(number) if is_wide and not values.whole else number
    return short if values.low <= short <= values.high else number


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


@contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    """Optuna announces each new study, and its older versions call `multivariate` experimental."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
