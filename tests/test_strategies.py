"""The `bayes` and `cautious` strategies, on returns whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import Cue, random_policy

import polyspan as ps
from polyspan.adaptation.strategies.kernel import kernel
from polyspan.adaptation.strategies.posterior import gains
from polyspan.adaptation.strategies.prior import returns_table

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
def test_five_exact_trials_go_most_of_the_way_to_the_best_corner(corner):
    assert searched(TRIANGLE, lambda trial: trial.point[corner], 5).best.point[corner] > 0.75


def outcomes(policy, draw_means, episodes, shared, searches, *, unit=1, noise=1, **options):
    """The true gain of each search's choice, and that of the best anchor.

    Half of an episode's variance is the luck of its start, and half is the member's own.
    """
    rng, found = np.random.default_rng(episodes), []
    for _ in range(searches):
        means, luck = draw_means(rng), rng.normal(size=episodes)

        def score(trial, means=means, luck=luck):
            start = trial.repeat if shared else trial.number
            return unit * (means @ trial.point + noise * (luck[start] + rng.normal()) / 2**0.5)

        best = searched(policy, score, episodes, shared_starts=shared, **options).best
        found.append((means @ (best.point - policy.point), means.max() - means @ policy.point))
    return np.transpose(found)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("episodes", [2, 3, 5, 10])
def test_members_that_are_a_little_worse_are_seldom_chosen(episodes, shared):
    policy = random_policy(Cue, ps.Vertices(4))
    got, _ = outcomes(policy, lambda _: np.array([0, -1, -1, -1]), episodes, shared, 80)
    assert np.mean(got < 0) <= 0.05


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("episodes", "lead"), [(5, 5), (10, 3)])
def test_a_clear_lead_is_mostly_taken(episodes, lead, shared):
    got, best = outcomes(
        TRIANGLE, lambda rng: lead * rng.permutation([1, 0, -1]), episodes, shared, 40
    )
    assert got.sum() > best.sum() / 2


def test_a_long_search_finds_a_lead_that_is_smaller_than_the_noise():
    got, _ = outcomes(LINE, lambda _: np.array([-0.7, 0.7]), 200, False, 5)
    assert got.mean() > 0.35


# Sixteen anchors, each grown for a system that has two parameters. The first is the stock system.
SYSTEMS = np.vstack([[0, 0], np.random.default_rng(0).uniform(-1, 1, (15, 2))])
GROWN = random_policy(Cue, ps.Simplex(16)).at(np.eye(16)[0])


def anchor_returns(system):
    return 10 + 50 * np.exp(-np.square(SYSTEMS - system).sum(axis=1) / 0.32)


TABLE = np.array([anchor_returns(system) for system in SYSTEMS])


def with_table(table):
    return replace(GROWN, origin={"returns": np.asarray(table).tolist()})


def test_the_first_return_tells_which_training_system_it_is():
    table = np.full((16, 16), 0.0)
    table[:, 0] = 100 + 100 * np.arange(16)
    table[np.arange(1, 16), np.arange(1, 16)] = table[1:, 0] + 800
    for row, minimise in ((2, False), (9, True), (14, False)):
        sign = -1 if minimise else 1
        search = searched(
            with_table(table), lambda t, r=sign * table[row]: r @ t.point, 5, minimise=minimise
        )
        assert search.best.point[row] == 1


@pytest.mark.parametrize("unit", [1, 0.01])
def test_the_table_of_training_returns_finds_more_among_sixteen_anchors(unit):
    def share(policy):
        def draw(rng):
            return anchor_returns(SYSTEMS[rng.integers(1, 16)] + rng.normal(0, 0.1, 2))

        got, best = outcomes(policy, draw, 8, False, 20, unit=unit)
        return got.sum() / best.sum()

    assert share(with_table(TABLE)) > max(0.6, share(GROWN))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("episodes", [2, 5])
def test_a_misleading_table_does_no_harm(episodes, shared):
    promising = with_table(10 + 50 * np.eye(16)[1:])
    got, _ = outcomes(promising, lambda _: 5 + 5 * np.eye(16)[0], episodes, shared, 40, noise=5)
    assert np.mean(got < 0) <= 0.05


def test_a_table_may_have_gaps_and_short_rows_but_no_text():
    gaps = replace(TRIANGLE, origin={"returns": [[1, None, 3], [None] * 3, [5, 4]]})
    np.testing.assert_array_equal(returns_table(gaps), [[1, 1, 3], [5, 4, 4]])
    for table in ([["a", 1, 2]], [[1, 2, 3, 4]], 7):
        with pytest.raises(ps.InputError, match="rows of at most 3 numbers"):
            ps.Search(replace(TRIANGLE, origin={"returns": table}))


def test_anchors_that_act_alike_share_what_is_learned():
    twins = replace(TRIANGLE, actor=TRIANGLE.members(np.eye(3)[:, [0, 1, 1]]))
    similarity = kernel(twins, np.eye(3))
    assert similarity[1, 2] > 3 * similarity[0, 1]


def test_the_luck_of_a_shared_start_picks_no_winner():
    ensemble, luck = random_policy(Cue, ps.Vertices(3)), [0, 300, -200, 500, 100, -400, 0, 0]
    search = searched(ensemble, lambda t: t.point[2] + luck[t.repeat], 8, shared_starts=True)
    assert search.best.point[2] == 1


@given(st.floats(1e-6, 1e6), st.floats(-1e3, 1e3), st.integers(0, 99))
def test_the_unit_of_the_returns_changes_no_posterior(scale, shift, seed):
    values = np.random.default_rng(seed).normal(size=6)
    means = []
    for told in (values, (values + shift) * scale):
        trials = searched(LINE, lambda t, told=told: told[t.number], 6, strategy="grid").trials
        means.append(gains(np.transpose([trial.point for trial in trials]), trials).mean)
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


def test_a_member_that_suits_only_the_first_start_is_not_kept():
    def score(trial):
        lean = trial.point[0] - TRIANGLE.point[0]
        return (-2 * abs(lean) if trial.repeat else lean) + 10 * trial.repeat

    for episodes in (5, 7, 10):
        assert searched(TRIANGLE, score, episodes, shared_starts=True).best is TRIANGLE
