"""The command, run as a user runs it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import polyspan as ps
from polyspan.training.algorithms import ALGORITHMS
from polyspan.training.methods import METHODS

SHORT = [
    "--steps",
    "8e3",
    "--set",
    "algo.epochs=2",
    "network.actor=[8]",
    "--set",
    "method.anchors=3",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


@pytest.fixture(scope="module")
def polyspan(python, folder):
    return lambda *words, **more: python("-m", "polyspan", *words, cwd=folder, **more)


@pytest.fixture(scope="module")
def run(polyspan):
    result = polyspan("train", "Pendulum-v1", *SHORT, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_train_applies_its_flags(run, folder):
    assert Path(run["out"]) == Path("runs/Pendulum-v1-1") and run["steps"] == 8000
    assert run["settings"]["algo"]["epochs"] == 2
    assert ps.load(folder / run["out"]).actor.layers[0].weight.shape == (3, 8, 3)


def test_a_second_run_compiles_nothing(run, polyspan):
    flags = {"JAX_LOG_COMPILES": "1", "JAX_EXPLAIN_CACHE_MISSES": "1"}
    log = polyspan(
        "train", "Pendulum-v1", *SHORT, "--seed", "1", "--scale", "mass=2", **flags
    ).stderr
    assert log.count("Compiling jit") == log.count("Persistent compilation cache hit") == 5


def test_adapt_and_evaluate_agree_with_the_library(run, polyspan, folder):
    words = ["--scale", "mass=1.5", "--seed", "2", "--json"]
    report = json.loads(
        polyspan("adapt", run["out"], "--out", "a/b.safetensors", "--plot", "p.png", *words).stdout
    )
    task, adapted = ps.task("Pendulum-v1", mass=1.5), ps.load(folder / "a/b.safetensors")
    assert len(report["trials"]) == 10 and report["point"] == adapted.point.tolist()
    assert report["after"]["mean"] == ps.evaluate(adapted, task, 50, seed=2).mean
    assert report["before"]["mean"] == ps.evaluate(folder / run["out"], task, 50, seed=2).mean
    assert (folder / "p.png").read_bytes().startswith(b"\x89PNG")
    score = json.loads(polyspan("evaluate", "a/b.safetensors", "--episodes", "50", *words).stdout)
    assert score["returns"] == report["after"]["returns"] and score["deterministic"]
    assert "already exists" in polyspan("adapt", run["out"], "--out", "a/b.safetensors").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("traim", "did you mean 'train'"),
        ("train Pendulum-v9", "did you mean 'Pendulum-v1'.*valid: CartPole-v1"),
        ("train Pendulum-v1 --algo dqn", "valid: reinforce, a2c"),
        ("train Pendulum-v1 --set algo.gamma=2", "at most 1"),
        ("train Pendulum-v1 --set gamma=0.9", "did you mean 'algo.gamma'"),
        ("train tank.py:Tank-v0", "without its .py: tank:Tank-v0"),
        ("adapt runs/Pendulum-v1-1 --out x.png --plot ./x.png", "same file"),
        ("train Pendulum-v1 --set gamma", "KEY=VALUE"),
        ("train Pendulum-v1 --set steps.x=1", "steps must be"),
        ("train Pendulum-v1 --out runs", "never overwritten"),
        ("train Pendulum-v1 --config none.toml", "cannot read"),
        ("train Pendulum-v1 --kwargs gravity=1", "unexpected keyword argument 'gravity'"),
        ("train nowhere:X-v0", "cannot import nowhere"),
        ("adapt runs/Pendulum-v1-1 --variant moon", "valid: mass-x1.5"),
        ("adapt runs/Pendulum-v1-1 --episodes 0", "episodes must be at least 1"),
        ("adapt runs/Pendulum-v1-1 --plot p.doc", ".png"),
        ("evaluate runs/Pendulum-v1-1 --fault noisy-sensors", "needs the setting 'std'"),
        ("evaluate runs/Pendulum-v1-1 CartPole-v1", "observation space"),
        ("evaluate runs/Pendulum-v1-1/metrics.csv", "damaged or is not a policy"),
        ("evaluate runs", "no policy file"),
    ],
)
def test_bad_input_gives_one_line(run, polyspan, words, message):
    result = polyspan(*words.split())
    assert result.returncode and not result.stdout
    assert re.fullmatch(f"error: .*{message}.*\n", result.stderr)


def test_help_names_every_choice_without_importing_jax(run, python, folder):
    for words in (["--help"], ["tasks"], ["adapt", run["out"]], ["train", "--help"]):
        result = python("-X", "importtime", "-m", "polyspan", *words, cwd=folder, COLUMNS="200")
        assert result.returncode == 0 and " tyro" in result.stderr and " jax" not in result.stderr
    assert all(name in result.stdout for name in (*ALGORITHMS.kinds, *METHODS.kinds))


def test_the_policy_is_saved_though_nobody_reads_the_output(run, folder):
    reading, writing = os.pipe()
    os.close(reading)
    words = "adapt", run["out"], "--episodes", "2", "--out", "unread.safetensors"
    command = sys.executable, "-m", "polyspan", *words
    status = subprocess.call(command, cwd=folder, stdout=writing, stderr=writing)
    os.close(writing)
    assert status == 0 and ps.load(folder / "unread.safetensors").domain.anchors == 3


def test_tasks_lists_factors_and_variants(polyspan):
    listed = json.loads(polyspan("tasks", "--json").stdout)
    assert sum(len(task["variants"]) for task in listed) == 50
    assert "mass: 1 kg" in polyspan("tasks", "pendulum-v1").stdout


def test_a_module_in_the_working_folder_is_trained_but_never_imported_unasked(polyspan, folder):
    probes = Path(__file__).with_name("probes.py").read_text()
    (folder / "mine.py").write_text(probes + "\ngym.register('Mine-v0', Cue)\n")
    trained = polyspan(
        "train", "mine:Mine-v0", "--kwargs", "pay=3", "--steps", "9000", "--out", "mine"
    )
    assert trained.returncode == 0, trained.stderr
    assert "name the environment" in polyspan("evaluate", "mine").stderr
    report = json.loads(
        polyspan("adapt", "mine", "mine:Mine-v0", "--kwargs", "pay=3", "--json").stdout
    )
    assert report["trials"][0]["return"] == 3 and "after" not in report


def test_the_library_changes_no_global_state(python):
    script = """
import os, signal, warnings
import gymnasium, jax, loky, optax, scipy.stats, threadpoolctl
def state():
    handlers = [signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM)]
    threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    return dict(os.environ), list(warnings.filters), handlers, dict(jax.config.values), threads
before = state()
import polyspan as ps
for name in ps.__all__:
    getattr(ps, name)
ps.train("CartPole-v1", preset="textbook", episodes=2)
assert state() == before
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_grow_takes_a_policy_or_a_controller(polyspan, run, folder):
    (folder / "damper.py").write_text("def act(observation):\n    return -0.1 * observation[2:]\n")
    cases = {4: [run["out"]], 2: ["damper:act", "Pendulum-v1", "--residual", "0.5"]}
    for anchors, words in cases.items():
        result = polyspan("grow", *words, "--scale", "mass=2", "--steps", "2000", "--json")
        assert result.returncode == 0, result.stderr
        report = json.loads(result.stdout)
        assert report["added"] and ps.load(folder / report["out"]).domain.anchors == anchors
