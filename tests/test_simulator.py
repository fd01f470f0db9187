"""Adapting with a simulator, from Python."""

import json
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from policies import built
from tanks import STEPS, UNKNOWN, Alien, Machine, Tank, log_of, score, trained

import polyspan as ps
from polyspan.adaptation import members
from polyspan.adaptation.simulated import remarks
from polyspan.adaptation.simulated.simulation import Simulation

pytestmark = pytest.mark.filterwarnings("ignore::polyspan.SearchWarning")
SAMPLES = Path(__file__).parent / "samples"
POOR, GOOD = -8, -1.5  # on the machine, the trained policy is below one and an adapted one above
QUIET = {"simulator": UNKNOWN, "progress": False}


def run(search, machine=None, sign=1):
    trial = search.ask()
    log = log_of(trial.policy, machine, seed=trial.number)
    search.tell(trial, sign * log.total, recording=log)
    return search.trials[-1]


@pytest.fixture(scope="module")
def grown_folder(tmp_path_factory):
    """A search of four trials, of which the second is handed out: the new anchor."""
    search, folder = ps.Search(trained(), 4, **QUIET), tmp_path_factory.mktemp("grown")
    run(search)
    search.ask()
    search.save(folder)
    return folder


@pytest.fixture
def grown(grown_folder):
    return ps.Search.load(grown_folder, simulator=Tank)


def test_exactly_k_episodes_on_a_machine_find_the_leak_and_a_policy_for_it(tmp_path):
    machine = Machine()
    found = ps.adapt(trained(), machine, 5, keep=tmp_path / "kept", **QUIET)
    assert machine.lengths == [STEPS] * 5 and found.steps == 5 * STEPS and not found.notes
    assert found.calibration.values["leak"] == pytest.approx(4, rel=1e-3)
    assert score(trained()) < POOR and score(found.policy) > GOOD
    assert found.predicted == pytest.approx((score(trained()), score(found.policy)), abs=0.5)
    assert found.chosen == 1 and found.basis.startswith("a simulator fitted to 60 steps (good)")
    assert 0 < found.simulator_steps <= 2 * 16_000
    for trial in found.trials:
        kept = ps.Recording.load(tmp_path / f"kept/trial-{trial.number}.csv")
        assert kept.total == trial.recording.total == pytest.approx(trial.value)
    assert ps.Calibration.load(tmp_path / "kept", UNKNOWN).values == found.calibration.values


@pytest.mark.parametrize("episodes", [0, 1])
def test_one_trial_or_old_logs_are_enough_and_the_result_says_what_is_unchecked(episodes):
    given = {"env": Machine(), "episodes": 1} if episodes else {"recordings": log_of(trained())}
    with pytest.warns(ps.SearchWarning, match="no trial has checked it"):
        found = ps.adapt(trained(), **given, **QUIET)
    assert len(found.trials) == episodes and found.chosen is None and score(found.policy) > GOOD


def test_old_logs_are_read_with_their_options(tmp_path):
    log = log_of(trained())
    table = np.hstack([log.actions, log.observations[:-1]])
    np.savetxt(tmp_path / "old.csv", table, delimiter=",", header="valve,depth", comments="")
    options = {"observations": ["depth"], "actions": ["valve"]}
    search = ps.Search(trained(), 0, recordings=tmp_path / "old.csv", log_options=options, **QUIET)
    np.testing.assert_allclose(search.guide.recordings[0].actions, log.actions)


def test_an_unchanged_system_costs_no_training():
    found = ps.adapt(trained(), Machine(leak=1), 2, simulator=Tank, progress=False)
    assert found.notes == (remarks.UNCHANGED,) and found.policy.domain == trained().domain
    assert found.simulator_steps < 1000


def test_a_hopeless_simulator_leaves_the_search_to_the_returns_and_says_so():
    policy = built(Tank.observation_space, Tank.action_space, ps.Simplex(3))
    found = ps.adapt(policy, Alien(), 4, strategy="grid", **QUIET)
    plain = ps.adapt(policy, Alien(), 4, strategy="grid")
    assert found.notes[0].startswith(remarks.UNEXPLAINED) and remarks.FALLBACK in found.notes[0]
    assert len(found.trials) == 4 and found.simulator_steps == 0 and found.predicted is None
    assert [t.point.tolist() for t in found.trials] == [t.point.tolist() for t in plain.trials]
    assert found.chosen == plain.chosen and "--simulator" not in " ".join(found.notes)


@pytest.mark.slow
def test_a_delay_gives_the_anchor_a_history_and_says_so_before_it_runs(tmp_path):
    simulator, machine = UNKNOWN.at({"delay": ps.Range(0, 2)}), Machine(delay=1)
    search = ps.Search(trained(), 3, simulator=simulator, progress=False)
    run(search, machine)
    assert search.ask().policy.history_length == 1 and search.notes == [remarks.history(1)]
    search.save(tmp_path)
    search = ps.Search.load(tmp_path, simulator=Tank)
    run(search, machine), run(search, machine)
    assert score(search.best, machine) > GOOD and search.notes == [remarks.history(1)]
    for trial in search.trials[1:]:
        search.correct(trial, failed=True)
    assert search.best.history_length == 0 and search.notes == [remarks.NOT_CONFIRMED]


@pytest.mark.parametrize("refusal", ["veto", "failed"])
def test_an_anchor_that_is_vetoed_or_fails_never_comes_again_or_wins(grown, refusal):
    anchor = grown.ask()
    grown.veto(anchor) if refusal == "veto" else grown.tell(anchor, failed=True)
    barred, later = members.member_of(anchor.policy), []
    while not grown.done:
        later.append(members.member_of(run(grown).policy))
    assert len(grown.trials) == 4 and barred not in [*later, members.member_of(grown.best)]


def test_returns_far_from_the_predictions_are_pointed_out(grown):
    while not grown.done:
        trial = grown.ask()
        log = log_of(trial.policy, seed=trial.number)
        grown.tell(trial, log.total - 500, recording=log)
    grown.update()
    assert remarks.MISPREDICTED in grown.notes


def test_a_correction_changes_the_choice(grown):
    while not grown.done:
        run(grown)
    assert score(grown.best) > GOOD and not grown.notes
    for trial in grown.trials:
        if trial.policy.domain.anchors == 2:
            grown.correct(trial, -50)
    assert grown.best is grown.policy and grown.notes == [remarks.NOT_CONFIRMED]
    assert all(trial.recording for trial in grown.trials)


def test_a_corrected_log_is_fitted_in_place_of_the_wrong_one():
    search = ps.Search(trained(), 1, simulator=Tank, progress=False)
    run(search, Alien())
    assert search.update() and search.calibration.verdict == "unexplained" and not search.update()
    search.correct(search.trials[0], recording=log_of(trained(), Machine(leak=1)))
    assert search.update() and search.calibration.verdict == "good"
    assert search.notes == [remarks.UNCHANGED]


def test_costs_are_predicted_as_costs_and_the_lowest_wins():
    search = ps.Search(trained(), 2, minimise=True, **QUIET)
    search.tell(search.ask(), recording=log_of(trained()))
    assert search.trials[0].value > -POOR and 0 < run(search, sign=-1).predicted < -GOOD
    assert score(search.best) > GOOD and search.predicted[0] > -POOR


def test_trials_with_no_log_or_a_short_one_go_by_returns_until_a_log_can_be_fitted():
    search, log = ps.Search(trained(), 5, **QUIET), log_of(trained())
    search.tell(search.ask(), log.total)
    trial = search.ask()
    assert search.notes == [remarks.NO_LOG] and trial.predicted is None
    search.tell(trial, log.total, recording=ps.Recording(log.observations[:2], log.actions[:1]))
    assert search.ask().predicted is None and search.notes == [remarks.TOO_SHORT]
    run(search)
    assert run(search).value > GOOD and not search.notes
    search.tell(search.ask(), -0.2)
    assert score(search.best) > GOOD


def test_cautious_takes_small_steps_and_keeps_only_a_member_that_ran():
    search = ps.Search(trained(), 4, strategy=ps.Cautious(step=0.2), **QUIET)
    run(search), run(search)
    search.veto(vetoed := search.ask())
    run(search), run(search)
    grown = search.trials[-1].policy
    ran = [members.member_of(trial.policy) for trial in search.trials]
    steps = [members.distance(grown, *pair) for pair in pairwise(ran)]
    whole = members.distance(grown, (1.0,), (0.0, 1.0))
    assert steps == pytest.approx([trial.distance for trial in search.trials[1:]])
    assert 0 < min(steps) <= max(steps) <= 0.2 * whole
    assert members.member_of(search.best) == ran[-1] and members.member_of(vetoed.policy) not in ran


def test_cautious_keeps_no_anchor_that_has_not_run():
    found = ps.adapt(trained(), Machine(), 1, strategy="cautious", **QUIET)
    assert found.chosen == 0 and found.notes == (remarks.NOT_CONFIRMED,)


def test_a_trial_that_is_stopped_fails_and_its_log_still_leads_to_a_policy():
    machine, low = Machine(), []

    def stop_if(observation):
        low[:] = [*low, 1] if observation[0] < -0.2 else []
        return len(low) >= 20

    found = ps.adapt(trained(), machine, 3, stop_if=stop_if, **QUIET)
    stopped = found.trials[0]
    assert stopped.failed and len(stopped.recording) == machine.lengths[0] < STEPS
    assert machine.lengths[1:] == [STEPS] * 2 and score(found.policy) > GOOD
    assert "stop_if" in found.notes[0]


@pytest.mark.parametrize("kind", [KeyboardInterrupt, MemoryError])
def test_an_exception_in_the_slow_step_keeps_the_trials_and_their_logs(kind, monkeypatch, tmp_path):
    def broken(*_, **__):
        raise kind

    monkeypatch.setattr(Simulation, "grow", broken)
    with pytest.raises(kind) as caught:
        ps.adapt(trained(), Machine(), 3, keep=tmp_path / "kept", **QUIET)
    (trial,) = caught.value.trials
    assert caught.value.recordings == [trial.recording] and caught.value.adaptation.steps == STEPS
    assert ps.Recording.load(tmp_path / "kept/trial-0.csv").total == trial.recording.total

    ps.Search(trained(), 3, **QUIET).save(tmp_path / "rig")
    with pytest.raises(kind), ps.Search.open(tmp_path / "rig", simulator=Tank) as search:
        run(search)
        search.ask()
    monkeypatch.undo()
    assert len(ps.Search.load(tmp_path / "rig").trials[0].recording) == STEPS
    assert search.calibration is None and run(search).value > GOOD


def test_a_trial_that_is_cut_short_keeps_its_steps(tmp_path):
    class Unplugged(Machine):
        def step(self, action):
            if self.lengths[-1] == 7:
                raise ConnectionError
            return super().step(action)

    with pytest.raises(ConnectionError) as caught:
        ps.adapt(trained(), Unplugged(), 3, keep=tmp_path, **QUIET)
    assert [*map(len, caught.value.recordings)] == [7] and not caught.value.trials
    assert len(ps.Recording.load(tmp_path / "trial-0.csv")) == 7


@pytest.mark.parametrize("domain", [ps.Simplex(3), ps.Vertices(3), ps.Cube(3), ps.Curve(3)])
def test_any_domain_grows_and_an_old_member_stays_in_it(domain, tmp_path):
    single = trained()
    layers = [
        type(layer)(*(np.repeat(part, 3, axis=0) for part in layer))
        for layer in single.actor.layers
    ]
    actor = single.actor._replace(layers=tuple(layers))
    policy = replace(single, actor=actor, domain=domain, point=domain.centre)
    search = ps.Search(policy, 3, **QUIET)
    run(search)
    other = domain.draw(np.random.default_rng(0), 1)
    search.queue(other)
    run(search)
    assert run(search).value > GOOD and search.best.domain.anchors == 4
    search.save(tmp_path)
    search = ps.Search.load(tmp_path, simulator=Tank)
    assert score(search.best) > GOOD
    for number in (0, 2):
        search.correct(search.trials[number], failed=True)
    assert search.best.domain == domain and search.best.point.tolist() == other[:, 0].tolist()


def test_more_of_a_known_member_is_fitted_only_if_it_is_a_surprise(grown):
    run(grown), run(grown)
    assert grown.update() and grown.calibration.episodes == 2
    run(grown, Machine(leak=4.2))
    assert grown.update() and grown.calibration.episodes == 4


def test_a_policy_of_an_earlier_release_adapts():
    policy = ps.load(SAMPLES / "policy-1-tank.safetensors")
    found = ps.adapt(policy, Machine(), 2, **QUIET)
    assert policy.origin["polyspan"] == "0.3.0" and score(found.policy) > GOOD > score(policy)


def test_a_stored_search_with_a_simulator_opens_whole(tmp_path):
    rig = shutil.copytree(SAMPLES / "trials-2-simulator", tmp_path / "rig")
    search = ps.Search.load(rig, simulator=Tank)
    assert search.calibration.values["leak"] == pytest.approx(4, rel=1e-3)
    assert len(search.trials[0].recording) == STEPS and not search.update()
    assert search.ask().predicted > GOOD and score(search.ask().policy) > GOOD


@pytest.mark.parametrize(
    "changes",
    [{"returns": []}, {"calibration": {}}, {"grown": "../x.safetensors"}, {"simulator": {}}],
)
def test_a_damaged_record_is_refused(grown_folder, tmp_path, changes):
    path = shutil.copytree(grown_folder, tmp_path / "rig") / "search.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"simulation": record["simulation"] | changes}))
    with pytest.raises(ps.InputError, match="does not describe a search"):
        ps.Search.load(path.parent)


def test_a_simulator_of_your_own_is_asked_for_again_and_keeps_its_ranges(grown_folder):
    search = ps.Search.load(grown_folder)
    search.tell(search.ask(), recording=log_of(search.ask().policy))
    with pytest.raises(ps.InputError, match=r"cannot make the simulator Tank \(leak"):
        search.ask()
    assert ps.Search.load(grown_folder, simulator=Tank).guide.simulation.simulator == UNKNOWN
    for other in (Machine, ps.task(Tank, leak=(1, 2))):
        with pytest.raises(ps.InputError, match="the folder's simulator is Tank"):
            ps.Search.load(grown_folder, simulator=other)


@pytest.mark.slow
def test_no_text_argument_of_a_simulator_reaches_the_folder_or_a_policy(tmp_path):
    secret = {"key": "hunter2"}
    simulator = ps.task(Machine, kwargs={"leak": ps.Range(0.5, 5)} | secret)
    search = ps.Search(trained(), 2, simulator=simulator, progress=False)
    run(search)
    search.save(tmp_path)
    with pytest.raises(ps.InputError, match="needs the argument key again"):
        ps.Search.load(tmp_path, simulator=Machine)
    with ps.Search.open(tmp_path, simulator=ps.task(Machine, kwargs=secret)) as search:
        run(search)
        search.best.save(tmp_path / "best.safetensors")
    assert score(search.best) > GOOD and search.calibration.task.kwargs["key"] == "hunter2"
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"simulator": Machine()}, "not an environment object"),
        ({"simulator": "Pendulum-v1"}, "observation"),
        ({"simulator": Tank, "minimise": True}, "minimise must be off"),
        ({"recordings": "old.csv"}, "need a simulator"),
        ({"keep": "logs"}, "only with a simulator"),
        ({"simulator": Tank, "log_options": {"time": "t"}}, "no log is given"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_trial(given, message):
    machine = Machine()
    with pytest.raises(ps.InputError, match=message):
        ps.adapt(trained(), machine, **given)
    assert not machine.lengths


def test_without_a_simulator_nothing_of_it_is_imported(python):
    script = (
        f"import sys, polyspan as ps; policy = {str(SAMPLES / 'policy-1.safetensors')!r}\n"
        "ps.adapt(policy, 'Pendulum-v1', 2); ps.Monitor(policy, trials=2).tell(1)\n"
        "heavy = 'jax', 'calibration', 'simulated', 'recordings'\n"
        "print([m for m in sys.modules if m.split('.')[-1] in heavy])"
    )
    assert python("-c", script).stdout == "[]\n"
