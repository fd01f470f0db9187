"""`Search`, `adapt` and `evaluate`."""

import builtins
import errno
import json
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from probes import Cue, Kept, Steady, random_policy

import polyspan as ps
from polyspan.cli.adapt import adapt as adapt_command
from polyspan.cli.options import Changes
from polyspan.seeds import reset_seeds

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

    assert searched(ensemble, score, shared_starts=True).best.point.argmax() == 2
    barred = searched(
        ensemble, lambda t: None if t.number == 5 else score(t), 6, shared_starts=True
    )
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
    ps.evaluate(ps.adapt(line, machine, 4, seed=1, strategy="grid").policy, machine, 6, seed=1)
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
    found = ps.adapt(policy, moon, 4, seed=4, strategy="grid")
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
        search = searched(
            ensemble,
            lambda t, w=worth, n=luck: w @ t.point + n[t.repeat],
            episodes,
            shared_starts=True,
        )
        assert search.best.point.argmax() == worth.argmax()


def test_a_clean_slope_is_not_taken_for_noise(line):
    assert not searched(line, lambda trial: 1000 * trial.point[1], 7).notes


def test_trials_share_their_start_where_one_seed_serves_all_envs():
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
        assert ps.adapt(policy, "Pendulum-v1", strategy="grid").chosen
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("values", "winner"), [([10, 0, -1000], 1), ([0, 10, 0, -1010, -1000], 2)])
def test_starts_that_are_not_shared_are_not_paired(values, winner):
    ensemble = random_policy(Cue, ps.Vertices(winner + 1))
    search = searched(ensemble, lambda trial: values[trial.number], len(values))
    assert search.best.point.argmax() == winner


def test_the_note_on_a_gain_is_about_the_winner(line):
    class Second(ps.Grid):
        def choose(self, trials):
            return trials[1]

    search = searched(line, lambda trial: 100 * trial.point[1], 10, strategy=Second())
    assert search.best.point[1] == 0 and "may be luck" in search.notes[-1]


def test_a_search_says_what_its_choice_rests_on(line):
    assert ps.Search(line).basis == "no trials"
    assert searched(line, lambda _: 0, 2, shared_starts=True).basis == "two trials, from one start"
    assert searched(line, lambda trial: trial.point[1], 12).basis == (
        "12 trials, from 12 starts; the chosen member ran in one trial"
    )
    assert ps.adapt(line, Steady(), 2).basis == "two trials, from one start"


def test_a_task_has_its_own_mode_of_acting():
    pytest.importorskip("minigrid")
    policy = random_policy("Maze-v0")
    assert not ps.evaluate(policy, "Maze-v0", 1).deterministic
    assert not ps.adapt(policy, "Maze-v0", 1).deterministic
    assert ps.evaluate(policy, "Maze-v0", 1, sample=False).deterministic


class Failing(Steady):
    """It pays for the action 1, and raises `error` in the episode numbered `at`, from 0."""

    def __init__(self, at=None, error="RuntimeError", turn=None):
        super().__init__()
        self.at, self.error, self.turn = at, getattr(builtins, error), turn

    def step(self, action):
        if len(self.seeds) - 1 == self.at and self.age == 2:
            raise self.error("the sensor timed out")
        observation, _, *rest = super().step(action)
        fresh = self.seeds[-1] in reset_seeds(0, "evaluation", 9)
        return observation, float(action) * (-1 if self.turn and fresh else 1), *rest


@pytest.fixture(scope="module")
def switch():
    """Its first anchor always takes the action 0, and its second the action 1."""
    policy = random_policy(Steady, ps.Vertices(2))
    *hidden, last = policy.actor.layers
    last = last._replace(weight=0 * last.weight, bias=np.eye(2, dtype=np.float32))
    return replace(policy, actor=policy.actor._replace(layers=(*hidden, last)))


@pytest.mark.parametrize("strategy", ["bayes", "grid"])
@pytest.mark.parametrize("error", [TimeoutError, KeyboardInterrupt])
def test_an_exception_carries_the_trials_and_the_best_policy_so_far(switch, strategy, error):
    with pytest.raises(error) as caught:
        ps.adapt(switch, Failing(9, error.__name__), 10, strategy=strategy)
    assert [t.value for t in caught.value.trials] == [5 * t.point[1] for t in caught.value.trials]
    assert len(caught.value.trials) == 9 and caught.value.policy.point[1] == 1
    with pytest.raises(error) as caught:
        ps.adapt(switch, Failing(0, error.__name__), 10, strategy=strategy)
    assert caught.value.trials == () and caught.value.policy is switch


@pytest.fixture
def command(switch, tmp_path, monkeypatch):
    """`polyspan adapt` on `Failing`, in this process."""
    monkeypatch.chdir(tmp_path)
    switch.save("p.safetensors")

    def run(failing, **options):
        monkeypatch.setattr(Changes, "for_testing", lambda *_: ps.task(failing))
        adapt_command(Path("p.safetensors"), **{"out": Path("a.safetensors")} | options)

    return run


@pytest.mark.parametrize(("turn", "kept"), [(False, "chosen"), (True, "unadapted")])
def test_the_command_saves_the_policy_that_scored_better(command, capsys, turn, kept):
    command(Failing(turn=turn), score=3, json=True, plot=Path("a.svg"))
    report = json.loads(capsys.readouterr().out)
    assert report["chosen"] and report["kept"] == kept and "ten trials" in report["basis"]
    assert ps.load("a.safetensors").point.tolist() == report["point"] == [turn, not turn]
    assert "start 1" in Path("a.svg").read_text("utf-8")
    command(Failing(turn=turn), score=3, out=Path("b.safetensors"))
    text = capsys.readouterr().out
    assert f"The {kept} policy is in b" in text and "rests on ten trials" in text


@pytest.mark.parametrize(("at", "error"), [(9, KeyboardInterrupt), (12, RuntimeError)])
def test_the_command_shows_and_keeps_the_work_before_an_error(command, capsys, at, error):
    with pytest.raises(error):
        command(Failing(at, error.__name__), score=5, json=True)
    report = json.loads(capsys.readouterr().out)
    assert len(report["trials"]) == min(at, 10) and "timed out" in report["error"]
    assert ps.load("a.safetensors").point[1] == 1


def test_an_output_that_cannot_be_written_is_refused_before_the_first_trial(command, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    machine = Failing()
    with pytest.raises(ps.InputError, match="ending"):
        command(machine, out=Path("a.txt"))
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space.*a\.safetensors"):
        command(machine)
    assert not machine.seeds and [path.name for path in Path().iterdir()] == ["p.safetensors"]


def test_the_ending_of_the_output_picks_its_format(command):
    onnx = pytest.importorskip("onnx")
    command(Failing(), out=Path("a.onnx"))
    onnx.checker.check_model("a.onnx")
