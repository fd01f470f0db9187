"""What training knows about the members, from `policy.origin["returns"]`.

That table has a row for each training system, with each anchor's mean return there. The real system
may resemble any of the rows, in the table's unit or in another, or none of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.policy import Policy

ROW_ERROR = 0.25  # by which a similar system misses its row, in standard deviations of the table
OTHER_UNIT = NO_ROW = 0.03  # the weights of these hypotheses, where a row that matches has 1


class Prior(NamedTuple):
    """Hypotheses about the mean return at each point. The trials then reweigh them."""

    means: Array  # (hypotheses, points)
    errors: Array  # (hypotheses,): by how much the truth may miss even the right one
    log_weights: Array  # (hypotheses,)


NO_PRIOR = Prior(np.zeros((1, 1)), np.zeros(1), np.zeros(1))


def returns_table(policy: Policy) -> Array:
    """(systems, anchors). A missing return counts as the worst of its row."""
    anchors = policy.domain.anchors
    try:
        rows = [np.array(row, float, ndmin=1) for row in policy.origin.get("returns") or ()]
        # Anchors that were grown after a row was measured have no entry in it.
        rows = [np.append(row, np.full(anchors - len(row), np.nan)) for row in rows]
        table = np.reshape(rows, (len(rows), anchors))
    except (TypeError, ValueError):
        raise InputError(
            f'the policy\'s origin["returns"] must be rows of at most {anchors} numbers'
        ) from None
    table = table[np.isfinite(table).any(axis=1)]
    known = np.isfinite(table)
    return np.where(known, table, table.min(axis=1, where=known, initial=np.inf, keepdims=True))


def prior_of(policy: Policy, points: Array, trials: Sequence[Trial]) -> Prior:
    """The hypotheses at `points`, weighted by how well they match the level of the returns."""
    table, scored = returns_table(policy), [trial for trial in trials if trial.value is not None]
    if not scored or not table.size or not (error := ROW_ERROR * table.std()):
        return NO_PRIOR
    rows = table @ policy.domain.mix(np, points)
    tried = policy.domain.mix(np, np.transpose([trial.point for trial in scored]))
    level, levels = np.array([trial.value for trial in scored]).mean(), (table @ tried).mean(axis=1)
    matches = (1 + np.square((level - levels) / error)) ** -2.0
    same_sign = level * levels > 0
    units = level / levels[same_sign]
    return Prior(
        np.vstack([rows, units[:, None] * rows[same_sign], np.zeros(points.shape[1])]),
        error * np.concatenate([np.ones(len(rows)), units, [0]]),
        np.log(np.concatenate([matches + 1e-300, [OTHER_UNIT] * len(units), [NO_ROW * len(rows)]])),
    )
