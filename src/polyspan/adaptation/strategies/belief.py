"""What some trials say about the members' mean returns: a Gaussian process over the point.

    return = level + f(point) + luck(start) + fit(point, start) + noise

Neither the unit of the returns, nor the noise, nor whether starts are really shared is known. The
unit is integrated out, and the rest is averaged over a few models, each weighted by its evidence.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array

# Variances, as multiples of that of f.
LEVEL, FIT, NOISES = 100.0, 0.3, (1e-4, 0.03, 0.2, 1.0, 5.0)
LUCKS = {True: (4.0, 400.0), False: (0.0, 4.0)}  # by whether the starts are known to be shared
REACH = 0.5  # over which f changes, as a share of the distance across the domain


class Model(NamedTuple):
    log_evidence: float
    unit: float  # the deviation of f
    mean: Array  # of f at each point
    covariance: Array  # in that unit
    news: Array  # [i, j]: by how many units a one-sigma surprise at j would move the mean at i


class Belief:
    """About `points`, which must hold those of the told `trials`."""

    def __init__(self, points: Array, trials: Sequence[Trial]) -> None:
        index = {point.tobytes(): i for i, point in enumerate(points.T)}
        self.tried = np.array([index[trial.point.tobytes()] for trial in trials])
        self.starts = np.array([trial.repeat for trial in trials])
        self.values = _standardised(trials)
        corners = trials[0].policy.domain.corners()
        across = np.linalg.norm(corners[:, 0] - corners[:, -1]) or 1
        squares = np.square(points).sum(axis=0)
        distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * points.T @ points, 0))
        far = 3**0.5 * distances / (REACH * across)
        self.kernel = (1 + far) * np.exp(-far)  # Matérn 3/2

        lucks = LUCKS[trials[0].shared_start]
        self.models = [self._model(*each) for each in itertools.product(lucks, NOISES)]
        evidence = np.array([model.log_evidence for model in self.models])
        self.weights = np.exp(evidence - np.logaddexp.reduce(evidence))
        self.mean = self.weights @ [model.mean for model in self.models]

    def worth(self) -> Array:
        """For each point, the best mean to be expected after one more trial there.

        This is the knowledge gradient (Frazier et al., 2009), where only a tried point can win.
        """
        news = sum(w * m.unit * m.news for w, m in zip(self.weights, self.models, strict=True))
        can_win = np.eye(len(self.mean), dtype=bool)
        can_win[self.tried] = True
        surprises, chances = np.polynomial.hermite_e.hermegauss(12)
        means = self.mean[:, None] + surprises[:, None, None] * news
        return chances @ np.where(can_win, means, -np.inf).max(axis=1) / chances.sum()

    def chance_to_beat(self, rival: int) -> Array:
        """For each point, the probability that its mean is above that of the point `rival`."""
        from scipy.special import stdtr

        chances = []
        for _, unit, mean, covariance, _ in self.models:
            variance = np.diag(covariance) - 2 * covariance[rival] + covariance[rival, rival]
            leads = (mean - mean[rival]) / (unit * np.sqrt(variance.clip(1e-12)))
            chances.append(stdtr(max(1, len(self.tried) - 1), leads))
        return self.weights @ chances

    def _model(self, luck: float, noise: float) -> Model:
        kernel, tried, count = self.kernel, self.tried, len(self.tried)
        fit = FIT if luck else 0

        def with_trials(points: Array, starts: Array) -> Array:
            near = kernel[np.ix_(points, tried)]
            return LEVEL + near + (starts[:, None] == self.starts) * (luck + fit * near)

        among_trials = with_trials(tried, self.starts) + noise * np.eye(count)
        everywhere = np.arange(len(kernel))
        with_next = with_trials(everywhere, np.bincount(tried, minlength=len(kernel)))
        known = np.vstack([self.values, kernel[:, tried], with_next]).T
        solved = np.linalg.solve(among_trials, known)
        pull, (of_f, of_next) = solved[:, 0], np.split(solved[:, 1:], 2, axis=1)

        freedom = max(1, count - 1)
        unit = np.sqrt(self.values @ pull / freedom) or 1
        log_evidence = -freedom * np.log(unit) - np.linalg.slogdet(among_trials)[1] / 2
        variance = LEVEL + 1 + luck + fit + noise - (with_next * of_next.T).sum(axis=1)
        news = (kernel - kernel[:, tried] @ of_next) / np.sqrt(variance.clip(noise))
        mean, covariance = kernel[:, tried] @ pull, kernel - kernel[:, tried] @ of_f
        return Model(log_evidence, unit, mean, covariance, news)


def _standardised(trials: Sequence[Trial]) -> Array:
    """A failure counts as worse than any return by as much as they range."""
    values = np.array([trial.value for trial in trials], float)
    if (failed := np.isnan(values)).all():
        return np.zeros(len(values))
    values = values - np.nanmin(values)
    values = np.where(failed, -1, values / (np.nanmax(values) or 1))
    return values - values.mean()
