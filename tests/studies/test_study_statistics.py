import numpy as np
import pytest
from scipy import stats

from polyspan.studies import statistics
from polyspan.studies.statistics import estimate, gap, interquartile_mean, mean
from polyspan.studies.verdict import verdict_on

LEVELS = np.linspace(-2, 2, 8)  # of the variants; their mean and interquartile mean are 0


@pytest.fixture
def rng(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 300)
    return np.random.default_rng(1)


def correlated(rng, seeds, level=0.0):
    """A seed that is lucky on one variant is lucky on all: the correlation is 0.8."""
    return level + LEVELS + rng.normal(size=(seeds, 1)) + rng.normal(0, 0.5, (seeds, len(LEVELS)))


def coverage(estimates, truth):
    return np.mean([each.low <= truth <= each.high for each in estimates])


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize("statistic", [mean, interquartile_mean])
def test_intervals_cover_the_truth_when_variants_are_correlated(rng, statistic, seeds):
    found = [estimate(statistic, correlated(rng, seeds)) for _ in range(600)]
    assert 0.92 <= coverage(found, 0) <= 0.98


@pytest.mark.parametrize("seeds", [3, 10])
def test_the_interval_of_the_gap_covers_the_truth(rng, seeds):
    tables = ([correlated(rng, seeds, level) for level in (15, 20, 0)] for _ in range(400))
    assert coverage([estimate(gap, *table) for table in tables], 0.25) >= 0.93


def test_rare_failures_make_intervals_from_few_seeds_too_narrow(rng):
    """The limit that the docs state: one run in five fails badly."""

    def covered(seeds):
        runs = (correlated(rng, seeds) - 10 * (rng.random((seeds, 1)) < 0.2) for _ in range(600))
        return coverage([estimate(mean, each) for each in runs], -2)

    assert 0.65 < covered(5) < 0.85 < covered(10)


def test_the_interval_of_a_mean_is_students():
    returns = correlated(np.random.default_rng(0), 5)
    expected = stats.ttest_1samp(returns.mean(axis=1), 0).confidence_interval()
    found = estimate(mean, returns)
    assert found.high - found.low == pytest.approx(expected.high - expected.low, rel=0.04)


def test_known_values():
    assert interquartile_mean(np.array([[-900.0, 0, 1, 2], [3, 4, 5, 900]])) == 2.5
    assert gap(*(np.full((2, 3), level) for level in (70.0, 100.0, -20.0))) == 0.25
    assert estimate(mean, np.array([[1.0, 3.0]])) == (2, None, None)
    one, other = np.array([[1.0, 5], [3, 5]]), np.array([[2.0, 5], [0, 9]])
    assert statistics.probability_of_beating(one, other) == (0.75 + 0.25) / 2


@pytest.mark.parametrize("methods", [2, 5])
def test_equal_methods_are_seldom_told_apart(rng, methods):
    tables = ({f"m{i}": correlated(rng, 5) for i in range(methods)} for _ in range(200))
    verdicts = [verdict_on(table, "m0") for table in tables]
    assert np.mean([verdict.winner is not None for verdict in verdicts]) <= 0.08
    assert np.mean(["Clearly" in verdict.text for verdict in verdicts]) <= 0.08


def test_verdicts(rng):
    single, twin, good = (correlated(rng, 5, level) for level in (0, 0, 20))
    clear = verdict_on({"single": single, "twin": twin, "good": good}, "single")
    assert clear.winner == "good" and "Clearly better than single: good." in clear.text
    close = verdict_on({"single": single, "twin": twin, "bad": single - 20}, "single")
    assert close.winner is None and close.text.startswith("No method is clearly best.")
    assert "Nothing is clearly better than single. Clearly worse: bad." in close.text
    assert "at least 3 seeds" in verdict_on({"single": single[:2], "good": good[:2]}, "single").text
    perfect = np.full((5, 3), 500.0)
    assert verdict_on({"single": perfect, "twin": perfect + 1e-9}, "single").winner is None
