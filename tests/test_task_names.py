"""Which environment a name stands for, and what a task's name and record give away."""

import json
import traceback
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from probes import random_policy

import polyspan as ps
from polyspan.cli.options import Changes
from polyspan.envs.catalogue import FAMILIES
from polyspan.redaction import scrubbed, scrubbed_name

SECRET = "hunter2"


class Tank(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, *args, **kwargs):
        pass

    def reset(self, *, seed=None, options=None):
        return np.float32([0.25]), {}

    @classmethod
    def connect(cls):
        return cls()


class Login:
    def __repr__(self):
        return f"1{SECRET}"

    def __call__(self):
        return Tank()


@dataclass(frozen=True)
class Remote(ps.Fault):
    address: object


def closure(key):
    def make_tank():
        return Tank(key)

    return make_tank


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (Tank, "Tank"),
        (Tank(), "Tank"),
        (gym.wrappers.TimeLimit(Tank(), 5), "Tank"),
        (gym.vector.SyncVectorEnv([Tank]), "Tank"),
        (partial(partial(Tank, SECRET), key=SECRET), "Tank"),
        (partial(gym.make, "Reacher-v5", key=SECRET), "Reacher-v5"),
        (closure(SECRET), "make_tank"),
        (Tank.connect, "Tank.connect"),
        (Login(), "Login"),
        (lambda: gym.wrappers.TimeLimit(Tank("hunter2"), 5), "lambda: Tank"),
        (lambda: gym.make("Reacher-v5", key=SECRET), "lambda: Reacher-v5"),
    ],
)
def test_a_task_has_the_real_name_of_its_source(source, name):
    assert ps.task(source).to_json() == {"name": name}
    assert str(ps.task(source).drawn(1).systems[0]) == name


@pytest.mark.parametrize(
    "value",
    [
        SECRET,
        SECRET.encode(),
        Path(SECRET),
        [1, (2, [SECRET])],
        {SECRET: 1},
        {"low": SECRET, "high": 1},
        {SECRET},
        np.array([SECRET]),
        partial(print, SECRET),
        Login(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_text_is_in_no_name_record_or_message(value):
    task = ps.task("Tank-v0", kwargs={"size": 2, "a": value}, faults=[Remote(value)])
    record = ps.task("Tank-v0", kwargs=task.kwargs).to_json()
    with pytest.raises(ps.InputError, match=r"give them again: --kwargs a=\.\.\.$") as asked:
        ps.Task.from_json(record)
    with pytest.raises(ps.InputError, match="many systems") as refused:
        task.at({"size": ps.Range(1, 2)}).open(1)
    said = f"{task} {task!r} {json.dumps(task.to_json())} {asked.value} {refused.value}"
    assert SECRET not in said and "size=2" in said
    assert scrubbed({"env": record}) == {"env": record}


def test_a_wrong_setting_of_an_own_fault_is_not_repeated():
    @dataclass(frozen=True)
    class Locked(ps.Fault):
        key: str

    with pytest.raises(ps.InputError, match="key does not fit") as refused:
        Locked(SECRET.encode())
    assert SECRET not in "".join(traceback.format_exception(refused.value))


def test_the_command_takes_hidden_arguments_again_and_repeats_none():
    trained = ps.task("Tank-v0", kwargs={"key": SECRET, "size": 2})
    policy = random_policy("Pendulum-v1")
    policy.origin.update(env=trained.to_json())
    assert Changes(kwargs=((f"key={SECRET}",),)).for_testing(policy, None) == trained
    with pytest.raises(ps.InputError, match=r"word 2 is not$"):
        Changes(kwargs=(("key=my", SECRET),)).applied("Tank-v0")


@pytest.mark.parametrize(
    "text", ["'hunter2'", "b'hunter2'", "[[1], Key(hunter2)]", "{'hunter2': 1}", "1hunter2"]
)
def test_a_record_of_version_0_3_is_scrubbed(text):
    name = f"Tank-v0 (size=[1, 2.5], key={text}, n=3)"
    faults = [{"name": "mine:Remote", "address": SECRET}]
    env = {"name": name, "kwargs": {"size": [1, 2.5], "key": {SECRET: 1}}, "faults": faults}
    origin = {"env": env, "adapted_to": name, "settings": {"algo": {"name": "ppo"}}}
    clean = scrubbed(origin | {"start": origin})
    assert SECRET not in json.dumps(clean) and clean["settings"] == origin["settings"]
    assert clean["start"]["adapted_to"] == "Tank-v0 (size=[1, 2.5], key=<hidden>)"
    assert clean["env"]["kwargs"] == {"size": [1, 2.5], "key": "<hidden>"}


def test_scrubbing_leaves_every_new_name_alone():
    values = [1e-7, -np.inf, None, (1,), [], [[[1]]], np.eye(2), np.zeros(99), ps.Range(-1, 1e7)]
    kwargs = {f"a{index}": value for index, value in enumerate([*values, SECRET, np.True_])}
    name = str(ps.task(Tank, kwargs=kwargs, faults=[ps.NoisySensors(ps.Range(0, 1), [0])]))
    assert scrubbed_name(name) == name and "a6=[[1.0, 0.0], [0.0, 1.0]]" in name


@pytest.mark.parametrize("name", ["cartpole-v1", "Pendulum-v1", "Maze-v0"])
def test_an_id_that_the_user_registered_wins_over_a_built_in_task(name, monkeypatch):
    built_in = ps.task(name)
    with monkeypatch.context() as patch:
        patch.setitem(gym.registry, name, EnvSpec(name, Tank))
        task = ps.task(name)
        assert task.make().reset()[0] == [0.25]
        assert ps.Task.from_json(task.to_json()) == task != built_in
        assert ps.Task.from_json(built_in.to_json()).family is built_in.family is not None
    with pytest.raises(ps.InputError, match="needs your own code"):
        ps.Task.from_json(task.to_json())


def test_only_gymnasium_s_own_registration_stands_for_a_built_in_task(monkeypatch):
    assert all(ps.task(name).family is family for name, family in FAMILIES.items())
    spec = EnvSpec("Pendulum-v1", gym.spec("Pendulum-v1").entry_point, max_episode_steps=7)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert ps.task("Pendulum-v1").open(1).limit == 7
