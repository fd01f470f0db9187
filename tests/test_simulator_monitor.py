"""A monitor that has a simulator, and is told logs."""

import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from tanks import UNKNOWN, Machine, Tank, log_of, score, trained

import polyspan as ps
from polyspan.adaptation.simulated import error_watch
from polyspan.adaptation.simulated.rises import RiseDetector

pytestmark = pytest.mark.filterwarnings("ignore::polyspan.SearchWarning")
SAMPLES = Path(__file__).parent / "samples"


def serve(monitor, episodes, **machine):
    """Whether each episode raised an alarm."""
    logs = (log_of(monitor.policy, Machine(**machine), monitor.episodes) for _ in range(episodes))
    return [monitor.tell(recording=log) for log in logs]


def watching(**options):
    monitor = ps.Monitor(trained(), simulator=UNKNOWN, progress=False, **options)
    assert not any(serve(monitor, 7, leak=1)) and monitor.state == "watching"
    return monitor


def test_a_change_is_noticed_at_once_and_the_simulator_is_fitted_again():
    monitor = watching()
    assert monitor.calibration.values["leak"] == pytest.approx(1, rel=1e-3)
    assert any(serve(monitor, 2, leak=1.3)) and monitor.state == "learning"
    assert not any(serve(monitor, 8, leak=1.3)) and monitor.policy is monitor.unadapted
    assert monitor.calibration.values["leak"] == pytest.approx(1.3, rel=1e-3)


def test_a_log_that_cannot_be_fitted_does_not_block_the_later_ones():
    monitor = ps.Monitor(trained(), simulator=UNKNOWN, progress=False)
    log = log_of(monitor.policy, Machine(leak=1), 0)
    observations = log.observations.copy()
    observations[3] = 1e35
    monitor.tell(recording=replace(log, observations=observations))
    with pytest.raises(ps.InputError, match="the limit is"):
        serve(monitor, 1, leak=1)
    serve(monitor, 2, leak=1)
    assert monitor.calibration.values["leak"] == pytest.approx(1, rel=1e-3)


def test_a_log_that_is_told_again_after_an_interrupted_fit_counts_once(monkeypatch):
    monitor = ps.Monitor(trained(), simulator=UNKNOWN, progress=False)
    serve(monitor, 1, leak=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(error_watch, "calibrate", Mock(side_effect=KeyboardInterrupt))
        serve(monitor, 1, leak=1)
    serve(monitor, 1, leak=1)
    assert monitor.episodes == monitor.calibration.episodes == 2


def test_noise_raises_no_alarm_but_a_change_under_it_does():
    monitor = ps.Monitor(trained(), simulator=UNKNOWN, learning=1000, progress=False)
    assert not any(serve(monitor, 100, leak=1, noise=0.02))
    assert any(serve(monitor, 2, leak=2, noise=0.02))


@pytest.mark.parametrize("spread", [0, 0.3])
def test_false_alarms_are_rarer_than_asked_for(spread):
    """`spread` is how much the errors' size varies from one episode to the next."""
    rng, alarms, detector = np.random.default_rng(0), 0, RiseDetector(100)
    for _ in range(2000):
        if detector.rose(np.abs(rng.standard_t(5, 50)) * np.exp(spread * rng.normal())):
            alarms, detector = alarms + 1, RiseDetector(100)
    assert alarms < 20


def test_after_each_change_it_trains_a_policy_and_it_survives_a_restart_at_every_episode(tmp_path):
    watching(trials=3).save(tmp_path)
    for leak, alarms in ((4, 1), (1, 2)):
        for _ in range(10):
            monitor = ps.Monitor.load(tmp_path, simulator=Tank)
            serve(monitor, 1, leak=leak)
            monitor.save(tmp_path)
        assert len(monitor.alarms) == alarms and monitor.state == "watching"
        assert monitor.calibration.values["leak"] == pytest.approx(leak, rel=1e-3)
        assert score(monitor.policy, Machine(leak)) > -1.5
    assert monitor.search.trials[1].value < -5  # the last choice ran second, and lost


def test_an_interrupted_last_step_of_a_search_is_taken_again(monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monitor = watching(trials=1)
    assert serve(monitor, 1) == [True]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("polyspan.adaptation.simulated.simulation.Simulation.fit", interrupt)
        serve(monitor, 1)
    monitor.save(tmp_path)
    assert score(ps.Monitor.load(tmp_path, simulator=Tank).policy) > -1.5


def test_a_stored_monitor_with_a_simulator_opens_whole(tmp_path):
    monitor = ps.Monitor.load(shutil.copytree(SAMPLES / "monitor-1-simulator", tmp_path / "m"))
    assert monitor.state == "watching" and monitor.calibration.values["mass"] == pytest.approx(1)
    assert monitor.tell(recording=ps.record(monitor.policy, ps.task("Pendulum-v1", length=0.5)))


def test_a_log_or_a_simulator_that_does_not_belong_is_refused(tmp_path):
    with pytest.raises(ps.InputError, match="only with a simulator"):
        ps.Monitor(trained()).tell(recording=log_of(trained()))
    ps.Monitor(trained(), simulator=UNKNOWN).save(tmp_path)
    with pytest.raises(ps.InputError, match="name it again"):
        ps.Monitor.load(tmp_path)
