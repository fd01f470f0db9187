"""The search over settings. Most tests replace training by a formula whose best point is known."""

import json
import math
import os
import signal
import subprocess
import sys
import tomllib
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import lab
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polyspan as ps
from polyspan.envs.users.transfer import unpack
from polyspan.storage import locked
from polyspan.studies.pool import Pool
from polyspan.studies.worker import run_work
from polyspan.training.algorithms import ALGORITHMS
from polyspan.training.config.settings import resolve
from polyspan.tuning import running, work
from polyspan.tuning.sampling import propose
from polyspan.tuning.space import default_space, values_of, with_values

RATE = "algo.learning_rate"
RATES = {RATE: ps.Range(1e-5, 1e-1)}
SMALL = {key: lab.SMALL[key] for key in ("steps", "algo", "network")} | {"method": "single"}


class InThisProcess(Pool):
    def __init__(self, workers, *_):
        self.slots = workers or 1

    def submit(self, slot, order, policy):
        future, order = Future(), unpack(order)
        try:
            future.set_result(run_work(order.work, order.identities, policy))
        except MemoryKill as death:
            future.set_exception(RuntimeError(death))
        return future

    def close(self):
        pass


class MemoryKill(BaseException):
    """Stands for the death of a worker."""


@pytest.fixture
def formula(monkeypatch):
    """A policy's return is `formula.score(learning rate, seed)`: highest at a rate of 0.01."""
    formula = SimpleNamespace(trained=[], score=lambda rate, seed: -abs(math.log10(rate) + 2))

    def train(task, *, algo, seed, steps, callback, **_):
        score, share = formula.score(algo.learning_rate, seed), 0
        while share < 10 and not (
            callback and callback({"steps": steps * share // 10, "return": score})
        ):
            share += 1
        formula.trained.append(SimpleNamespace(algo=algo, seed=seed, share=share / 10))
        return score

    def scoring(tasks, *_):
        return SimpleNamespace(run=lambda score: [{name: {"returns": [score]} for name in tasks}])

    monkeypatch.setattr(running, "open_pool", InThisProcess)
    monkeypatch.setattr(work, "train", train)
    monkeypatch.setattr(work, "Scoring", scoring)
    monkeypatch.setattr(work, "PROGRAMS_KEPT", 10**9)
    return formula


def tune(env="Pendulum-v1", **options):
    return ps.tune(env, **{"trials": 8, "search": RATES, "progress": False} | options)


def test_it_homes_in_on_the_best_value_and_prunes_the_slow(formula, tmp_path):
    found = tune(trials=24, algo={"epochs": 3}, out=tmp_path)
    searched, confirming = formula.trained[:24], formula.trained[24:]
    assert found.trials[0].values == {RATE: ps.PPO().learning_rate}
    assert found.confirmed and found.settings["algo"]["learning_rate"] == found.winner.values[RATE]
    distances = [abs(math.log10(trial.values[RATE]) + 2) for trial in found.trials]
    assert min(distances) < 0.1
    assert np.median(distances[12:]) < 0.6  # a random search would have 1
    pruned = [trial.state == "pruned" for trial in found.trials]
    assert pruned == [each.share < 1 for each in searched] and any(pruned) and not any(pruned[:4])
    assert all(distances[n] > min(distances[:n]) for n in np.flatnonzero(pruned))
    assert {each.algo.epochs for each in formula.trained} == {3}

    seeds = [each.seed for each in confirming]
    assert len({*seeds}) == 5 and len(seeds) == 10 and not {*seeds} & {e.seed for e in searched}
    stored = tomllib.loads((tmp_path / "settings.toml").read_text())
    assert resolve(ps.task("Pendulum-v1"), stored).algo == confirming[-1].algo
    assert len((tmp_path / "trials.csv").read_text().splitlines()) == 25


@pytest.mark.slow
def test_a_lucky_winner_leaves_the_defaults(formula):
    formula.score = lambda rate, seed: rate if len(formula.trained) < 8 else -rate
    found = tune(prune=False)
    assert found.winner.number and not found.confirmed
    assert found.settings["algo"]["learning_rate"] == ps.PPO().learning_rate
    assert "the defaults are kept" in " ".join(str(found).split())
    assert {trial.state for trial in found.trials} == {"complete"}


def test_defaults_that_win_need_no_confirming(formula):
    formula.score = lambda rate, seed: 500.0
    found = tune()
    assert (found.winner.number, found.winner_returns, len(formula.trained)) == (0, (), 8)


@pytest.mark.parametrize(
    ("error", "state"),
    [(ps.SimulationError, "diverged"), (ZeroDivisionError, "failed"), (MemoryKill, "failed")],
)
@pytest.mark.slow
def test_a_broken_trial_loses_no_other(formula, tmp_path, error, state):
    sound = formula.score

    def score(rate, seed):
        if rate < 5e-4:
            raise error("it broke")
        return sound(rate, seed)

    formula.score = score
    found = tune(out=tmp_path)
    broken = [trial for trial in found.trials if trial.values[RATE] < 5e-4]
    assert broken and {trial.state for trial in broken} == {state} and found.confirmed
    formula.score = sound
    again = {trial.state for trial in tune(out=tmp_path).trials}
    assert "failed" not in again and ("diverged" in again) == (state == "diverged")


def test_defaults_that_raise_stop_the_search_and_those_that_diverge_do_not(formula):
    def raising(error, where):
        def score(rate, seed):
            if where(rate):
                raise error("it broke")
            return rate

        formula.score = score

    raising(KeyError, lambda rate: True)
    with pytest.raises(ps.PolyspanError, match="trial 0 failed: KeyError"):
        tune()
    raising(ps.SimulationError, lambda rate: True)
    with pytest.raises(ps.SimulationError, match="no trial could be scored"):
        tune(trials=2)
    raising(ps.SimulationError, lambda rate: rate == ps.PPO().learning_rate)
    found = tune(trials=2, search={RATE: [0.1, 0.2]})
    assert found.confirmed and "diverged on 5" in " ".join(str(found).split())


@pytest.mark.slow
def test_an_interrupted_search_ends_like_an_unbroken_one(formula, tmp_path):
    def outcome(found):
        return [replace(trial, seconds=0) for trial in found.trials], found.settings

    unbroken, sound = outcome(tune(trials=10)), formula.score
    count, formula.trained = len(formula.trained), []

    def interrupted(rate, seed):
        if len(formula.trained) == 7:
            raise KeyboardInterrupt
        return sound(rate, seed)

    formula.score = interrupted
    with pytest.raises(KeyboardInterrupt):
        tune(trials=10, out=tmp_path)
    assert not (tmp_path / "settings.toml").exists()
    formula.score = sound
    assert outcome(tune(trials=10, out=tmp_path)) == unbroken
    assert outcome(tune(trials=10, out=tmp_path, workers=3)) == unbroken
    assert len(formula.trained) == count
    assert outcome(tune(trials=11, out=tmp_path))[0][:10] == unbroken[0]
    formula.trained = []
    tune(trials=2, seeds=2, out=tmp_path, steps=999)
    assert len(formula.trained) >= 2, "another budget must not get the old scores"


def test_the_folder_is_guarded(formula, tmp_path):
    with locked(tmp_path, ""), pytest.raises(ps.InputError, match="another tuning is writing"):
        tune(out=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ps.InputError, match="something other than a tuning"):
        tune(out=tmp_path)
    (tmp_path / "tuning.json").write_text('{"polyspan_tuning": 2}')
    with pytest.raises(ps.InputError, match="format version 2"):
        tune(out=tmp_path)
    with pytest.raises(ps.InputError, match="which it begins from"):
        tune(out=tmp_path, config=tmp_path / "settings.toml")
    assert not formula.trained


@pytest.mark.slow
def test_no_secret_reaches_a_file_or_the_screen(formula, tmp_path, capsys):
    secret = "hunter2-hunter2"

    def score(rate, seed):
        if rate < 5e-4:
            raise ValueError(f"refused {secret} and licence-{secret[::-1]}")
        return rate

    formula.score, method = score, lab.Licensed(key=secret[::-1])
    with pytest.warns(UserWarning, match="method.key may be a secret"):
        env = ps.task(lab.Dial, kwargs={"trouble": secret})
        found = tune(env, method=method, out=tmp_path, progress=True)
    assert found.settings["method"] == method and any(trial.error for trial in found.trials)
    texts = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    for text in (*texts, str(found), capsys.readouterr().err):
        assert "hunter2" not in text and "2retnuh" not in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": {"algo.gama": [0.9, 0.99]}}, "did you mean 'algo.gamma'"),
        ({"search": {"gamma": [0.9, 0.99]}}, "did you mean 'algo.gamma'"),
        ({"search": {"steps": [10, 20]}}, "unknown setting to search"),
        ({"search": {"algo.gamma": ps.Range(0.9, 1.1)}}, "gamma must be"),
        ({"search": {"algo.epochs": ps.Range(1.5, 4)}}, "whole number"),
        ({"search": {"algo.gamma": 0.9}}, "two or more"),
        ({"search": {"algo.gamma": (0.9, 0.99)}}, "write Range"),
        ({"search": {"network.activation": ["tanh", "elu"]}}, "unknown activation"),
        ({"search": {}}, "search must be a table"),
        ({"algo": {"Learning-Rate": 0.1}}, "both fixed and searched"),
        ({"env": "CartPole-v1", "algo": "sac"}, "needs continuous actions"),
        ({"trials": 1}, "trials must be"),
        ({"seeds": 1}, "seeds must be"),
        ({"env": lab.Dial()}, "already made"),
    ],
)
def test_bad_input_is_refused_before_any_work(formula, tmp_path, options, message):
    with pytest.raises(ps.InputError, match=message):
        tune(out=tmp_path / "out", **options)
    assert not formula.trained and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_search_takes_lists_flags_and_ranges_that_miss_the_defaults(formula):
    search = {"network": {"actor": [[8], [64, 64]]}, "normalise_observations": [True, False]}
    search |= {"algo.epochs": {"low": 1, "high": 3}, "algo.gamma": ps.Range(0.9995, 0.9999)}
    tried = [trial.values for trial in tune(trials=10, search=search).trials[1:]]
    assert {tuple(each["network.actor"]) for each in tried} == {(8,), (64, 64)}
    assert {type(each["algo.epochs"]) for each in tried} == {int}
    assert (
        len({each["algo.gamma"] for each in tried if 0.9995 <= each["algo.gamma"] <= 0.9999}) == 9
    )


@pytest.mark.parametrize("algo", ALGORITHMS.kinds)
def test_each_default_search_holds_the_defaults_and_only_valid_settings(algo):
    defaults = resolve(ps.task("Pendulum-v1"), {"algo": algo})
    actions = ps.task("Pendulum-v1").family.action_space
    space = default_space(defaults, actions, fixed={"algo.gamma"})
    assert RATE in space and "algo.gamma" not in space and len(space) > 1
    for key, values in space.items():
        default = values_of(defaults)[key]
        if isinstance(values, ps.Range):
            assert values.low < default < values.high
            values = default, values.low, values.high
        assert default in values
        assert all(values_of(with_values(defaults, {key: x}))[key] == x for x in values)


@given(st.floats(-10, 10), st.floats(1e-6, 10), st.integers(0, 2**32 - 1))
def test_a_proposal_stays_in_its_range(low, width, seed):
    assert low <= propose({"x": ps.Range(low, low + width)}, [], seed)["x"] <= low + width


def test_the_sample_folder_opens(formula, tmp_path):
    sample = Path(__file__).parents[1] / "samples" / "tuning-1"
    (tmp_path / "tuning.json").write_bytes((sample / "tuning.json").read_bytes())
    found = tune(trials=2, config=sample / "settings.toml", out=tmp_path)
    assert found.trials[0].values == {RATE: 0.002}


@pytest.mark.slow
def test_the_command_survives_a_kill_and_finds_settings_that_learn(python, tmp_path):
    (tmp_path / "slow.toml").write_text("[algo]\nlearning_rate = 1e-6")
    log, modules = tmp_path / "resets", str(Path(lab.__file__).parent)
    env = ["lab:Dial", "--kwargs", "target=0.7", f"log={log}", "--method", "single"]
    words = ["-m", "polyspan", "tune", *env, "--steps", "1024", "--trials", "4", "--seeds", "3"]
    words += ["--config", "slow.toml", "--search", f"{RATE}=3e-3:3e-2", "--workers", "2", "--json"]
    words += ["--set", "algo.num_envs=4", "algo.rollout_steps=16", "network.actor=[8]"]
    results = tmp_path / "tuning" / "lab-Dial" / "results"
    variables = os.environ | {"PYTHONPATH": modules}
    with subprocess.Popen([sys.executable, *words], cwd=tmp_path, env=variables) as first:
        done = lab.wait_for(lambda: {p: p.stat().st_mtime_ns for p in results.glob("*.json")})
        first.send_signal(signal.SIGKILL)
    result = python(*words, cwd=tmp_path, PYTHONPATH=modules)
    assert result.returncode == 0, result.stderr
    assert done == {path: path.stat().st_mtime_ns for path in done}
    found = json.loads(result.stdout)
    assert found["confirmed"] and min(found["winner_returns"]) > max(found["default_returns"])

    words = ["-m", "polyspan", "train", *env, "--config", found["config"], "--out", "run"]
    result = python(*words, cwd=tmp_path, PYTHONPATH=modules)
    assert result.returncode == 0, result.stderr
    assert ps.evaluate(tmp_path / "run", lambda: lab.Dial(0.7), 5).mean > -0.5  # untrained: -1.96


@pytest.mark.slow
def test_a_real_trial_that_diverges_is_survived(monkeypatch):
    class Fragile(lab.Dial):
        def step(self, action):
            self.saturated = getattr(self, "saturated", 0) * 0.99 + (abs(action[0]) == 1) / 100
            observation, reward, *rest = super().step(action)
            return observation, math.nan if self.saturated > 0.6 else reward, *rest

    monkeypatch.setattr(running, "open_pool", InThisProcess)
    found = tune(Fragile, trials=3, search={"network.log_std": [1.9, 2.0]}, **SMALL)
    assert [trial.state for trial in found.trials] == ["complete", "diverged", "diverged"]
    assert ps.train(lab.Dial, **found.settings, progress=False).history.steps == 1024
