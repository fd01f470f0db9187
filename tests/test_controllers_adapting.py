"""Adapting, searching and monitoring with the user's own controller."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tanks import UNKNOWN, Alien, Machine, log_of, perfect, regulator, score, trained
from test_simulator_commands import polyspan  # noqa: F401

import polyspan as ps
from polyspan.policy.fidelity import Fidelity
from polyspan.training.imitation import start

pytestmark = pytest.mark.filterwarnings("ignore::polyspan.SearchWarning")
SAMPLES = Path(__file__).parent / "samples"
OPTIONS = {"simulator": UNKNOWN, "progress": False}
TANK = "--simulator tanks:Tank"
GOOD = -1.5


@pytest.fixture
def quick_copy(monkeypatch):
    """A small trained policy in place of the copy, so that it is easy to tell from the original."""
    imitation = Fidelity(0.02, -1.0, -1.01, 0.01, 8, False, 500).to_json()
    copy = replace(trained(), origin={**trained().origin, "imitation": imitation})
    monkeypatch.setattr(start, "starting_policy", lambda *_, **__: copy)
    return copy


def acts_like(log, controller):
    return np.allclose(log.actions, controller(log.observations[:-1]), rtol=0, atol=1e-6)


def serve(monitor, episodes, **machine):
    logs = (log_of(monitor.policy, Machine(**machine), monitor.episodes) for _ in range(episodes))
    return [monitor.tell(recording=log) for log in logs]


def test_the_controller_runs_first_and_a_better_policy_replaces_it(quick_copy):
    machine = Machine()
    found = ps.adapt(regulator, machine, 3, **OPTIONS)
    first = found.trials[0]
    assert first.policy is regulator and acts_like(first.recording, regulator)
    assert len(machine.lengths) == 3 and found.fidelity.action_error == 0.02
    assert found.changed and score(found.policy) > GOOD > score(regulator)
    assert found.predicted[0] == pytest.approx(score(regulator), rel=0.05)


@pytest.mark.parametrize("machine", [Machine, Alien])
def test_a_controller_that_nothing_beats_is_kept(quick_copy, machine):
    found = ps.adapt(perfect, machine(), 2, **OPTIONS)
    assert found.policy is perfect and not found.changed and found.chosen == 0


class Counting:
    steps = 0

    def reset(self):
        self.steps = 0

    def __call__(self, observation):
        self.steps += 1
        return perfect(observation)


def test_no_simulated_state_is_left_in_the_controller_that_the_user_runs(quick_copy, tmp_path):
    search = ps.Search(own := Counting(), 2, **OPTIONS)
    assert search.ask().policy is own and own.steps == 0
    search.save(tmp_path)
    search = ps.Search.load(tmp_path, simulator=UNKNOWN, controller=own)
    assert own.steps == 0
    search.tell(search.ask(), recording=log_of(perfect))
    search.ask()
    assert own.steps == 0


def test_what_cannot_be_done_is_refused_before_any_episode():
    machine = Machine()
    for refused in (lambda: ps.adapt(regulator, machine), lambda: ps.Monitor(regulator, trials=3)):
        with pytest.raises(ps.InputError, match="the controller regulator needs a simulator"):
            refused()
    with pytest.raises(ps.InputError, match="residual is for training in a simulator"):
        ps.adapt(trained(), machine, residual=0.1)
    with pytest.raises(ps.InputError, match="unknown algorithm"):
        ps.adapt(regulator, machine, algo="magic", **OPTIONS)
    assert not machine.lengths


def test_sac_does_not_get_the_budget_of_another_algorithm():
    settings = trained().origin["settings"] | {"steps": 10**7}
    long_trained = replace(trained(), origin={"settings": settings})
    copy_for_sac = replace(trained(), origin={"settings": {"algo": {"name": "sac"}}})
    searches = (ps.Search(each, algo="sac", **OPTIONS) for each in (long_trained, copy_for_sac))
    assert [search.guide.simulation.training_steps for search in searches] == [100_000] * 2


def test_a_folder_needs_the_same_controller_again_but_not_to_tell(quick_copy, tmp_path):
    search = ps.Search(regulator, 2, algo={"name": "ppo", "gamma": 0.6}, **OPTIONS)
    log = log_of(search.ask().policy)
    search.save(tmp_path)
    with ps.Search.open(tmp_path) as search:
        search.tell(search.pending[0], recording=log)
    with pytest.raises(ps.InputError, match="give it again, as controller="):
        ps.Search.load(tmp_path, simulator=UNKNOWN).ask()
    with pytest.raises(ps.InputError, match="perfect does not act like the controller regulator"):
        ps.Search.load(tmp_path, controller=perfect)
    search = ps.Search.load(tmp_path, simulator=UNKNOWN, controller="tanks:regulator")
    assert search.best_so_far is search.policy is search.trials[0].policy is regulator
    assert search.guide.simulation.algo == {"name": "ppo", "gamma": 0.6}

    record = json.loads((tmp_path / "search.json").read_text())
    record["simulation"]["algo"]["name"] = "this:s"
    (tmp_path / "search.json").write_text(json.dumps(record))
    with pytest.raises(ps.InputError, match="not built in"):
        ps.Search.load(tmp_path)


def test_a_monitor_raises_alarms_for_a_controller_with_no_simulator(tmp_path):
    monitor = ps.Monitor(regulator, learning=5)
    assert not any(monitor.tell(1.0) for _ in range(5))
    monitor.save(tmp_path)
    with pytest.raises(ps.InputError, match="give it again"):
        ps.Monitor.load(tmp_path)
    monitor = ps.Monitor.load(tmp_path, controller=regulator)
    assert any([monitor.tell(0.0) for _ in range(15)]) and monitor.policy is regulator


def test_a_monitor_replaces_the_controller_and_keeps_no_superseded_files(quick_copy, tmp_path):
    monitor = ps.Monitor(regulator, trials=2, **OPTIONS)
    (tmp_path / ".keep").touch()
    for leak in [1] * 7 + [4] * 3:
        serve(monitor, 1, leak=leak)
        monitor.save(tmp_path)
        monitor = ps.Monitor.load(tmp_path, simulator=UNKNOWN, controller=regulator)
        record = (tmp_path / "monitor.json").read_text()
        assert all(file.name in record for file in tmp_path.glob("*-*"))
    assert monitor.alarms == [8] and monitor.search.trials[0].policy is monitor.unadapted
    assert monitor.unadapted is regulator and score(monitor.policy) > GOOD


@pytest.mark.slow
def test_the_commands_never_hand_out_the_copy_for_the_controller(quick_copy, polyspan):  # noqa: F811
    unknown, again = "--unknown leak=0.5:5", f"{TANK} --controller tanks:perfect"
    assert "The copy scores" in polyspan(f"trial start tanks:perfect rig {TANK} {unknown}")
    replace(trained(), origin={"trial": 4}).save("next.safetensors")
    assert "run your controller tanks:perfect" in polyspan("trial ask rig --out next.safetensors")
    assert not Path("next.safetensors").exists()
    polyspan("record tanks:perfect tanks:Machine --out logs")
    assert "--controller" in polyspan("trial tell rig --log logs/episode-001.csv")
    best = polyspan(f"trial best rig --json --out best.safetensors {again}")
    assert (best["kept"], best["out"]) == ("controller", None)

    line = f"adapt tanks:perfect tanks:Machine --episodes 2 --score 1 --json {TANK} {unknown}"
    report = polyspan(f"{line} --out best.safetensors")
    assert (report["kept"], report["out"]) == ("controller", None)
    assert report["fidelity"]["faithful"] and not Path("best.safetensors").exists()
    with pytest.raises(ps.InputError, match="name the environment"):
        polyspan("evaluate tanks:perfect")


@pytest.mark.slow
def test_a_policy_that_the_header_refuses_is_not_lost(quick_copy, polyspan, monkeypatch):  # noqa: F811
    def refuse(*_):
        raise ps.InputError("float32 cannot hold it")

    monkeypatch.setattr("polyspan.policy.export.check_float32", refuse)
    line = f"adapt tanks:regulator tanks:Machine --episodes 3 {TANK} --unknown leak=0.5:5"
    with pytest.raises(ps.InputError, match=r"cannot hold it.* is in tank-2\.safetensors"):
        polyspan(f"{line} --out tank.h")
    assert score(ps.load("tank-2.safetensors")) > GOOD


def test_stored_samples_open(tmp_path):
    given = {"simulator": UNKNOWN, "controller": regulator}
    search = ps.Search.load(shutil.copytree(SAMPLES / "trials-3", tmp_path / "rig"), **given)
    assert search.best_so_far is regulator and search.fidelity.faithful
    assert ps.Monitor.load(SAMPLES / "monitor-2", controller=regulator).policy is regulator


@pytest.mark.slow
def test_a_real_copy_is_improved():
    found = ps.adapt(regulator, Machine(), 3, **OPTIONS)
    assert found.fidelity.action_error < 0.02 and score(found.policy) > GOOD


@pytest.mark.slow
def test_sac_improves_a_controller_within_its_own_budget():
    def damper(observation):
        return -observation[2]

    heavy, unknown = ps.task("Pendulum-v1", mass=1.2), ps.task("Pendulum-v1", mass=(0.8, 1.5))
    found = ps.adapt(damper, heavy, 3, simulator=unknown, algo="sac", progress=False)
    assert ps.evaluate(found.policy, heavy).mean > -500 and found.simulator_steps < 200_000


@pytest.mark.slow
def test_a_residual_search_keeps_to_its_bound_through_a_folder(polyspan):  # noqa: F811
    again = f"{TANK} --controller tanks:regulator"
    polyspan(
        f"trial start tanks:regulator rig --episodes 2 --residual 0.3 {TANK} --unknown leak=0.5:5"
    )
    for number in range(2):
        file = polyspan(f"trial ask rig --json {again}")["out"]
        polyspan(f"record {file} tanks:Machine --controller tanks:regulator --out logs{number}")
        polyspan(f"trial tell rig --log logs{number}/episode-001.csv")
    assert acts_like(ps.Recording.load("logs0/episode-001.csv"), regulator)
    assert polyspan(f"trial best rig --json --out best.safetensors {again}")["kept"] == "chosen"
    log = log_of(ps.with_controller("best.safetensors", regulator))
    corrections = log.actions - regulator(log.observations[:-1])
    assert 0.25 < corrections.max() <= 0.3 + 1e-6
