"""Users' own environments: every space, every form, and their bad habits."""

import multiprocessing
import os
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from probes import SMALL, Cue, Kept, Steady, random_policy, weights

import polyspan as ps
from polyspan.envs.users import placement, process
from polyspan.envs.users.spaces import from_gymnasium, to_gymnasium
from polyspan.envs.users.spin_wait import SpinWait

SINGLE = SMALL | {"method": "single"}
LEAVES = [
    spaces.Box(-1, 3, (2, 3)),
    spaces.Box(-np.inf, np.inf, (), np.float64),
    spaces.Box(np.float32([0.1, -np.inf]), np.float32([np.inf, -7.3])),
    spaces.Box(0, 255, (2,), np.uint8),
    spaces.Box(-3, 3, (1,), np.int64),
    spaces.Box(0, 1, (2,), bool),
    spaces.Box(2, 2, (1,), np.float16),
    spaces.Box(-np.finfo("f").max, np.finfo("f").max, (1,)),
    spaces.Discrete(1),
    spaces.Discrete(3, start=-1),
    spaces.Discrete(4, start=10, dtype=np.int16),
    spaces.MultiDiscrete([[2, 5], [3, 1]], start=[[1, -2], [0, 4]]),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
]
SPACES = st.recursive(
    st.sampled_from(LEAVES),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.lists(parts, min_size=1, max_size=3).map(
            lambda p: spaces.Dict(list(zip("zay", p, strict=False)))
        )
    ),
    max_leaves=5,
)


class Anything(Steady):
    def __init__(self, observation_space, action_space):
        super().__init__(length=3)
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, **options):
        super().reset(**options)
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), *super().step(action)[1:]


@given(SPACES, SPACES)
def test_every_space_works_as_observation_and_as_action(tmp_path_factory, seen, done):
    env, path = Anything(seen, done), tmp_path_factory.getbasetemp() / "spaces.safetensors"
    assert to_gymnasium(from_gymnasium(seen, "observation")) == seen
    random_policy(env).save(path)
    policy = ps.load(path)
    assert ps.evaluate(policy, env, 2, sample=True).mean == 3
    assert done.contains(policy.act(seen.sample()))
    batch = gym.vector.utils.batch_space
    assert batch(done, 3).contains(policy.act(batch(seen, 3).sample(), sample=True))


def test_a_mixed_action_is_learned_from_a_mixed_observation():
    class Mixed(gym.Env):
        observation_space = spaces.Dict(noise=spaces.Box(0, 1), cue=spaces.Discrete(2, start=5))
        action_space = spaces.Tuple(
            [spaces.Discrete(3, start=-1), spaces.Box(100, 300), spaces.MultiBinary(1)]
        )

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.cue = int(self.np_random.integers(2))
            return {"cue": 5 + self.cue, "noise": self.np_random.random(1)}, {}

        def step(self, action):
            choice, force, (bit,) = action
            reward = (
                int(choice == 2 * self.cue - 1)
                + int(bit != self.cue)
                - abs(force[0] - 150 - 100 * self.cue) / 100
            )
            return {"cue": 5, "noise": [0]}, reward, True, False, {}

    assert ps.evaluate(ps.train(Mixed, steps=8000, **SINGLE), Mixed).mean > 1.9


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Text(5), "Text is not supported"),
        (spaces.Dict(a=spaces.Sequence(spaces.Discrete(2))), "Sequence is not supported"),
        (spaces.Box(0, 255, (1080, 1920, 3), np.uint8), "limit of 1,000,000.*GB"),
        (spaces.Discrete(10**10), "would need about .* GB"),
    ],
    ids=["text", "sequence", "image", "discrete"],
)
def test_other_spaces_are_refused_before_training(space, message):
    for pair in ((space, spaces.Discrete(2)), (spaces.Discrete(2), space)):
        env = Anything(*pair)
        with pytest.raises(ps.InputError, match=message):
            ps.train(env, progress=False)
        assert not env.seeds


def test_a_sloppy_environment_trains_like_its_tidy_twin():
    buffer = np.zeros((1, 2), np.int8)  # shared by all instances

    class Sloppy(Cue):
        def reset(self, **options):
            buffer[0] = super().reset(**options)[0]
            return buffer, {}

        def step(self, action):
            buffer[0], reward, terminated, _, _ = super().step(action)
            return buffer, np.array([[reward]]), int(terminated), np.array([False]), {}

    sloppy, tidy = (ps.train(env, steps=600, **SINGLE) for env in (Sloppy, Cue))
    np.testing.assert_array_equal(weights(sloppy), weights(tidy))


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        ((np.zeros(3), 1, False, False, {}), ps.InputError, r"wrong observation.*\(2,\).*\(3,\)"),
        ((np.zeros(2), [1, 2], False, False, {}), ps.InputError, "reward must be one number"),
        ((np.zeros(2), None, False, False, {}), ps.InputError, "reward must be one number"),
        ((np.zeros(2), 1, False, {}), ps.InputError, "terminated, truncated"),
        (
            ([0, np.nan], 1, False, False, {}),
            ps.SimulationError,
            "Broken gave a NaN.*instance 0 at step 3",
        ),
        (
            ([0, 0], np.inf, False, False, {}),
            ps.SimulationError,
            "Broken gave a NaN.*instance 0 at step 3",
        ),
    ],
)
def test_a_broken_step_is_named_and_never_learned_from(result, error, message, updates):
    class Broken(Steady):
        def step(self, action):
            usual = super().step(action)
            return result if self.age == 3 else usual

    with pytest.raises(error, match=message):
        ps.train(Broken(), steps=1000, **SINGLE)
    assert not updates


def test_an_endless_episode_hits_the_cap(monkeypatch):
    monkeypatch.setattr("polyspan.envs.vec_env.EPISODE_CAP", 200)
    made = Kept(partial(Steady, 10**9))
    for run in (
        partial(ps.evaluate, random_policy(Steady)),
        partial(ps.train, **SINGLE),
        partial(ps.train, algo="reinforce", progress=False),
    ):
        with pytest.raises(ps.SimulationError, match=r"not ended after 200 steps.*TimeLimit"):
            run(made)
    assert all(env.closed for env in made)


def test_a_factory_must_make_new_environments():
    same = Steady()
    with pytest.raises(ps.InputError, match="same environment twice"):
        ps.train(lambda: same, **SINGLE)
    for wrong, message in ((lambda: "CartPole-v1", "must return a gymnasium.Env"), (3, "not int")):
        with pytest.raises(ps.InputError, match=message):
            ps.train(wrong, **SINGLE)


def test_an_object_is_stepped_as_given_and_its_wrappers_are_recorded(tmp_path):
    env = gym.wrappers.TransformReward(
        gym.make("CartPole-v1", max_episode_steps=4), lambda r: 2 * r
    )
    ps.train(env, steps=256, out=tmp_path, **SINGLE)
    policy = ps.load(tmp_path)
    assert policy.origin["env"] == {
        "name": "CartPoleEnv",
        "wrappers": ["TimeLimit", "TransformReward"],
    }
    assert ps.evaluate(policy, env, 3).mean == 8
    env.unwrapped.x_threshold = 0
    assert ps.evaluate(policy, env, 3).mean == 2


class Counter(Steady):
    """Observes its episode and its age; the episodes' lengths and ways of ending vary."""

    def reset(self, **options):
        super().reset(**options)
        self.length, self.terminal = int(self.np_random.integers(1, 6)), len(self.seeds) % 2 == 0
        return np.float32([len(self.seeds) / 100, 0]), {}

    def step(self, action):
        _, _, *rest = super().step(action)
        return np.float32([len(self.seeds) / 100, self.age / 10]), float(self.age), *rest


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_every_autoreset_mode_gives_the_same_transitions(mode, updates):
    def transitions(env):
        updates.clear()
        history = ps.train(env, steps=400, normalise_observations=False, **SINGLE).history
        rows = [
            np.concatenate([r.inputs, r.next_inputs, np.stack(r[5:9], axis=1)], axis=1)[:, :, 1]
            for r in (update[1] for update in updates)
        ]
        rows = np.concatenate(rows)
        return rows[rows[:, -1] == 1][:80], history.steps

    vector = SyncVectorEnv([Counter] * 4, autoreset_mode=mode, copy=False)
    got, steps = transitions(vector)
    assert steps == sum(env.steps for env in vector.envs) and not vector.closed
    np.testing.assert_array_equal(got, transitions(Counter)[0])
    policy = random_policy(Counter)
    assert list(ps.evaluate(policy, vector, 7).returns) == list(
        ps.evaluate(policy, Counter, 7).returns
    )


def test_reinforce_on_a_vector_environment_uses_whole_episodes():
    vector = gym.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point")
    history = ps.train(
        vector, algo="reinforce", method="single", episodes=10, progress=False
    ).history
    assert len(history.returns) == 10 and history.returns.min() >= 8


def test_workers_give_the_same_result_as_this_process():
    def make():
        return gym.make("CartPole-v1", max_episode_steps=20)

    here, there = (ps.train(make, method="lop", steps=3000, workers=n, **SMALL) for n in (0, 3))
    np.testing.assert_array_equal(weights(here), weights(there))
    assert (here.history.steps, list(here.point)) == (there.history.steps, list(there.point))


@pytest.mark.parametrize(
    ("seconds", "cores", "here", "away"),
    [(5e-6, 2, 16, 0), (5e-5, 2, 8, 1), (2e-5, 64, 8, 1), (1e-3, 2, 0, 2)],
)
def test_the_slower_an_environment_the_more_of_it_moves_to_workers(
    seconds, cores, here, away, monkeypatch
):
    monkeypatch.setattr(placement, "usable_cores", lambda: cores)
    monkeypatch.setattr(placement._Spares, "seconds", seconds)
    made, indices = [], np.arange(16)

    def make():
        made.append(gym.make("CartPole-v1"))
        return made[-1]

    with ps.task(make).open(16, steps=10**6) as envs, ps.task(make).open(16) as serial:
        assert len(made) == 3 + here + 16  # the spare ones, this process's share, and `serial`
        assert len(multiprocessing.active_children()) == away
        for each in (envs, serial):
            each.reset(indices, indices.tolist())
        got, expected = (each.step(indices[None] % 2, indices != 3) for each in (envs, serial))
        np.testing.assert_equal(got, expected)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(("cores", "num_envs", "count"), [(64, 16, 16), (32, 64, 32), (6, 8, 4)])
def test_no_worker_is_started_that_leaves_the_largest_share_as_it_was(
    cores, num_envs, count, monkeypatch
):
    monkeypatch.setattr(placement, "usable_cores", lambda: cores)
    assert placement._processes(1e-2, num_envs, 10**6) == count


def test_spinning_stops_when_it_keeps_timing_out():
    silent, _other_end = multiprocessing.Pipe()
    wait, spins = SpinWait(silent, wanted=hasattr(os, "sched_yield")), 0
    for _ in range(5000):
        spins += wait.wanted and wait.skipping <= 1
        assert not wait.spin()
    assert spins < 20


def test_a_feature_that_differs_only_in_a_reset_step_is_constant():
    class Flagged(Steady):
        observation_space = spaces.Box(-np.inf, np.inf, (6,), np.float64)

        def reset(self, **given):
            return np.linspace(0.1, 0.7, 6), super().reset(**given)[1]

        def step(self, action):
            _, reward, terminated, truncated, info = super().step(action)
            seen = np.linspace(0.1, 0.7, 6) + np.pi * (terminated or truncated)
            return seen, reward, terminated, truncated, info

    vector = gym.vector.SyncVectorEnv([partial(Flagged, n) for n in (2, 3, 4, 6)])
    policy = ps.train(vector, steps=1000, method="single", **SMALL)
    assert not policy.normaliser.scale.any()


def test_an_environment_that_cannot_travel_stays_here(monkeypatch, caplog):
    import threading

    lock = threading.Lock()
    monkeypatch.setattr(placement, "_processes", lambda *_: 2)
    with ps.task(lambda: lock and Steady()).open(4, steps=10**6) as envs:
        assert envs.num_envs == 4 and "stays in this process" in caplog.text


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (lambda: 1 / 0, r"(?s)in step.*ZeroDivisionError"),
        (lambda: os._exit(7), "died with the exit code 7"),
        (lambda: time.sleep(600), "hangs"),
    ],
    ids=["raises", "dies", "hangs"],
)
def test_a_worker_in_trouble_raises_and_is_ended(mishap, message, monkeypatch, tmp_path):
    parent = os.getpid()

    class Troubled(gym.Wrapper):
        def step(self, action):
            if os.getpid() != parent and (tmp_path / "armed").exists():
                mishap()
            return super().step(action)

        def close(self):
            if (tmp_path / "armed").exists():
                (tmp_path / f"closed-{os.getpid()}").touch()

    with ps.task(lambda: Troubled(gym.make("CartPole-v1"))).open(2, steps=1, workers=2) as envs:
        envs.reset(np.arange(2), [0, 1])
        (tmp_path / "armed").touch()
        monkeypatch.setattr(process, "ANSWER_SECONDS", 2)
        monkeypatch.setattr(process, "CLOSE_SECONDS", 3)
        with pytest.raises(ps.SimulationError, match=message):
            envs.step(np.zeros((1, 2)), np.array([True, False]))
    assert not any(worker.process.is_alive() for worker in envs.workers)
    assert len(list(tmp_path.glob("closed-*"))) == (2 if "Zero" in message else 1)


def test_a_script_without_a_main_guard_runs_once(python, tmp_path):
    (tmp_path / "script.py").write_text(
        "import gymnasium as gym, polyspan as ps\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "print('ran')\n"
        "class Mine(CartPoleEnv): pass\n"
        "gym.register('Mine-v0', '__main__:Mine', max_episode_steps=9)\n"
        "policy = ps.train('Mine-v0', steps=500, method='single', workers=2, progress=False)\n"
        "print(policy.history.steps)\n"
    )
    result = python("script.py", cwd=tmp_path)
    assert (result.stdout.split(), result.stderr) == (["ran", "500"], "")


@pytest.mark.parametrize(
    ("module", "name", "extra"), [("mujoco", "Ant-v5", "mujoco"), ("minigrid", "Maze-v0", "maze")]
)
def test_a_missing_extra_gives_the_install_command(module, name, extra, python):
    script = f"import sys, polyspan as ps; sys.modules['{module}'] = None; ps.task('{name}').make()"
    last_line = python("-c", script).stderr.splitlines()[-1]
    assert "MissingExtraError" in last_line and f'pip install ".[{extra}]"' in last_line


def test_the_old_gym_interface_is_named():
    class OldReset(Steady):
        def reset(self):
            return np.zeros(2)

    class OldStep(Steady):
        def step(self, action):
            return np.zeros(2), 1.0, False, {}

    for kind, message in (
        (OldReset, "seed=None, options=None"),
        (OldStep, "terminated, truncated"),
    ):
        with pytest.raises(ps.InputError, match=message):
            ps.evaluate(random_policy(Steady), gym.wrappers.TimeLimit(kind(), 9))


def test_a_class_can_be_named_as_text():
    assert (
        ps.evaluate(random_policy(Steady), ps.task("probes:Steady", kwargs={"length": 3})).mean == 3
    )
