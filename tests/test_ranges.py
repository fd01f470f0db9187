"""Tasks that are many systems: ranges of factors, arguments and faults, and functions of `rng`."""

import json
import pickle
from dataclasses import dataclass, replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from probes import SMALL, Cue, Steady, random_policy, weights

import polyspan as ps
from polyspan.cli.options import Changes
from polyspan.envs.family import Parameter
from polyspan.envs.users.redrawn import FREE_SYSTEMS, STEPS_PER_SYSTEM

PENDULUMS = ps.task("Pendulum-v1", mass=(0.5, 2))
UNKNOWN = ps.task(
    PENDULUMS,
    faults=[ps.DelayedActuators(ps.Range(0, 3)), ps.NoisySensors(ps.Range(0.01, 0.1))],
)
ONE, ACTIVE = np.arange(1), np.ones(1, bool)


class Dial(gym.Env):
    """Shows its `goal` and the action that arrived. An episode is one step."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, goal=0, log=None, **others):
        self.goal, self.log, self.others = goal, [] if log is None else log, others
        self.log.append("made")

    def reset(self, *, seed=None, options=None):
        return np.float32([self.goal, 0]), {}

    def step(self, action):
        return np.float32([self.goal, action[0]]), 0.0, True, False, {}

    def close(self):
        self.log.append("closed")


def dials(rng, log=None):
    return Dial(rng.uniform(1, 2), log)


@dataclass(frozen=True)
class Capped(ps.Fault):
    cap: float

    def drive(self, actions):
        return np.minimum(actions, float(self.cap))  # which fails on a cap for each env


def trajectory(envs, seeds=None, steps=15):
    """The observations and rewards (steps, width + 1, num_envs) of one episode's start."""
    envs.reset(np.arange(envs.num_envs), seeds)
    space, active = envs.action_space, np.ones(envs.num_envs, bool)
    push = np.where(space.continuous[:, None], 0.9, np.ones((1, envs.num_envs)))
    taken = [envs.step(push, active) for _ in range(steps)]
    return np.array([[*step.observations, step.rewards] for step in taken])


def test_each_slice_of_a_range_has_one_system():
    task = ps.task("Pendulum-v1", variant="mass-x1.5", mass=(1, 256), gravity=(0, 8), length=3)
    physics = task.drawn(8, seed=1).physics
    assert sorted(np.log2(physics["mass"] / 1.5).astype(int)) == list(range(8))
    assert sorted(physics["gravity"].astype(int)) == list(range(8))
    assert physics["length"].tolist() == [3] * 8
    assert not set(physics["mass"]) & set(task.drawn(8, seed=2).physics["mass"])
    assert sorted(each.faults[0].steps for each in UNKNOWN.drawn(4).systems) == [0, 1, 2, 3]


def test_every_unknown_has_a_name_that_setting_another_does_not_change():
    gain, count = ps.Range(-1, 1), ps.Range(1, 5, whole=True)
    kwargs = {"gain": gain, "count": count, "motor": {"r": [2, gain], "kind": "dc"}}
    faults = [ps.WeakActuators(gain), ps.WeakActuators(gain), Capped(gain), ps.DelayedActuators(1)]
    task = ps.task(Dial, kwargs=kwargs, faults=faults)
    assert list(task.ranges) == ["gain", "count", "motor.r.1", "gain_2", "gain_3", "cap"]
    task = task.at({"gain": 1, "count": np.float64(3), "motor.r.1": 0.5, "gain_2": -0.5, "cap": 0})
    assert task.ranges == {"gain_3": gain} and type(task.kwargs["count"]) is int
    task = task.at({"gain_3": 2, "delay": ps.Range(0, 2), "bias": 1})
    assert task.kwargs == {"gain": 1, "count": 3, "motor": {"r": [2, 0.5], "kind": "dc"}}
    assert task.faults[:3] == (ps.WeakActuators(-0.5), ps.WeakActuators(2), Capped(0))
    assert task.ranges == {"delay": ps.Range(0, 2, whole=True)}
    assert task.faults[4:] == (ps.BiasedSensors(1),) and kwargs["motor"]["r"] == [2, gain]


def test_the_nominal_system_is_the_least_changed_one():
    task = ps.task(UNKNOWN, length=(2, 3), faults=[ps.WeakActuators(ps.Range(-1, 2))])
    assert task.nominal() == task.at({"mass": 1, "length": 2, "delay": 0, "noise": 0.01, "gain": 1})
    assert ps.task(Dial, kwargs={"goal": ps.Range(1, 4)}).nominal().kwargs == {"goal": 2}


def test_multipliers_multiply_and_offsets_add_up():
    assert PENDULUMS.scaled({"mass": 3}).ranges == {"mass": ps.Range(1.5, 6)}
    assert PENDULUMS.at({"mass": 3, "length": 2}) == ps.task("Pendulum-v1", mass=3, length=2)
    assert not ps.task("Pendulum-v1", gravity=(1, 2)).scaled({"gravity": 0}).varies
    assert Parameter("").combined(ps.Range(1, 2), -1) == ps.Range(-2, -1)
    assert Parameter("", stock=0).combined(ps.Range(1, 2), -1) == ps.Range(0, 1)


@pytest.mark.parametrize(
    ("task", "name"),
    [
        (
            UNKNOWN,
            "Pendulum-v1 (mass ×0.5 to 2, delayed-actuators steps=0 to 3, "
            "noisy-sensors std=0.01 to 0.1)",
        ),
        (
            ps.task("Tank-v0", kwargs={"n": ps.Range(1, 4, whole=True), "ends": [0.5, 2]}),
            "Tank-v0 (n=1 to 4, ends=[0.5, 2])",
        ),
        (ps.task("CartPole-v1", force=ps.Range(1, 3, whole=True)), "CartPole-v1 (force ×1 to 3)"),
    ],
)
def test_ranges_survive_records_and_pickling(task, name):
    assert ps.Task.from_json(json.loads(json.dumps(task.to_json()))) == task
    assert pickle.loads(pickle.dumps(task)) == task != task.drawn(1).systems[0]
    assert str(task) == name


def test_a_pickled_task_is_equal_whatever_its_source():
    swing = type(PENDULUMS.family)
    arrays = partial(Dial, goal=ps.Range(1, 2), table=np.eye(2))
    for task in ps.task(swing, mass=(1, 2)), ps.task(arrays), ps.task(dials).drawn(2):
        assert pickle.loads(pickle.dumps(task)) == task != task.drawn(1).systems[0]
    assert ps.task(arrays).ranges == {"goal": ps.Range(1, 2)}
    assert ps.task(arrays) != ps.task(partial(arrays, table=np.ones(2)))


def test_the_command_reads_ranges_and_leaves_text_alone():
    faults = (("delayed-actuators", "steps=0:3"), ("noisy-sensors", "std=1e-2:.1"))
    assert Changes(scale=(("mass=.5:2",),), fault=faults).applied("Pendulum-v1") == UNKNOWN
    words = ("a=-1:2", "b=host:1234", 'c="12:30"', "d=[1,2]", "e={low=1,high=3,whole=true}")
    found = Changes(kwargs=(words,)).applied("Tank-v0").kwargs
    ranges = {"a": ps.Range(-1, 2), "e": ps.Range(1, 3, whole=True)}
    assert found == ranges | {"b": "host:1234", "c": "12:30", "d": [1, 2]}
    assert ps.task("test_ranges:dials").varies and not ps.task("test_ranges:Dial").varies


@pytest.mark.parametrize(
    "task",
    [
        ps.task("CartPole-v1", pole_length=(0.5, 2)),
        ps.task("Acrobot-v1", inertia=(0.5, 2)),
        ps.task("HalfCheetah-v5", foot=(0.5, 2)),
        ps.task("Ant-v5", torso=(0.5, 2)),
        ps.task("Hopper-v5", gravity=(0.5, 2)),
        ps.task("Walker2d-v5", control_cost=(0.5, 2)),
        ps.task("Pendulum-v1", kwargs={"g": ps.Range(1, 20)}),
        ps.task("Pendulum-v1", faults=[Capped(ps.Range(0, 0.9))]),
        ps.task("Pendulum-v1", faults=[ps.DelayedActuators(ps.Range(0, 3))]),
        UNKNOWN,
    ],
    ids=str,
)
def test_each_env_moves_as_its_system_does_alone(task):
    task = task.drawn(2)
    alone = [trajectory(system.open(1), [7]) for system in task.systems]
    np.testing.assert_allclose(trajectory(task.open(2), [7, 7]), np.dstack(alone), atol=1e-9)
    assert np.abs(alone[0] - alone[1]).max() > 1e-4


def test_systems_may_differ_in_a_number_for_each_position():
    task = ps.task("Pendulum-v1", faults=[ps.BiasedSensors([0, 0], [2, 0])])
    systems = task.at({"bias": (1, -0.1)}), task.at({"bias": (-2, 0.1)})
    alone = [trajectory(system.open(1), [7]) for system in systems]
    together = trajectory(replace(task, systems=systems).open(2), [7, 7])
    np.testing.assert_array_equal(together, np.dstack(alone))


def test_every_episode_has_a_new_mass_and_delay():
    task = ps.task(PENDULUMS, gravity=0, faults=[ps.DelayedActuators(ps.Range(0, 3))])
    with task.open(4, randomise=True) as envs:
        runs = [trajectory(envs, None if i else range(4), steps=6) for i in range(25)]
    pushes = np.diff(np.dstack(runs)[:, 2], axis=0)  # the change in spin in steps 2 to 6
    masses = 0.05 * 3 * 0.9 / pushes[-1]
    assert len(set(masses.round(9))) == 100 and 0.5 <= masses.min() < 0.6 < 1.8 < masses.max() <= 2
    assert np.median(masses) == pytest.approx(1, abs=0.15)
    assert set((pushes == 0).sum(axis=0)) == {0, 1, 2}


@pytest.mark.parametrize(
    "task",
    [
        UNKNOWN,
        ps.task("Pendulum-v1", kwargs={"g": ps.Range(1, 20)}, faults=UNKNOWN.faults),
        ps.task(dials),
        ps.task("Hopper-v5", foot=(0.5, 2), faults=UNKNOWN.faults),
        ps.task("Reacher-v5", motor=(0.5, 2)),
    ],
    ids=str,
)
def test_the_systems_of_an_env_depend_only_on_its_seed(task):
    def episodes(envs, seeds):
        return np.array([trajectory(envs, each, steps=5) for each in (seeds, None, None)])

    with task.open(2, randomise=True) as both, task.open(1, randomise=True) as one:
        together = episodes(both, [5, 6])
        for index, seed in ((1, 6), (0, 5)):
            np.testing.assert_allclose(episodes(one, [seed]), together[..., [index]], atol=1e-9)
    assert len(set(together[:, -1, 0].ravel())) == 6


def test_workers_draw_the_same_systems():
    task, seen = ps.task("Pendulum-v1", kwargs={"g": ps.Range(1, 20)}), []
    for workers in (0, 1):
        with task.open(2, steps=1, workers=workers, randomise=True) as envs:
            seen.append([trajectory(envs, seeds, steps=2) for seeds in ([0, 1], None)])
    np.testing.assert_array_equal(*seen)


@pytest.mark.parametrize("task", [ps.task(dials), ps.task(Dial, kwargs={"goal": ps.Range(1, 2)})])
def test_instances_are_closed_in_turn_and_short_episodes_come_to_share_one(task):
    log, goals = [], []
    with ps.task(task, kwargs={"log": log}).open(1, randomise=True) as envs:
        for episode in range(FREE_SYSTEMS + 2 * STEPS_PER_SYSTEM):
            goals.append(envs.reset(ONE, None if episode else [0])[0, 0])
            envs.step(np.zeros((1, 1)), ACTIVE)
    assert len(set(goals[:FREE_SYSTEMS])) == FREE_SYSTEMS == len(set(goals)) - 2
    assert log == ["made", "closed"] * (len(log) // 2) and 1 <= min(goals) < max(goals) <= 2


@pytest.mark.parametrize("task", [UNKNOWN, ps.task("Hopper-v5", mass=(0.5, 2))], ids=str)
def test_a_snapshot_holds_the_systems_that_were_drawn(task):
    def go_on(envs):
        push = np.full((envs.action_space.width, 2), 0.5)
        steps = [envs.step(push, np.ones(2, bool)).observations for _ in range(4)]
        return np.array([*steps, *trajectory(envs, steps=4)[:, :-1]])

    with task.open(2, randomise=True) as first, task.open(2, randomise=True) as second:
        trajectory(first, [1, 2], steps=3)
        trajectory(first, steps=3)
        snapshot, expected = first.snapshot(), go_on(first)
        second.restore(snapshot)
        np.testing.assert_array_equal(go_on(second), expected)


def test_a_snapshot_with_only_the_keys_of_version_0_3_restores():
    task = ps.task(PENDULUMS, gravity=0, faults=[ps.NoisySensors(0.1, [2])])
    rngs = {"0": np.random.default_rng(3).bit_generator.state}
    inner = {"inner.ages": [199], "inner.rngs": rngs, "inner.state": [[0], [1]]}
    with task.open(1, randomise=True) as envs:
        envs.restore(inner | {"on_the_way": np.zeros((0, 1, 1)), "rngs": rngs})
        step = envs.step(np.zeros((1, 1)), ACTIVE)
        assert step.observations[2] == 1 + 0.1 * np.random.default_rng(3).standard_normal(3)[2]
        assert step.truncated and np.isfinite(trajectory(envs)).all()


@pytest.mark.slow
@pytest.mark.parametrize("task", [UNKNOWN, ps.task("Hopper-v5", gravity=(0.5, 2))], ids=str)
def test_a_resumed_run_ends_bit_for_bit(task, tmp_path):
    def interrupt(metrics):
        if metrics["steps"] > 500:
            raise KeyboardInterrupt

    run = partial(ps.train, steps=1000, checkpoint_seconds=0, **SMALL)
    with pytest.raises(ps.Interrupted):
        run(task, out=tmp_path, callback=interrupt)
    with pytest.raises(ps.InputError, match=r"gravity.* was .* and is now"):
        run(ps.task(task, gravity=(1, 2)), out=tmp_path, resume=True)
    resumed, whole = run(task, out=tmp_path, resume=True), run(task)
    np.testing.assert_array_equal(weights(resumed), weights(whole))
    assert ps.Task.from_json(json.loads(json.dumps(resumed.origin["env"]))) == task


def mixed_spaces():
    with ps.task(lambda rng: rng.choice([Steady, Cue, Dial])()).open(1, randomise=True) as envs:
        for seed in range(9):
            envs.reset(ONE, [seed])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.task("Pendulum-v1", mass=(2, 1)), "a low end and a higher one"),
        (lambda: ps.task("Pendulum-v1", mass=(0, 1)), "each end of mass must be above 0"),
        (lambda: ps.task("Pendulum-v1", mass=ps.Range(0, 1)), "each end of mass must be above 0"),
        (lambda: ps.DelayedActuators(ps.Range(0, 1.5)), "each end of steps must be a whole"),
        (lambda: ps.NoisySensors(ps.Range(-1, 1)), "each end of std must be at least 0"),
        (lambda: ps.Distractors(ps.Range(1, 2)), "count cannot be a range"),
        (lambda: UNKNOWN.at({"mas": 1}), "did you mean 'mass'"),
        (lambda: ps.task(Dial, kwargs={"goal": 1}).at({"gaol": 1}), "did you mean 'goal'"),
        (lambda: Changes(kwargs=(("ratio=16:9",),)).applied("Tank-v0"), "put text in quotes"),
        (lambda: ps.adapt(random_policy("Pendulum-v1"), PENDULUMS), "give each factor one value"),
        (lambda: UNKNOWN.at({"mass": 1}).make(), "give each range one value"),
        (lambda: ps.evaluate(random_policy(Dial()), dials), "give one of its environments"),
        (lambda: ps.task(Dial(), kwargs={"goal": ps.Range(0, 1)}).open(1, randomise=True), "made"),
        (lambda: ps.task("Pendulum-v1").drawn(2).open(3), "2 systems, so it needs as many"),
        (mixed_spaces, "but another's is"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ps.InputError, match=message):
        call()
