"""Telling a changed environment from the same one."""

import json
import os
import random
import re
import sys
import time
import uuid
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from probes import Kept, Steady

import polyspan as ps
from polyspan.envs.identity import differences, identify
from polyspan.envs.users.probing import differ

GOAL_BONUS = 1.0


class Aim(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, sign=1.0, bonus=0.0, length=10, mode="easy", table=None):
        self.sign, self.mode, self.table = sign, mode, table
        self.prize, self.length = float(bonus), length
        self.opened, self.process = time.time(), os.getpid()
        self.session = uuid.uuid4().int
        self.steps, self.log = 0, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.age = self.np_random.uniform(-1, 1, 1), 0
        return self.x, {}

    def step(self, action):
        self.age, self.steps = self.age + 1, self.steps + 1
        self.log.append(action)
        reward, over = -abs(action[0] - self.sign * self.x[0]), self.age == self.length
        if over:
            reward += self.prize * GOAL_BONUS + (float(self.table.read_text()) if self.table else 0)
        return self.x, reward, False, over, {}


class Other(Aim):
    pass


@dataclass(frozen=True)
class Drift(ps.Equations):
    sign: float = 1.0
    cliff: float = 1e6
    observation_space = action_space = ps.Space.box([-1], [1])
    limit, start_spread = 10, (0.7,)

    def step(self, xp, state, action, factors):
        return state, -xp.abs(action[0] - self.sign * state[0]), state[0] > self.cliff


def record(env, steps=2000):
    return json.loads(json.dumps(identify(ps.task(env), steps)[0], allow_nan=False))


def changes(one, other):
    return "; ".join(differences(record(one), record(other)))


def closure(**arguments):
    return lambda: Aim(**arguments)


def drawing(high):
    return lambda rng: Aim(sign=rng.uniform(0, high))


@pytest.mark.parametrize(
    ("one", "other", "words"),
    [
        (Aim, Other, "class was Aim and is now Other"),
        (partial(Aim, sign=1), partial(Aim, sign=-1), "sign was 1 and is now -1.*other rewards"),
        (closure(length=5000, bonus=1), closure(length=5000, bonus=2), "prize was 1.0"),
        (closure(mode="easy"), closure(mode="hard"), "mode has changed"),
        (Aim(bonus=1), Aim(bonus=2), "prize was 1.0 and is now 2.0"),
        (Aim(), gym.wrappers.ClipAction(Aim()), "is now ClipAction"),
        (gym.vector.SyncVectorEnv([Aim]), gym.vector.SyncVectorEnv([closure(sign=2)]), "sign"),
        (Drift(), Drift(sign=-1.0), "sign was 1.0.*other rewards"),
        (Drift(), Drift(cliff=2e6), "cliff"),
        (drawing(1), drawing(2), "other rewards"),
        (ps.task("CartPole-v1", gravity=(1, 2)), ps.task("CartPole-v1", gravity=(1, 3)), "gravity"),
        (ps.task(Aim, faults=ps.DelayedActuators(1)), Aim, "faults was DelayedActuators"),
    ],
)
def test_a_change_is_named(one, other, words):
    assert re.search(words, changes(one, other))
    assert not changes(one, one)


def test_a_data_file_and_a_global_count_even_if_they_matter_only_at_the_end(tmp_path, monkeypatch):
    (table := tmp_path / "table").write_text("1")
    before, endless = record(closure(table=table)), record(closure(length=10**6))
    table.write_text("2")
    assert differences(before, record(closure(table=table))) == [
        "the same seeds and actions now give other rewards"
    ]
    monkeypatch.setattr(sys.modules[__name__], "GOAL_BONUS", 5.0)
    assert "GOAL_BONUS was 1.0" in differences(endless, record(closure(length=10**6)))[0]


CONFIG = {"late": (1.0, 2.0), "resume": False}
COUNTS = {"steps": 0}


class Configured(Aim):
    def step(self, action):
        COUNTS["steps"] += 1
        seen, reward, *rest = super().step(action)
        return seen, reward + (self.age > 10**4) * CONFIG["late"][1], *rest


@pytest.mark.parametrize("env", [Configured, Configured()])
def test_only_the_entries_of_a_global_table_that_the_environment_reads_count(env, monkeypatch):
    before = record(env)
    monkeypatch.setitem(CONFIG, "resume", True)
    COUNTS["steps"] += 1
    assert not differences(before, record(env))
    monkeypatch.setitem(CONFIG, "late", (1.0, 3.0))
    assert "CONFIG" in differences(before, record(env))[0]


def test_a_robots_model_file_counts(tmp_path):
    stock = Path(gym.__file__).parent / "envs/mujoco/assets/hopper.xml"
    (model := tmp_path / "model.xml").write_text(stock.read_text())
    before = record(ps.task("Hopper-v5", model=model))
    assert not differences(before, record(ps.task("Hopper-v5", model=model)))
    model.write_text(stock.read_text().replace('gear="200.0"', 'gear="150.0"'))
    assert (
        "other observations" in differences(before, record(ps.task("Hopper-v5", model=model)))[-1]
    )


def test_the_only_instance_is_read_and_not_probed():
    def of(**arguments):
        task = ps.task(made := Kept(closure(**arguments)))
        with task.open(1) as envs:
            found, steps = identify(task, envs=envs)
        assert (steps, len(made), made[0].steps) == (0, 1, 0)
        return found

    assert differences(of(bonus=1), of(bonus=2)) and not differences(of(), of())


def test_an_object_is_never_probed_and_stays_the_same_after_use():
    env = Aim()
    before, steps = identify(ps.task(env))
    assert steps == 0 and not hasattr(env, "age")
    env.reset()
    env.step(np.zeros(1))
    assert not differences(before, record(env)) and not differences(before, record(Aim()))


@pytest.mark.parametrize("noise", [lambda r: r.random(), lambda r: r.random() < 0.1])
def test_an_environment_that_does_not_repeat_is_not_called_changed(noise):
    def make():
        return gym.wrappers.TransformReward(Aim(), lambda r: r + noise(random.SystemRandom()))

    records = [record(make, steps=10_000) for _ in range(6)]
    assert not any(differences(records[0], each) for each in records)


def test_another_process_gives_the_same_record(python):
    script = (
        "import json, test_identity as t; print(json.dumps([*map(t.record, (t.Aim, t.Aim()))]))"
    )
    theirs = json.loads(python("-c", script, cwd=Path(__file__).parent).stdout)
    assert theirs == [record(Aim), record(Aim())]


@pytest.mark.parametrize(("fast_seconds", "steps"), [(0, 100), (np.inf, 600)])
def test_probing_takes_a_small_share_of_the_work_but_finishes_a_fast_episode(
    fast_seconds, steps, monkeypatch
):
    monkeypatch.setattr("polyspan.envs.users.probing.FAST_SECONDS", fast_seconds)
    made = Kept(partial(Steady, 300))
    assert identify(ps.task(made), 10_000)[1] == sum(env.steps for env in made) == steps
    assert all(env.closed and len(env.seeds) == 1 for env in made)


def test_no_text_reaches_the_record_and_a_missing_record_is_no_change():
    found = record(ps.task(Aim, kwargs={"mode": {"hunter": ["swordfish"]}}))
    assert "hunter" not in json.dumps(found) and "swordfish" not in json.dumps(found)
    assert differences(None, found) == []


def test_rounding_errors_that_grow_are_no_change():
    series = np.ones(60)
    assert not differ(series, series + 1e-15 * 2.0 ** np.arange(60))
    assert differ(series, series + 0.01 * (np.arange(60) == 59))
