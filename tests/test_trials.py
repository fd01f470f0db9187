"""Trials by hand: vetoes, corrections, the trial folder and `polyspan trial`."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import polyspan as ps
from polyspan.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::polyspan.SearchWarning")
SAMPLES = Path(__file__).parent / "samples"
SAMPLE = SAMPLES / "policy-1.safetensors"
POLICY = ps.load(SAMPLE)
each_strategy = pytest.mark.parametrize("strategy", ["grid", "random"])


def over(domain):
    """A subspace over `domain`, for tests that look only at points."""
    return replace(POLICY, actor=POLICY.member, domain=domain, point=domain.centre)


def state(search):
    trials = search.history + search.pending
    return [(t.number, t.point.tolist(), t.repeat, t.value, t.failed, t.vetoed) for t in trials]


@dataclass(frozen=True)
class Stubborn(ps.Strategy):
    def propose(self, policy, trials, episodes, rng):
        return policy.domain.corners()[:, :1]


@pytest.fixture
def trial(tmp_path, monkeypatch, capsys):
    """`polyspan trial`, in this process and in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(main, "use_compile_cache", lambda: None)
    monkeypatch.setattr("warnings.formatwarning", lambda *_: "")

    def run(*words):
        main._run(["trial", *map(str, words)])
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in words else printed

    run("start", SAMPLE, "rig", "--episodes", 3, "--strategy", "grid")
    return run


@each_strategy
@pytest.mark.parametrize(
    "domain", [ps.Simplex(2), ps.Simplex(4), ps.Curve(3), ps.Vertices(5)], ids=str
)
def test_a_veto_costs_nothing_and_its_point_never_comes_again(domain, strategy):
    search, refused = ps.Search(over(domain), 9, strategy=strategy), []
    while not search.done:
        asked = search.ask()
        assert asked.point.tolist() not in refused
        if asked.point[0] > 0.45:
            refused.append(asked.point.tolist())
            search.veto(asked)
        else:
            search.tell(asked, asked.point[0])
    assert refused and len(search.trials) == 9 and search.best.point[0] <= 0.45
    distinct = len({t.point.tobytes() for t in search.trials})
    assert distinct == 9 or (isinstance(domain, ps.Vertices) and distinct <= 4)


def test_a_veto_bars_earlier_results_and_the_grid_shares_out_the_repeats():
    search = ps.Search(over(ps.Vertices(3)), 7, strategy="grid")
    while not search.done:
        asked = search.ask()
        search.veto(asked) if asked.number == 3 else search.tell(asked, 9 - asked.point.argmax())
    assert sum(t.point for t in search.trials).tolist() == [1, 3, 3]
    assert search.best.point.argmax() == 1


@pytest.mark.parametrize("strategy", ["grid", "random", Stubborn()])
def test_vetoing_every_member_is_a_clear_error(strategy):
    search = ps.Search(over(ps.Vertices(2)), 5, strategy=strategy)
    with pytest.raises(ps.InputError, match="no member is left"):
        for _ in range(3):
            search.veto(search.ask())
    with pytest.raises(ps.SimulationError, match="vetoed"):
        _ = search.best


def test_a_correction_changes_the_winner_and_the_verdict():
    search = ps.Search(POLICY, 2, strategy="grid", shared_starts=True)
    for value in (-100, -900):
        search.tell(search.ask(), value)
    assert search.best is POLICY and "No member" in search.notes[-1]
    search.correct(search.trials[1], -90)
    assert search.best is search.trials[1].policy and "No member" not in str(search.notes)
    search.correct(search.trials[1], failed=True)
    assert search.best is POLICY and search.done


@each_strategy
def test_saving_and_loading_at_every_step_changes_nothing(tmp_path, strategy):
    kept, stored = (ps.Search(POLICY, 5, strategy=strategy, seed=3, minimise=True) for _ in "ab")
    for result in (4.1, "veto", np.nan, -1 / 3, "veto", 7, 2):
        stored.ask()
        stored.save(tmp_path)
        stored = ps.Search.load(tmp_path)
        for search, asked in ((kept, kept.ask()), (stored, *stored.pending)):
            search.veto(asked) if result == "veto" else search.tell(asked, result)
    assert stored.done and state(stored) == state(kept) and stored.notes == kept.notes
    assert (
        stored.best.act([1, 0, 0])
        == kept.best.act([1, 0, 0])
        == kept.trials[2].policy.act([1, 0, 0])
    )


def test_saving_never_overwrites_what_it_has_not_seen(tmp_path):
    ps.Search(POLICY).save(tmp_path / "rig")
    one, other = ps.Search.load(tmp_path / "rig"), ps.Search.load(tmp_path / "rig")
    one.tell(one.ask(), 1)
    one.save(tmp_path / "rig")
    for search in (other, ps.Search(POLICY)):
        with pytest.raises(ps.InputError, match="another search"):
            search.save(tmp_path / "rig")
    with pytest.raises(ps.InputError, match="something else"):
        one.save(tmp_path)
    assert state(ps.Search.load(tmp_path / "rig")) == state(one)


def test_writers_at_once_lose_nothing(tmp_path):
    ps.Search(POLICY, 12).save(tmp_path)

    def tell(value):
        with ps.Search.open(tmp_path) as search:
            search.tell(search.ask(), value)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tell, range(12)))
    assert sorted(t.value for t in ps.Search.load(tmp_path).trials) == list(range(12))


def edited(folder, **changes):
    record = json.loads((folder / "search.json").read_text("utf-8"))
    (folder / "search.json").write_text(json.dumps(record | changes), "utf-8")


@pytest.mark.parametrize("table", [{"name": "planted:Trap"}, {"name": "grid", "old_setting": 1}])
def test_an_unknown_strategy_is_not_imported_and_bars_no_result(tmp_path, monkeypatch, table):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    ps.Search(POLICY, strategy=Stubborn()).save(tmp_path / "rig")
    edited(tmp_path / "rig", strategy=table)
    with ps.Search.open(tmp_path / "rig") as search:
        search.tell(search.ask(), 1)
    with pytest.raises(ps.InputError, match=f"{table['name']}.*pass it again"):
        ps.Search.load(tmp_path / "rig").ask()
    assert ps.Search.load(tmp_path / "rig", strategy=Stubborn()).ask().point[0] == 1


@pytest.mark.parametrize(("last", "gain"), [(0, False), (9, True)])
def test_the_last_trial_of_an_unknown_strategy_can_be_told(trial, last, gain):
    search = ps.Search(POLICY, 2, strategy=Stubborn(), shared_starts=True)
    search.tell(search.ask(), 1)
    search.ask()
    search.save("own")
    report = trial("tell", "own", last, "--json")
    assert report["done"] and any("No member" in note for note in report["notes"]) != gain
    assert [each.value for each in ps.Search.load("own").trials] == [1, last]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 9}, "^(?!.*does not describe).*format version 9.*upgrade polyspan"),
        ({"policy_sha256": "0"}, "not the policy that the search began with"),
        ({"trials": [{}]}, "lacks 'point'"),
        ({"trials": []}, "0 trials"),
        ({"episodes": 1}, "for 1 episodes"),
        ({"handed_out": 99}, "handed_out must be"),
        ({"minimise": "no"}, "true or false"),
        ({"strategy": 3}, "does not describe a search"),
    ],
)
def test_a_damaged_record_is_refused(tmp_path, changes, message):
    edited(shutil.copytree(SAMPLES / "trials-1", tmp_path / "rig"), **changes)
    with pytest.raises(ps.InputError, match=message):
        ps.Search.load(tmp_path / "rig")


def test_the_stored_sample_opens_and_goes_on():
    search = ps.Search.load(SAMPLES / "trials-1")
    results = [(t.value, t.failed, t.vetoed) for t in search.history]
    assert results == [
        (-412.5, False, False),
        (None, False, True),
        (None, True, False),
        (-230, False, False),
    ]
    assert search.best is search.history[3].policy and search.ask().number == 4
    while not search.done:
        search.tell(search.ask(), -999)
    assert len(search.trials) == 5 and search.best is search.history[3].policy


def test_a_stored_bayes_search_goes_on_with_todays_defaults_or_its_own_settings(tmp_path):
    folder = shutil.copytree(SAMPLES / "trials-1", tmp_path / "rig")
    edited(folder, strategy={"name": "bayes", "confidence": 0.5, "shared_confidence": 0.6})
    edited(folder, episodes=8)
    while not ps.Search.load(folder).done:
        with ps.Search.open(folder) as search:
            assert search.strategy == ps.Bayes(confidence=0.5)
            search.tell(search.ask(), -999)
    assert len(search.trials) == 8
    assert ps.Search.load(SAMPLES / "trials-2").basis == "three trials, from two starts"


def test_the_commands_run_a_whole_search(trial):
    first = trial("ask", "rig", "--json")
    assert first == trial("ask", "rig", "--json") and first["trial"] == 0
    assert "Trial 0: -1500." in trial("tell", "rig", "-1.5e3")
    trial("ask", "rig", "--out", "next.safetensors")
    assert trial("tell", "rig", "--veto", "--json")["told"] == 1
    asked = trial("ask", "rig", "--out", "next.safetensors", "--json")
    assert ps.load("next.safetensors").point.tolist() == asked["point"]
    trial("tell", "rig", "-9000", "--trial", 2)
    trial("ask", "rig")
    assert trial("tell", "rig", "--failed", "--json")["done"]
    assert "in place of -9000" in trial("tell", "rig", "-900", "--correct", "--trial", 2)
    report = trial("best", "rig", "--out", "best.safetensors", "--json")
    assert [row["return"] for row in report["trials"]] == [-1500, None, -900, None]
    assert ps.load("best.safetensors").point.tolist() == asked["point"] == report["point"]
    assert report["basis"].startswith("three trials, from three starts")
    assert report["basis"] in trial("best", "rig")
    rows = [line.split() for line in trial("best", "rig").splitlines()[1:5]]
    assert [row[1] for row in rows] == ["-1500", "vetoed", "-900", "failed"] and rows[2][
        -1
    ] == "chosen"


def test_a_trial_replaces_a_trials_model_and_no_other(trial):
    pytest.importorskip("onnx")
    ps.export(SAMPLE, "deployed.onnx")
    before = Path("deployed.onnx").read_bytes()
    with pytest.raises((SystemExit, ps.InputError), match="not a trial's"):
        trial("ask", "rig", "--out", "deployed.onnx")
    assert Path("deployed.onnx").read_bytes() == before
    assert trial("ask", "rig", "--out", "next.onnx") == trial("ask", "rig", "--out", "next.onnx")


def test_ask_and_best_hand_out_c_headers(trial):
    for number in range(2):  # each trial replaces the header of the one before
        point = trial("ask", "rig", "--out", "next.h", "--json")["point"]
        ps.export(replace(POLICY.at(point), origin={"trial": number}), "expected/next.h")
        found, expected = (Path(name).read_text() for name in ("next.h", "expected/next.h"))
        assert found.partition("#include")[2] == expected.partition("#include")[2]
        trial("tell", "rig", number)
    trial("best", "rig", "--out", "best.h")
    assert "void best_act(" in Path("best.h").read_text()


def test_ask_hands_out_an_onnx_model(trial):
    runtime = pytest.importorskip("onnxruntime")
    trial("ask", "rig")
    trial("tell", "rig", 0)
    point = trial("ask", "rig", "--out", "next.onnx", "--json")["point"]
    session, observations = runtime.InferenceSession("next.onnx"), np.eye(3, dtype=np.float32)
    actions = session.run(None, {session.get_inputs()[0].name: observations})[0]
    np.testing.assert_allclose(actions, POLICY.at(point).act(observations), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "value"),
    [("-7", -7), ("-.5", -0.5), ("-1E-3", -0.001), ("−3.", -3), ("+2", 2), ("-inf", None)],
)
def test_returns_parse_as_people_type_them(trial, text, value):
    trial("ask", "rig")
    assert trial("tell", "rig", text, "--json")["return"] == value


def test_slips_are_refused_and_change_nothing(trial):
    trial("ask", "rig")
    trial("tell", "rig", -5)
    shutil.copy(SAMPLE, "trained.safetensors")
    before = Path("rig/search.json").read_bytes()
    for words, message in (
        ("tell rig -5", "trial 0 is told as -5, and no trial is waiting"),
        ("tell rig -6 --trial 0", "--correct changes that"),
        ("tell rig -6 --trial 1", "not been handed out"),
        ("tell rig -1,234", "no comma"),
        ("tell rig 3 --failed", "one of these"),
        ("tell rig", "one of these"),
        ("tell elsewhere 3", "no search in elsewhere"),
        ("ask rig --out trained.safetensors", "not a trial's"),
        ("ask rig --out rig/search.json", "file ending"),
        ("best rig --out trained.safetensors", "already exists"),
        ("start trained.safetensors rig", "another search"),
    ):
        with pytest.raises(ps.InputError, match=message):
            trial(*words.split())
        assert Path("rig/search.json").read_bytes() == before


def test_a_full_disk_loses_nothing_and_the_command_can_be_repeated(trial, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    steps = [
        ("start", SAMPLE, "new"),
        ("ask", "new"),
        ("tell", "new", 1),
        ("ask", "new"),
        ("tell", "new", 2),
    ]
    for words in steps:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fsync", full)
            trial(*words)
        trial(*words)
    assert [t.value for t in ps.Search.load("new").trials] == [1, 2]


def test_no_command_imports_jax(python, tmp_path):
    steps = [["start", str(SAMPLE), "rig"], ["ask", "rig"], ["tell", "rig", "-1"], ["best", "rig"]]
    script = (
        f"import sys; from polyspan.cli.main import main\nfor words in {steps}:\n"
        "    sys.argv[1:] = ['trial', *words]; main()\nprint('jax' in sys.modules)"
    )
    result = python("-c", script, cwd=tmp_path)
    assert result.stdout.endswith("False\n"), result.stderr


# Starting Python takes most of a command's time. These children start first and then wait for a
# line, so that a kill or a rival meets them in the command itself.
READY = (
    "import sys, polyspan.adaptation.search; from polyspan.cli.main import main\n"
    "print(flush=True); sys.stdin.readline(); main()"
)


def ready(*words, before=""):
    command = [sys.executable, "-c", before + READY, "trial", *map(str, words)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    child = subprocess.Popen(command, bufsize=0, **pipes)
    child.stdout.readline()
    return child


@pytest.mark.slow
def test_a_kill_at_any_moment_of_tell_loses_nothing(tmp_path):
    ps.Search(POLICY, 60).save(tmp_path)
    rng, told, window = np.random.default_rng(0), [], 0.02
    for value in range(50):
        with ps.Search.open(tmp_path) as search:
            search.ask()
        child = ready("tell", tmp_path, value)
        child.stdin.write(b"\n")
        time.sleep(window * rng.uniform(0.5, 1))
        child.kill()
        confirmed = b"told" in child.communicate()[0]
        stored = [t.value for t in ps.Search.load(tmp_path).trials]
        assert stored == [*told, value] or (stored == told and not confirmed)
        window *= 1.2 if stored == told else 0.8  # stay near the moment of the write
        told = stored
    assert 0 < len(told) < 50


@pytest.mark.slow
def test_commands_at_once_lose_nothing_and_one_trial_takes_one_result(tmp_path):
    search = ps.Search(POLICY, 5, strategy="grid")
    search.tell(search.ask(), 0)
    search.ask_all()
    search.save(tmp_path)
    children = {
        value: ready("tell", tmp_path, value, "--trial", 1 + value % 4) for value in range(8)
    }
    for child in children.values():
        child.stdin.write(b"\n")
    accepted = [value for value, child in children.items() if b"told" in child.communicate()[0]]
    stored = [t.value for t in ps.Search.load(tmp_path).trials[1:]]
    assert stored == sorted(accepted, key=lambda value: value % 4) and len(stored) == 4


@pytest.mark.slow
def test_a_write_that_is_cut_short_is_reported_and_leaves_the_folder_whole(tmp_path):
    pytest.importorskip("resource")
    folder = shutil.copytree(SAMPLES / "trials-1", tmp_path / "rig")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))\n"
    error = ready("tell", folder, 1, before=limit).communicate(b"\n")[1].decode()
    assert error.startswith("error: cannot use") and error.count("\n") == 1
    assert state(ps.Search.load(folder)) == state(ps.Search.load(SAMPLES / "trials-1"))
