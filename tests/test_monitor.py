"""`Monitor`: alarms, and searching again in service."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import polyspan as ps

pytestmark = pytest.mark.filterwarnings("ignore::polyspan.SearchWarning")
SAMPLE = Path(__file__).parent / "samples" / "policy-1.safetensors"
POLICY = ps.load(SAMPLE)


def alarms(values, **options):
    monitor = ps.Monitor(POLICY, **options)
    raised = [count for count, value in enumerate(values, 1) if monitor.tell(value)]
    assert raised == monitor.alarms and monitor.policy is POLICY and monitor.search is None
    return raised


@pytest.mark.parametrize("noise", ["standard_normal", "standard_cauchy", "poisson"])
def test_false_alarms_are_rarer_than_asked_whatever_the_noise(noise):
    draw = getattr(np.random.default_rng(0), noise)
    assert sum(len(alarms(-draw(size=500), quiet=100)) for _ in range(20)) < 10_000 / 100 / 2


def test_a_constant_return_raises_no_alarm_until_it_drops_and_then_only_one():
    assert alarms([500] * 300 + [499] * 300 + [600] * 50) == [304]
    assert alarms([500] * 300 + [499] * 300 + [490] * 50, margin=2) == [604]
    assert alarms([500] * 50 + [400] * 50, minimise=True) == []


@pytest.mark.parametrize("bad", [-1e12, np.nan])
def test_a_few_disasters_are_not_a_lasting_drop_but_a_run_of_them_is(bad):
    assert alarms(([1.0] * 100 + [bad] * 3) * 3) == []
    assert alarms([1.0] * 100 + [bad] * 10) == [104]


def test_scale_offset_and_sign_change_nothing():
    values = np.random.default_rng(0).normal(size=200) - 2 * (np.arange(200) >= 100)
    (at,) = alarms(values)
    assert 100 < at < 115
    assert alarms(values * 1e-9) == alarms(values + 1e6) == alarms(-values, minimise=True) == [at]


def test_slow_wear_is_not_learned_as_normal():
    values = np.random.default_rng(0).normal(size=5000) - np.arange(5000) / 2000
    assert alarms(values)


@pytest.mark.parametrize("minimise", [False, True])
def test_it_follows_a_system_that_changes_twice(minimise):
    monitor, states = ps.Monitor(POLICY, trials=6, minimise=minimise), []
    corners = POLICY.domain.corners().T
    for ideal in (POLICY.point, corners[0], corners[-1]):
        for _ in range(50):
            states.append(monitor.state)
            cost = np.abs(monitor.policy.point - ideal).sum()
            monitor.tell(cost if minimise else -cost)
        np.testing.assert_array_equal(monitor.policy.point, ideal)
    assert monitor.alarms == [54, 104] and monitor.episodes == 150
    assert states[53:81] == ["watching", *["searching"] * 6, *["learning"] * 20, "watching"]


def test_the_policy_stays_if_every_trial_fails_and_a_result_needs_its_trial():
    monitor = ps.Monitor(POLICY, trials=3)
    assert [monitor.tell(value) for value in [1] * 100 + [0] * 4][-1]
    with pytest.raises(ps.InputError, match="read `policy` anew"):
        monitor.tell(0)
    while monitor.state == "searching":
        assert monitor.policy is monitor.policy
        monitor.tell(failed=True)
    assert monitor.policy is POLICY and "stays as it was" in monitor.search.notes[-1]


def serve(monitor, returns, episodes):
    for _ in range(episodes):
        monitor.tell(returns(monitor.policy.point))


def test_a_choice_that_has_become_worse_than_the_unadapted_policy_is_dropped():
    monitor, rng = ps.Monitor(POLICY, trials=6), np.random.default_rng(0)
    serve(monitor, lambda point: 100, 50)
    serve(monitor, lambda point: 10 * point[0], 50)
    assert monitor.settled.point[0] > 0.5
    serve(monitor, lambda point: rng.normal(-100 - point[0]), 20)
    assert len(monitor.alarms) == 2 and monitor.settled is POLICY


def test_a_later_search_remembers_a_veto():
    monitor = ps.Monitor(POLICY, trials=6)
    serve(monitor, lambda point: 100, 50)
    serve(monitor, lambda point: 0, 5)
    refused = monitor.search.ask()
    monitor.search.veto(refused)
    serve(monitor, lambda point: 0, 50)
    serve(monitor, lambda point: point @ refused.point - 9, 20)
    assert len(monitor.alarms) == 2 and len(monitor.search.trials) == 6
    assert not any(np.array_equal(t.point, refused.point) for t in monitor.search.trials)


def test_saving_and_loading_at_every_episode_changes_nothing(tmp_path):
    kept, stored = (ps.Monitor(POLICY, trials=5, learning=8, quiet=20, minimise=True) for _ in "ab")
    for episode in range(45):
        point = stored.policy.point
        stored.save(tmp_path)
        stored = ps.Monitor.load(tmp_path)
        assert kept.state == stored.state and kept.policy.point.tolist() == point.tolist()
        cost = np.nan if episode == 3 else 9 * (episode > 19) - point[0] + np.sin(episode) / 99
        assert kept.tell(cost) == stored.tell(cost)
    assert kept.alarms == stored.alarms != [] and stored.settled.point[0] > 0.5
    with pytest.raises(ps.InputError, match="another monitor"):
        kept.save(tmp_path)


def test_the_stored_sample_goes_on_with_its_search_and_a_damaged_one_is_refused(tmp_path):
    folder = shutil.copytree(SAMPLE.parent / "monitor-1", tmp_path / "monitor")
    monitor = ps.Monitor.load(folder)
    assert (monitor.state, monitor.alarms, monitor.episodes) == ("searching", [35], 36)
    serve(monitor, lambda point: 0, 4)
    assert monitor.state == "learning"
    record = json.loads((folder / "monitor.json").read_text("utf-8"))
    for change, message in (({"format": 9}, "upgrade"), ({"detector": {}}, "lacks 'baseline'")):
        (folder / "monitor.json").write_text(json.dumps(record | change), "utf-8")
        with pytest.raises(ps.InputError, match=message):
            ps.Monitor.load(folder)


def test_an_unknown_strategy_is_refused_even_with_no_trials():
    with pytest.raises(ps.InputError, match="gird"):
        ps.Monitor(POLICY, strategy="gird")


@pytest.mark.slow
def test_the_example_notices_both_changes(python):
    result = python(Path(__file__).parent.parent / "examples" / "in_service.py")
    assert result.returncode == 0, result.stderr
    first, second = map(int, re.findall(r"\d+", result.stdout.splitlines()[-1]))
    assert 15 < first <= 17 and 35 < second <= 37
