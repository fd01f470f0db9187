"""The commands `record` and `calibrate`, and `--json` beside a simulator that prints."""

import json

import numpy as np
import pytest
from policies import built

import polyspan as ps

TALKER = """
import atexit, ctypes, os, subprocess, sys
import gymnasium as gym

def talk(when):
    print("python", when)
    os.write(1, f"descriptor {when}\\n".encode())
    subprocess.run(f"echo child {when}", shell=True)
    if os.name == "posix":
        ctypes.CDLL(None).puts(f"c {when}".encode())  # buffered until the process ends

talk("importing")
atexit.register(talk, "exiting")

class Talker(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return [0.0], {}

    def step(self, action):
        talk("running")
        return [0.5], 3.0, True, False, {}
"""


@pytest.mark.parametrize("command", ["evaluate", "record --out logs"])
def test_json_parses_whatever_the_simulator_prints(python, tmp_path, command):
    (tmp_path / "talker.py").write_text(TALKER)
    built(ps.Space.box([-1], 1), ps.Space.box([-1], 1)).save(tmp_path / "p")
    words = f"{command} p talker:Talker --episodes 1 --JSON".split()
    done = python("-m", "polyspan", *words, cwd=tmp_path)
    report = json.loads(done.stdout)
    assert (report["mean"] if command == "evaluate" else report["episodes"][0]["return"]) == 3
    for who in ("python", "descriptor", "child"):
        assert all(f"{who} {when}" in done.stderr for when in ("importing", "running", "exiting"))


def test_record_writes_what_the_function_returns(python, tmp_path):
    with ps.task("Pendulum-v1").open(1) as envs:
        policy = built(envs.observation_space, envs.action_space)
    policy.save(tmp_path / "p")
    words = "record p Pendulum-v1 --scale mass=2 --episodes 2 --excitation 0.1 --out logs"
    done = python("-m", "polyspan", *words.split(), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    expected = ps.record(policy, ps.task("Pendulum-v1", mass=2), 2, excitation=0.1)
    for file, log in zip(sorted((tmp_path / "logs").iterdir()), expected, strict=True):
        assert np.array_equal(ps.Recording.load(file).observations, log.observations)
        assert file.name in done.stdout


def test_calibrate_fits_a_faster_log_that_a_spreadsheet_saved(python, tmp_path):
    with ps.task("Pendulum-v1").open(1) as envs:
        policy = built(envs.observation_space, envs.action_space)
    [log] = ps.record(policy, ps.task("Pendulum-v1", mass=1.5), excitation=0.5)
    rows = np.repeat(np.c_[log.actions, log.observations[:-1]], 5, axis=0)
    lines = [";".join(f"{x:.9f}" for x in (10 * n, *row)) for n, row in enumerate(rows)]
    text = "Rig 4;;;;\nUhr [ms];Moment;Cos;Sin;Tempo\n" + "\n".join(lines).replace(".", ",")
    (tmp_path / "rig.csv").write_text(text, "utf-8-sig", newline="\r\n")
    words = "calibrate Pendulum-v1 rig.csv --scale mass=0.5:2 --time uhr --out fit"
    words += " --observations cos,sin tempo --actions moment --json"
    done = python("-m", "polyspan", *words.split(), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["values"]["mass"] == pytest.approx(1.5, rel=1e-3)
    assert "<b>Tempo</b>" in (tmp_path / "fit" / "report.html").read_text("utf-8")

    again = python("-m", "polyspan", *words.split(), cwd=tmp_path)
    assert "fit already exists" in again.stderr and not again.stdout


def test_calibrate_takes_the_unknowns_as_adapt_does(python, tmp_path):
    with ps.task("Pendulum-v1").open(1) as envs:
        policy = built(envs.observation_space, envs.action_space)
    ps.record(policy, ps.task("Pendulum-v1", mass=1.5), excitation=0.5, out=tmp_path / "logs")
    words = "calibrate Pendulum-v1 logs --unknown mass=0.5:2 delay=0:1 --json"
    done = python("-m", "polyspan", *words.split(), cwd=tmp_path)
    assert json.loads(done.stdout)["values"] == pytest.approx({"mass": 1.5, "delay": 0}, rel=1e-3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("calibrate Pendulum-v1 --actions u log.csv", "before any flags"),
        ("calibrate stage.py log.csv", "as in stage:Name"),
        ("calibrate cart.xml log.csv", "subclass of polyspan.Robot"),
        ("calibrate MountainCar-v0 log.csv --scale mass=1:2", "--kwargs NAME=VALUE"),
        ("trial tell rig --log log.csv --actions u -12", "put the return -12 before --actions"),
    ],
)
def test_a_first_try_is_told_what_to_write(python, tmp_path, words, message):
    assert message in python("-m", "polyspan", *words.split(), cwd=tmp_path).stderr
