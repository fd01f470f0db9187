"""The `bayes` and `cautious` strategies, on returns whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import Cue, random_policy

import polyspan as ps
from polyspan.adaptation.strategies.belief import Belief

pytestmark = pytest.mark.filterwarnings("ignore::polyspan.SearchWarning")
DOMAINS = [ps.Simplex(1), ps.Simplex(2), ps.Simplex(5), ps.Vertices(3), ps.Curve(3), ps.Cube(3)]
TRIANGLE, LINE = random_policy(Cue, ps.Simplex(3)), random_policy(Cue, ps.Simplex(2))


def searched(policy, score, episodes, **options):
    search = ps.Search(policy, episodes, **options)
    while not search.done:
        trial = search.ask()
        if (value := score(trial)) == "veto":
            search.veto(trial)
        else:
            search.tell(trial, value, failed=value is None)
    return search


@pytest.mark.parametrize("corner", range(3))
def test_five_exact_trials_find_the_best_corner(corner):
    assert searched(TRIANGLE, lambda trial: trial.point[corner], 5).best.point[corner] == 1


def test_ten_trials_come_closer_to_a_peak_than_a_grid_of_ten():
    def misses(strategy):
        peaks = np.linspace(0.05, 0.95, 12)
        for peak in peaks:
            found = searched(
                TRIANGLE,
                lambda t, peak=peak: -np.square(t.point - [peak, 1 - peak, 0]).sum(),
                10,
                strategy=strategy,
                shared_starts=True,
            )
            yield np.square(found.best.point - [peak, 1 - peak, 0]).sum()

    assert sum(misses("bayes")) < sum(misses("grid"))


def test_noise_seldom_moves_the_choice_and_a_real_slope_still_pays():
    rng = np.random.default_rng(0)

    def choices(slope, strategy):
        def score(trial):
            return slope * trial.point[0] + rng.normal()

        return [searched(TRIANGLE, score, 8, strategy=strategy).best.point[0] for _ in range(60)]

    assert np.mean(np.less(choices(0, "bayes"), 1 / 3)) < 0.15
    assert np.mean(np.less(choices(0, "grid"), 1 / 3)) > 0.3
    sloped = choices(4, "bayes")
    assert np.mean(np.less(sloped, 1 / 3)) < 0.1 and np.mean(sloped) > 0.55


def test_the_luck_of_a_shared_start_picks_no_winner():
    ensemble, luck = random_policy(Cue, ps.Vertices(3)), [0, 300, -200, 500, 100, -400, 0, 0]
    search = searched(ensemble, lambda t: t.point[2] + luck[t.repeat], 8, shared_starts=True)
    assert search.best.point[2] == 1


@given(st.floats(1e-6, 1e6), st.floats(-1e3, 1e3), st.integers(0, 99))
def test_the_unit_of_the_returns_changes_no_belief(scale, shift, seed):
    values = np.random.default_rng(seed).normal(size=6)
    means = []
    for told in (values, (values + shift) * scale):
        trials = searched(LINE, lambda t, told=told: told[t.number], 6, strategy="grid").trials
        means.append(Belief(np.transpose([trial.point for trial in trials]), trials).mean)
    np.testing.assert_allclose(*means, atol=1e-6)


@given(st.sampled_from(DOMAINS), st.sampled_from(["bayes", "cautious"]), st.integers(0, 99))
def test_any_history_gives_exactly_k_trials_and_a_sound_winner(domain, strategy, seed):
    policy, rng = random_policy(Cue, domain), np.random.default_rng(seed)
    odd = {int(rng.integers(6)): None, int(rng.integers(6)): "veto"} if domain.anchors > 1 else {}
    search = searched(policy, lambda t: odd.get(t.number, rng.normal()), 7, strategy=strategy)
    assert len(search.trials) == 7
    for trial in search.history:
        if trial.failed or trial.vetoed:
            later = [other.point for other in search.history[trial.number + 1 :]]
            assert not any(np.array_equal(trial.point, z) for z in [*later, search.best.point])


def test_a_long_search_goes_on_in_batches():
    search = ps.Search(TRIANGLE, 300)
    waves = 0
    while not search.done:
        waves += 1
        for trial in search.ask_all():
            search.tell(trial, trial.point[1] + np.sin(trial.number**2))
    assert waves < 45 and search.best.point[1] > 0.6


def test_caution_walks_uphill_in_small_steps():
    search = searched(TRIANGLE, lambda t: t.point[2], 10, strategy=ps.Cautious(step=0.2))
    points, corners = np.transpose([t.point for t in search.trials]), np.eye(3)
    apart = TRIANGLE.behaviour_distances(points, points)
    steps = [apart[i, :i].min() for i in range(1, 10)]
    assert max(steps) <= 0.2 * TRIANGLE.behaviour_distances(corners, corners).max()
    assert search.best.point[2] > 0.6


@pytest.mark.parametrize("refusal", [None, "veto"])
def test_caution_meets_a_cliff_once_and_the_grid_again_and_again(refusal):
    def falls(strategy):
        def score(trial):
            return refusal if trial.point[1] < 0.45 else trial.point[1]

        search = searched(LINE, score, 10, strategy=strategy)
        assert search.best.point[1] > 0.8
        return len(search.history) - sum(trial.value is not None for trial in search.trials)

    assert falls("cautious") <= 1 and falls("grid") >= 4


class Lucky(Cue):
    """It pays for the action 1, plus the luck of its start, which it shows."""

    def __init__(self, seeded):
        super().__init__()
        self.seeded, self.own = seeded, np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        shown, info = super().reset(seed=seed)
        self.luck = (self.np_random if self.seeded else self.own).uniform(-1, 1)
        return np.full_like(shown, self.luck), info

    def step(self, action):
        return np.zeros(self.observation_space.shape), action + 50 * self.luck, True, False, {}


@pytest.mark.parametrize("seeded", [True, False])
def test_adapt_finds_out_whether_an_environment_heeds_its_seed(seeded):
    told = []

    class Spy(ps.Bayes):
        def choose(self, trials):
            told.append(trials[0].shared_start)
            return super().choose(trials)

    ps.adapt(random_policy(Cue, ps.Vertices(2)), Lucky(seeded), 6, strategy=Spy())
    assert told[-1] is seeded


@pytest.mark.parametrize(("episodes", "rematches"), [(5, 0), (7, 2), (10, 4)])
def test_a_member_that_suits_only_the_first_start_loses_the_rematch(episodes, rematches):
    search = ps.Search(TRIANGLE, episodes, shared_starts=True)
    home = search.policy.point
    while not search.done:
        trial = search.ask()
        lean = trial.point[0] - home[0]
        search.tell(trial, (-2 * abs(lean) if trial.repeat else lean) + 10 * trial.repeat)
    assert sum(trial.repeat > 0 for trial in search.trials) == rematches
    assert np.array_equal(search.best.point, home) == bool(rematches)


def test_without_scipy_a_search_is_refused_before_its_first_trial(monkeypatch):
    monkeypatch.setattr("polyspan.adaptation.strategies.bayes.find_spec", lambda name: None)
    policy = TRIANGLE
    with pytest.raises(ps.MissingExtraError, match="pip install scipy"):
        ps.Monitor(policy, trials=5)
    assert ps.Monitor(policy).state == "learning"
    with pytest.raises(ps.InputError, match="gird"):
        ps.Monitor(policy, strategy="gird")
