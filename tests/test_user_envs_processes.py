"""What users' environments share: modules, simulators, global generators and processes."""

import contextlib
import importlib
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from probes import SMALL, Kept, Steady, weights

import polyspan as ps
from polyspan.envs.users import generators, placement
from polyspan.envs.users.workers import WorkerVecEnv

WORLD = {}  # stands for a physics engine with one default client


class Reach(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, shared=False, noise=0.0):
        self.world, self.noise, self.age = WORLD if shared else {}, noise, 20

    def reset(self, *, seed=None, options=None):
        assert self.age == 20, "reset in mid-episode"
        super().reset(seed=seed)
        self.world["x"], self.age = self.np_random.uniform(-1, 1), 0
        return np.array([self.world["x"]]), {}

    def step(self, action):
        self.world["x"] += 0.25 * action[0] + self.noise * np.random.default_rng().normal()
        self.age += 1
        return np.array([self.world["x"]]), -abs(self.world["x"]), False, self.age == 20, {}


def rewards(envs, steps):
    """Of each environment, from the seeds 0, 1, ... and under the action 0."""
    count = envs.num_envs
    envs.reset(np.arange(count), list(range(count)))
    actions, active = np.zeros((1, count)), np.ones(count, bool)
    return np.array([envs.step(actions, active).rewards for _ in range(steps)])


SIM = """
import multiprocessing, threading
import gymnasium as gym, numpy as np
import sim_config
PAY, CLIENT, LOCK, HIDDEN = 1.0, None, threading.Lock(), threading.local()
PIPE = multiprocessing.Pipe()
def extra(): return 0.0
class Sim(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))
    bonus = 0.0
    def __init__(self, table=sim_config.TABLE):
        global CLIENT
        if CLIENT is None:
            CLIENT = sim_config.connect()
        self.table = table
    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1), {}
    def step(self, action):
        import sim_late
        assert CLIENT == sim_config.connect()
        PIPE[0].send(7)
        assert PIPE[1].recv() == 7
        self.age += 1
        late = PAY + self.bonus + self.table["late"] + extra() + sim_late.LATE
        return np.zeros(1), late if self.age > 20 else getattr(HIDDEN, "pay", 0), False, False, {}
"""


@pytest.fixture
def sim(tmp_path, monkeypatch):
    config = "from os import getpid as connect\nTABLE = {'late': 0.0}"
    for name, text in (("sim", SIM), ("sim_config", config), ("sim_late", "LATE = 0.0")):
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("sim")
    for name in ("sim", "sim_config", "sim_late"):
        sys.modules.pop(name, None)


def test_workers_have_what_the_caller_set_in_its_modules(sim):
    sim.PAY, sim.Sim.bonus, sim.extra = 100.0, 20.0, lambda: 3.0
    sim.sim_config.TABLE["late"] = 0.5
    importlib.import_module("sim_late").LATE = 0.25
    with ps.task(sim.Sim).open(2, steps=100, workers=1) as envs:
        assert rewards(envs, 21)[-1].tolist() == [123.75, 123.75]


def test_an_environment_that_differs_in_a_worker_stays_here(sim, monkeypatch, caplog):
    sim.HIDDEN.pay = 7.0
    monkeypatch.setattr(placement, "_processes", lambda *_: 2)
    with ps.task(sim.Sim).open(2, steps=100) as envs:
        assert rewards(envs, 1).tolist() == [[7, 7]] and "stays in this process" in caplog.text


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_instances_that_share_a_simulator_become_one(noise, caplog):
    with ps.task(lambda: Reach(False, noise)).open(16, steps=1000, workers=0) as envs:
        assert envs.num_envs == 16 and not caplog.text
    with ps.task(lambda: Reach(True, noise)).open(16, steps=1000) as envs:
        assert envs.num_envs == 1 and "share a simulator" in caplog.text


def test_different_systems_in_one_simulator_are_refused():
    task = ps.task(lambda rng: Reach(shared=True)).drawn(4)
    with pytest.raises(ps.InputError, match=r"share a simulator.*workers=4"):
        task.open(4, steps=1000)


@pytest.mark.slow
def test_a_shared_simulator_learns_as_one_instance_does():
    policy = ps.train(lambda: Reach(True), steps=20_000, method="single", progress=False)
    assert ps.evaluate(policy, Reach).mean > -1.5


@pytest.mark.slow
def test_a_process_for_each_instance_keeps_them_apart():
    with ps.task(Reach).open(2) as own:
        expected = rewards(own, 3)
    with ps.task(lambda: Reach(True)).open(2, steps=100, workers=2) as envs:
        np.testing.assert_array_equal(rewards(envs, 3), expected)


def test_spare_instances_take_the_same_few_steps_and_are_closed():
    made = Kept(lambda: Steady(1))
    with ps.task(made).open(4, steps=100, workers=0) as envs:
        assert envs.unseen_steps == sum(env.steps for env in made) == 24
        assert [env.closed for env in made] == [True] * 3 + [False] * 4


def test_a_simulator_that_allows_one_instance_names_the_remedy():
    class Licensed(Steady):
        held = False

        def __init__(self):
            if Licensed.held:
                raise OSError("the simulator is busy")
            super().__init__()
            Licensed.held = True

        def close(self):
            Licensed.held = False

    with pytest.raises(ps.InputError, match=r"OSError: the simulator is busy.*algo.num_envs=1"):
        ps.task(Licensed).open(16, steps=1000)
    with ps.task(Licensed).open(1, steps=1000) as envs:
        assert rewards(envs, 2).sum() == 2


class Drawing(Steady):
    """Its reward comes from a global generator, from step `first` on."""

    def __init__(self, draw, first):
        super().__init__(length=10**6)
        self.draw, self.first = draw, first

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, self.draw() if self.age >= self.first else 0.0, *rest


def from_numpy():
    return np.random.normal()  # noqa: NPY002


def from_python():
    return random.gauss()


@pytest.mark.parametrize("draw", [from_numpy, from_python])
@pytest.mark.parametrize("first", [1, 2 * generators.TRIAL_STEPS])
def test_global_generators_repeat_from_the_seed_and_the_callers_stay(draw, first):
    def run(count):
        with ps.task(lambda: Drawing(draw, first)).open(count) as envs:
            return rewards(envs, first + 3)[-3:]

    def callers_draws(between):
        np.random.seed(5), random.seed(5)  # noqa: NPY002
        return draw(), between(), draw(), draw()

    before, two, *after = callers_draws(lambda: run(2))
    assert (before, None, *after) == callers_draws(lambda: None)
    assert len(set(two.ravel())) == 6
    np.testing.assert_array_equal(run(3)[:, :2], two)


def test_a_vector_environment_that_draws_globally_repeats():
    vector = gym.vector.SyncVectorEnv([lambda: Drawing(from_numpy, 1)] * 2)
    with ps.task(vector).open(2) as envs:
        np.testing.assert_array_equal(rewards(envs, 3), rewards(envs, 3))


@pytest.mark.slow
def test_a_run_on_global_generators_repeats_also_in_workers():
    def make():
        return gym.wrappers.TimeLimit(Drawing(lambda: from_numpy() + from_python(), 1), 9)

    here, there = (ps.train(make, steps=600, method="single", workers=n, **SMALL) for n in (0, 2))
    np.testing.assert_array_equal(weights(here), weights(there))


def test_a_workers_spare_steps_are_counted_too():
    with ps.task(lambda: gym.make("CartPole-v1")).open(2, steps=1, workers=1) as envs:
        assert isinstance(envs, WorkerVecEnv) and envs.unseen_steps == 24


HANGS = """
import ctypes, os, sys, time
import gymnasium as gym, numpy as np, polyspan as ps
class Hangs(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        if seed == 1:
            print(os.getpid(), flush=True)
            time.sleep(600) if sys.argv[1] == "python" else ctypes.PyDLL(None).sleep(600)
            while True: ctypes.PyDLL(None).sleep(600)
        return super().reset(seed=seed)
ps.task(lambda: Hangs(gym.make("CartPole-v1"))).open(2, steps=1, workers=1).reset(np.arange(1), [1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("where", ["c", pytest.param("python", marks=pytest.mark.slow)])
def test_a_hanging_worker_ends_when_its_parent_is_killed(where):
    with subprocess.Popen([sys.executable, "-c", HANGS, where], stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for _ in range(600):
            if Path(f"/proc/{worker}/stat").read_text().split()[2] == "Z":
                return
            time.sleep(0.1)
        os.kill(worker, signal.SIGKILL)
        pytest.fail("the worker lived on")
