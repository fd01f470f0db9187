"""`Search`, `adapt` and `evaluate`."""

import warnings
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
import pytest
from probes import Cue, Kept, Steady, random_policy

import polyspan as ps

pytestmark = pytest.mark.filterwarnings("ignore::polyspan.SearchWarning")


@pytest.fixture(scope="module")
def line():
    return random_policy(Cue, ps.Simplex(2))


def searched(policy, score, episodes=5, **options):
    search = ps.Search(policy, episodes, **{"strategy": "grid"} | options)
    while not search.done:
        trial = search.ask()
        value = score(trial)
        search.tell(trial, value, failed=value is None)
    return search


def test_the_grid_starts_unadapted_is_even_and_keeps_the_best(line):
    search = searched(line.at([0.45, 0.55]), lambda trial: -abs(trial.point[1] - 0.8))
    assert [trial.point[1] for trial in search.trials] == [0.55, 0, 0.25, 0.75, 1]
    assert search.best.point[1] == 0.75


def test_a_cost_is_minimised_and_a_tie_keeps_the_unadapted_policy(line):
    search = searched(line, lambda trial: 3 + trial.point[1], minimise=True)
    assert search.best.point[1] == 0 and search.trials[0].value == 3.5
    assert searched(line, lambda trial: 1).best is line


@pytest.mark.parametrize("failure", [None, np.nan, np.inf])
def test_a_failed_trial_never_wins(line, failure):
    search = searched(line, lambda trial: failure if trial.point[1] > 0.4 else trial.point[1] - 9)
    assert search.best.point[1] == 0.25
    with pytest.raises(ps.SimulationError, match="every point failed"):
        _ = searched(line, lambda trial: failure).best


def test_repeated_points_are_compared_within_their_starts_and_one_failure_bars_a_point():
    ensemble, luck = random_policy(Cue, ps.Vertices(3)), [0, 1000]

    def score(trial):
        return luck[trial.repeat] + trial.point.argmax()

    assert searched(ensemble, score).best.point.argmax() == 2
    barred = searched(ensemble, lambda t: None if t.number == 5 else score(t), 6)
    assert barred.best.point.argmax() == 1


def test_misuse_is_refused_and_loses_nothing(line):
    search, other = ps.Search(line, 2), ps.Search(line.at([1, 0]), 2)
    trial = search.ask()
    assert search.ask() is trial and search.best is line
    for arguments in ((other.ask(), 1), (trial, "7"), (trial, [1, 2]), (trial,)):
        with pytest.raises(ps.InputError):
            search.tell(*arguments)
    search.tell(trial, np.array([1.5]))
    with pytest.raises(ps.InputError, match="already told"):
        search.tell(trial, 2)
    search.tell(search.ask(), 2)
    with pytest.raises(ps.InputError, match="all 2 trials"):
        search.ask()
    assert [trial.value for trial in search.trials] == [1.5, 2]


def test_a_search_says_when_members_are_alike_or_none_is_better(line):
    with pytest.warns(ps.SearchWarning, match="barely differ"):
        ps.Search(replace(line, actor=line.members(np.full((2, 2), 0.5))))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        searched(line, lambda trial: 100 * trial.point[1], 10)
    rng = np.random.default_rng(0)
    noted = [bool(searched(line, lambda _: rng.normal(), 10).notes) for _ in range(200)]
    assert np.mean(noted) > 0.8  # pure noise is seldom taken for a gain


def test_a_users_strategy_sees_each_result_before_it_proposes(line):
    @dataclass(frozen=True)
    class Climb(ps.Strategy):
        def propose(self, policy, trials, episodes, rng):
            return (max(trials, key=lambda t: t.value).point + np.array([-0.1, 0.1]))[:, None]

    assert searched(line, lambda t: -t.point[1], strategy=Climb(), minimise=True).best.point[
        1
    ] == pytest.approx(0.9)


@pytest.mark.parametrize("domain", [ps.Simplex(1), ps.Simplex(3)], ids=str)
def test_adapt_runs_exactly_k_episodes_on_one_instance(domain):
    made = Kept(Steady)
    found = ps.adapt(random_policy(Steady, domain), made, episodes=7)
    (env,) = made
    assert (len(found.trials), len(env.seeds), env.steps, found.steps) == (7, 7, 35, 35)
    assert env.closed and found.deterministic


def test_trials_share_their_start_and_the_score_comes_from_fresh_ones(line):
    machine = Steady()
    ps.evaluate(ps.adapt(line, machine, 4, seed=1).policy, machine, 6, seed=1)
    assert len(set(machine.seeds[:4])) == 1 and len(set(machine.seeds)) == 7
    assert not machine.closed


@pytest.mark.parametrize("sample", [False, True])
def test_evaluation_does_not_depend_on_how_many_run_at_once(sample):
    policy = random_policy("CartPole-v1")
    scores = [
        ps.evaluate(policy, "CartPole-v1", 23, num_envs=n, sample=sample) for n in (1, 5, None)
    ]
    scores.append(
        ps.evaluate(policy, lambda: gym.make("CartPole-v1"), 23, num_envs=4, sample=sample)
    )
    assert len(scores[0].returns) == 23 and len(set(scores[0].returns)) > 1
    for score in scores[1:]:
        np.testing.assert_array_equal(score.returns, scores[0].returns)
    assert ("sampled" if sample else "deterministic") in str(scores[0])


def test_evaluate_and_adapt_return_what_act_earns():
    from polyspan.seeds import reset_seeds

    policy, env = random_policy("Pendulum-v1"), gym.make("Pendulum-v1", g=5.0)

    def earned(member, purpose):
        observation, total = env.reset(seed=reset_seeds(4, purpose, 1)[0])[0], 0
        for _ in range(200):
            observation, reward, *_ = env.step(member.act(observation))
            total += reward
        return total

    moon, before = ps.task("Pendulum-v1", gravity=0.5), policy.normaliser.mean.copy()
    assert ps.evaluate(policy, moon, 1, seed=4).mean == pytest.approx(
        earned(policy, "evaluation"), rel=1e-3
    )
    found = ps.adapt(policy, moon, 4, seed=4)
    expected = [earned(trial.policy, "adaptation") for trial in found.trials]
    assert [trial.value for trial in found.trials] == pytest.approx(expected, rel=1e-3)
    np.testing.assert_array_equal(found.point, found.trials[np.argmax(expected)].point)
    np.testing.assert_array_equal(found.policy.normaliser.mean, before)


def test_an_episode_with_a_nan_never_wins_and_is_never_scored(line):
    class Flaky(Steady):
        def step(self, action):
            observation, _, *rest = super().step(action)
            bad = len(self.seeds) == 2
            return observation + (np.nan if bad and self.age == 3 else 0), 1 + 99 * bad, *rest

    with pytest.warns(ps.SearchWarning, match=r"Trial 1 failed: Flaky gave a NaN.*step 3"):
        found = ps.adapt(line, Flaky(), 3)
    assert [trial.failed for trial in found.trials] == [False, True, False] and found.chosen == 0
    with pytest.raises(ps.SimulationError, match=r"Flaky.*step 3 of episode 1"):
        ps.evaluate(line, Flaky(), 3)


@pytest.mark.parametrize("run", [ps.adapt, ps.evaluate])
def test_other_spaces_are_refused_showing_both(run, line):
    with pytest.raises(
        ps.InputError, match=r"policy's action space is Discrete\(0 to 1.*Box\(-20 to 20"
    ):
        run(line, Cue(continuous=True))


@pytest.mark.parametrize("members", [2, 3, 4, 5])
def test_a_partial_round_of_repeats_favours_no_member(members):
    ensemble, rng = random_policy(Cue, ps.Vertices(members)), np.random.default_rng(0)
    for episodes in range(members, 3 * members):
        worth, luck = rng.normal(size=members), rng.normal(0, 10, 3)
        search = searched(ensemble, lambda t, w=worth, n=luck: w @ t.point + n[t.repeat], episodes)
        assert search.best.point.argmax() == worth.argmax()


def test_a_clean_slope_is_not_taken_for_noise(line):
    assert not searched(line, lambda trial: 1000 * trial.point[1], 5).notes


def test_trials_share_their_start_where_one_seed_serves_all_lanes():
    policy = random_policy("CartPole-v1")
    alike = replace(policy, actor=policy.members(np.full((3, 3), 1 / 3)))
    vector = gym.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point")
    with pytest.warns(ps.SearchWarning):
        searches = [ps.adapt(alike, vector, 8, seed=seed).trials for seed in range(6)]
    values = [{trial.value for trial in trials if trial.repeat == 0} for trials in searches]
    assert all(len(each) == 1 for each in values) and len(set.union(*values)) > 1


def test_the_unadapted_point_displaces_no_corner():
    search = searched(random_policy(Cue, ps.Simplex(4)).at([0.5, 0.5, 0, 0]), lambda trial: 0)
    np.testing.assert_array_equal([trial.point for trial in search.trials[1:]], np.eye(4))


def test_a_lead_that_is_tiny_beside_the_training_returns_is_not_clear():
    policy = replace(random_policy("Pendulum-v1"), origin={"training_return": -1e9})
    with pytest.warns(ps.SearchWarning, match="lead over the unadapted policy is small") as caught:
        assert ps.adapt(policy, "Pendulum-v1").chosen
    assert caught[0].filename == __file__
