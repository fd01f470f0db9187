"""`polyspan adapt --simulator`, and `polyspan trial` with logs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tanks import STEPS, UNKNOWN, Tank, log_of, score, trained

import polyspan as ps
from polyspan.adaptation.simulated.simulation import Simulation
from polyspan.cli import main
from polyspan.cli.simulator import Simulator

pytestmark = pytest.mark.filterwarnings("ignore::polyspan.SearchWarning")
TESTS = Path(__file__).parent
TANK = "--simulator tanks:Tank"
START = f"trial start tank.safetensors rig --episodes 2 {TANK} --unknown leak=0.5:5"
GOOD = -1.5


@pytest.fixture
def polyspan(tmp_path, monkeypatch, capsys):
    """The command, in this process and in a folder of its own. It gives what was printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(main, "use_compile_cache", lambda: None)
    monkeypatch.setattr("warnings.formatwarning", lambda *_: "")
    trained().save("tank.safetensors")

    def run(line):
        main._run(line.split())
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in line else printed

    return run


def record_trial(number):
    log = log_of(ps.load(f"rig/trial-{number}.safetensors"))
    log.save("run.csv")
    return log


def test_adapt_shows_the_fit_and_keeps_a_real_systems_logs_unasked(polyspan):
    Path("trials-1").mkdir()
    printed = polyspan(
        f"adapt tank.safetensors tanks:Machine --episodes 2 {TANK} --unknown leak=0.5:5 "
        "--score 2 --plot trials.svg --out new.safetensors"
    )
    for part in ("Verdict: good", "predicted", "rests on a simulator", "After ", "trials-2 has"):
        assert part in printed
    assert score(ps.load("new.safetensors")) > GOOD and Path("trials.svg").exists()
    names = {file.name for file in Path("trials-2").iterdir()}
    assert names == {"trial-0.csv", "trial-1.csv", "calibration.json", "report.html"}


def test_an_anchor_that_no_trial_ran_is_scored_drawn_and_kept(polyspan):
    report = polyspan(
        f"adapt tank.safetensors tanks:Tank --scale leak=4 --episodes 1 {TANK} --plot a.svg --json"
    )
    assert (report["chosen"], report["kept"], report["keep"]) == (None, "chosen", None)
    assert report["calibration"]["values"]["leak"] == pytest.approx(4, rel=1e-3)
    assert report["after"]["mean"] > GOOD > report["before"]["mean"] and Path("a.svg").exists()
    assert report["predicted"]["chosen"] == pytest.approx(report["after"]["mean"], abs=0.3)


def test_an_anchor_that_scores_worse_gives_way_to_the_unadapted_policy(polyspan):
    log_of(trained()).save("old.csv")  # of a leak that has since been mended
    report = polyspan(
        f"adapt tank.safetensors tanks:Tank --episodes 0 {TANK} --log old.csv --json --out p"
    )
    assert report["kept"] == "unadapted" and ps.load("p").domain == trained().domain


@pytest.mark.slow
def test_old_logs_alone_need_no_environment(polyspan):
    log_of(trained()).save("old.csv")
    report = polyspan(f"adapt tank.safetensors {TANK} --log old.csv --out p --json")
    assert report["env"] is None and not report["trials"] and "no trial" in report["notes"][0]
    assert score(ps.load("p")) > GOOD


def test_stop_if_is_imported_by_name(polyspan):
    Path("limits.py").write_text("def low(observation):\n    return observation[0] < -0.2\n")
    with pytest.raises(ps.SimulationError, match="stop_if"):
        polyspan("adapt tank.safetensors tanks:Machine --episodes 1 --stop-if limits:low")


@pytest.mark.slow
def test_slips_in_trials_by_hand_are_pointed_out(polyspan):
    assert polyspan(START).rstrip().endswith("ask FOLDER --simulator ENV")
    polyspan(f"trial ask rig {TANK}")
    record_trial(0)
    with pytest.raises(ps.InputError, match=r"put the return -5\.5 before --log"):
        polyspan("trial tell rig --log run.csv -5.5")
    polyspan("trial tell rig --log run.csv")
    polyspan(f"trial ask rig {TANK}")
    assert "same as the log of trial 0" in polyspan("trial tell rig --log run.csv")
    assert len(polyspan("trial best rig --json")["trials"]) == 2  # which needs no simulator


def test_a_misspelt_argument_of_the_simulator_is_named(polyspan):
    with pytest.raises(ps.InputError, match="'leek'"):
        polyspan("trial start tank.safetensors rig --simulator tanks:Machine --unknown leek=1:2")


def test_the_simulator_has_its_own_changes():
    policy = ps.load(TESTS / "samples/policy-1.safetensors")
    assert Simulator(((),)).first(policy) == ps.task("Pendulum-v1")
    unknown = (("leak=0.5:5", "delay=0:3"),)
    for name in ("tanks:Tank", "tanks:Machine"):  # a factor, and a constructor's argument
        ranges = Simulator(((name,),), unknown).first(policy).ranges
        assert ranges == {"leak": ps.Range(0.5, 5), "delay": ps.Range(0, 3, whole=True)}
    own = Simulator((("tanks:Machine",),), simulator_kwargs=(("delay=0:2",),)).first(policy)
    assert own.kwargs == {"delay": ps.Range(0, 2)} and not own.faults


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tanks:Machine --simulator", "needs your own code; name it"),
        ("tanks:Machine --unknown leak=1:2", "need --simulator"),
        ("tanks:Machine --keep logs", "--keep needs --simulator"),
        (f"tanks:Machine {TANK} leak=1:2", "ranges after --unknown"),
        (f"tanks:Machine {TANK} --unknown leek=1:2", "leak"),
        (f"{TANK} --log a.csv --plot a.png", "name its environment"),
    ],
)
def test_a_slip_is_refused_with_its_remedy(polyspan, words, message):
    with pytest.raises(ps.InputError, match=message):
        polyspan(f"adapt tank.safetensors {words}")


def test_trials_by_hand_with_logs(polyspan):
    polyspan(START), polyspan("trial ask rig")
    log = record_trial(0)
    table = np.hstack([log.actions, log.observations[:-1]])
    np.savetxt("own.csv", table, delimiter=",", header="valve,depth", comments="")
    columns = "--log own.csv --observations depth --actions valve"
    with pytest.raises(ps.InputError, match="has no rewards, so tell the trial's return"):
        polyspan(f"trial tell rig {columns}")
    assert "--correct --log FILE adds one" in polyspan("trial tell rig -8.3")
    told = polyspan(f"trial tell rig --correct {columns} --json")
    assert (told["return"], told["log_steps"]) == (-8.3, STEPS)

    with pytest.raises(ps.InputError, match="name it again"):
        polyspan("trial ask rig")
    printed = polyspan(f"trial ask rig {TANK}")
    assert "Verdict: good" in printed and "predicts a mean return" in printed
    asked = polyspan("trial ask rig --json")  # the slow step is stored
    assert asked["predicted"] > GOOD and f"by {asked['distance']:.1%} of their range" in printed
    log = record_trial(1)
    assert polyspan("trial tell rig --log run.csv --json")["return"] == log.total

    assert "fitted to 60 steps" in polyspan(f"trial best rig {TANK}")
    report = polyspan("trial best rig --out best --json")  # and so is this one
    assert report["chosen"] == 1 and report["calibration"]["steps"] == 60
    assert score(ps.load("best")) > GOOD and "<svg" in Path("rig/report.html").read_text("utf-8")


@pytest.mark.slow
def test_a_correction_during_the_slow_step_is_neither_kept_waiting_nor_lost(polyspan, monkeypatch):
    polyspan(START), polyspan("trial ask rig"), record_trial(0)
    polyspan("trial tell rig -83 --log run.csv")
    fit, meanwhile = Simulation.fit, ["trial tell rig -8.3 --correct"]

    def interrupted(*arguments):
        if meanwhile:
            with pytest.raises(ps.InputError, match="no trial is waiting"):
                polyspan("trial tell rig -1")
            polyspan(meanwhile.pop())
        return fit(*arguments)

    monkeypatch.setattr("polyspan.adaptation.folder.LOCK_SECONDS", 0)
    monkeypatch.setattr(Simulation, "fit", interrupted)
    assert polyspan(f"trial ask rig {TANK} --json")["predicted"] > GOOD
    assert ps.Search.load("rig").trials[0].value == -8.3


def test_telling_imports_no_jax(python, tmp_path):
    rig = shutil.copytree(TESTS / "samples/trials-2-simulator", tmp_path / "rig")
    words = ["trial", "tell", str(rig), "--log", str(next(rig.glob("log-*")))]
    script = f"import sys; from polyspan.cli.main import main; sys.argv[1:] = {words}; main()\n"
    result = python("-c", f"{script}print('jax' in sys.modules)")
    assert result.stdout.endswith("False\n") and "is stored" in result.stdout, result.stderr


@pytest.mark.slow
def test_a_kill_at_any_moment_of_the_slow_step_loses_nothing(tmp_path):
    search, log = ps.Search(trained(), 3, simulator=UNKNOWN), log_of(trained())
    search.tell(search.ask(), recording=log)
    search.save(tmp_path)
    # The child is killed when it is about to rename its nth file into place.
    script = (
        "import itertools, os, sys; from polyspan import storage; from polyspan.cli import main\n"
        "count, rename, fatal = itertools.count(), storage._rename, int(sys.argv.pop())\n"
        "storage._rename = lambda *a: os.kill(os.getpid(), 9) if next(count) == fatal "
        "else rename(*a)\nmain.main()"
    )
    command = [sys.executable, "-c", script, "trial", "ask", str(tmp_path), *TANK.split()]
    for fatal in (0, 1, 2, 2, 1, 9):
        child = subprocess.run([*command, str(fatal)], cwd=TESTS, capture_output=True)
        (trial,) = ps.Search.load(tmp_path).trials
        assert trial.value == trial.recording.total == log.total
        assert bool(child.returncode) == (fatal != 9), child.stderr
    assert score(ps.Search.load(tmp_path, simulator=Tank).pending[0].policy) > GOOD
