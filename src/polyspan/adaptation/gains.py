"""Whether a search found more than luck would have. This decides a note, and never the winner."""

import math
from collections.abc import Sequence

import numpy as np

from polyspan.adaptation.strategies.base import point_scores
from polyspan.adaptation.trial import Trial

CLEAR_GAIN = 0.02  # as a share of the unadapted result, or of a typical return if that is more


def is_clear(trials: Sequence[Trial], typical: float) -> bool:
    """`trials` are sound, and as a strategy sees them. `typical` is the size of a return."""
    scores = point_scores(trials)
    first = next(iter(scores))
    if first.number:  # the unadapted policy failed or was vetoed, and another did not
        return True
    gain = max(scores.values()) - scores[first]
    if gain <= CLEAR_GAIN * max(abs(first.value or 0), typical):
        return False
    return first.shared_start or gain > 3 * _noise(scores)


def _noise(scores: dict[Trial, float]) -> float:
    """About the noise of one trial: the smaller of two estimates, which both err upwards."""
    points, values = np.array([trial.point for trial in scores]), np.array(list(scores.values()))
    nearest = [np.abs(points - point).sum(axis=1).argsort()[1] for point in points]
    between_neighbours = float(np.median(np.abs(values - values[nearest])))
    design = np.column_stack([np.ones(len(points)), points])
    slopes, _, rank, _ = np.linalg.lstsq(design, values, rcond=1e-9)
    if len(values) - rank < 2:
        return between_neighbours
    off_the_trend = np.linalg.norm(values - design @ slopes) / math.sqrt(len(values) - rank)
    return min(between_neighbours, float(off_the_trend))
