"""Weighing a simulator's predictions against the trials."""

import numpy as np
import pytest

from polyspan.adaptation.simulated.scoring import scale_of
from polyspan.adaptation.simulated.weighing import DOUBT, LEAST_GAIN, Result, gains

# A third of the starts are so easy that either member scores 0.
SIMULATED = np.array([[0, -1000, -1100] * 10, [0, -380, -420] * 10], float)


def test_with_no_trial_the_gain_is_the_predicted_one_and_doubted_by_the_verdict():
    found = gains(np.array([[1.0, 1.0], [3.0, 3.0]]), [], "partial", scale=10)
    assert found.mean.tolist() == [0, 2]
    assert found.std[1] == pytest.approx(DOUBT["partial"] * np.hypot(2, LEAST_GAIN["partial"] * 10))


@pytest.mark.parametrize("starts", [(0, 0), (0, 1)])
def test_two_easy_starts_do_not_outweigh_a_good_fit(starts):
    results = [Result(member, start, 0.0) for member, start in enumerate(starts)]
    found = gains(SIMULATED, results, "good", scale=700)
    assert found.mean[1] > 2 * found.std[1]


def test_trials_that_contradict_the_simulator_win():
    simulated = np.array([[100.0, 101.0], [120.0, 121.0]])
    results = [Result(0, 0, 100), Result(1, 1, 60), Result(1, 2, 62)]
    assert gains(simulated, results, "good", scale=100).mean[1] < -20


def test_a_gain_in_costs_is_measured_against_the_cost_that_is_left():
    assert scale_of(span=420, old_return=-80, score=-100) == 100
    assert scale_of(span=7300, old_return=7500, score=2000) == 7300
