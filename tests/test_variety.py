"""Training on many systems: ranges of factors, and functions of a generator."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from probes import SMALL, Cue, Steady, random_policy, weights

import polyspan as ps
from polyspan.cli.options import Changes
from polyspan.studies.plan import make_plan
from polyspan.studies.work.scoring import Score
from polyspan.training.config import resolve
from polyspan.training.systems import in_lanes

PENDULUMS = ps.task("Pendulum-v1", mass=(0.5, 2))
ALL_LANES = np.arange(4)


class Dial(gym.Env):
    """Pays for an action near a `goal` that it never shows."""

    observation_space, action_space = Cue.observation_space, gym.spaces.Box(-1, 1, (1,))

    def __init__(self, goal, log=None):
        self.goal, self.log = goal, [] if log is None else log

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.log.append(self.goal)
        return np.zeros(2, np.float32), -abs(float(action[0]) - self.goal), True, False, {}


def dials(rng, log=None):
    return Dial(rng.uniform(-0.8, 0.8), log)


def trajectory(task, lanes):
    with task.open(lanes) as batch:
        batch.reset(np.arange(lanes), [7] * lanes)
        push = np.full((batch.action_space.width, lanes), 0.9).round(task.family.id[0] not in "CA")
        steps = [batch.step(push, np.ones(lanes, bool)) for _ in range(15)]
    return np.array([[*step.observations, step.rewards] for step in steps])


def test_each_slice_of_a_range_has_one_system():
    task = ps.task("Pendulum-v1", variant="mass-x1.5", mass=(1, 256), gravity=(0, 8), length=3)
    physics = task.drawn(8, seed=1).physics
    assert sorted(np.log2(physics["mass"] / 1.5).astype(int)) == list(range(8))
    assert sorted(physics["gravity"].astype(int)) == list(range(8))
    assert physics["length"].tolist() == [3] * 8
    assert not set(physics["mass"]) & set(task.drawn(8, seed=2).physics["mass"])


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("CartPole-v1", "pole_length"),
        ("Acrobot-v1", "inertia"),
        ("HalfCheetah-v5", "foot"),
        ("Ant-v5", "torso"),
        ("Hopper-v5", "gravity"),
        ("Walker2d-v5", "control_cost"),
    ],
)
def test_each_lane_moves_as_its_system_does_alone(name, factor):
    task = ps.task(name, **{factor: (0.5, 2)}).drawn(2)
    alone = [trajectory(system, 1) for system in task.systems]
    np.testing.assert_allclose(trajectory(task, 2), np.concatenate(alone, axis=2), atol=1e-9)
    assert np.abs(alone[0] - alone[1]).max() > 1e-4


def test_the_compiled_lanes_have_their_own_masses_in_order(updates):
    ps.train(PENDULUMS, steps=1000, normalise_observations=False, **SMALL)
    rollout = updates[0][1]
    (_, sine, spin), after = rollout.inputs[0], rollout.next_inputs[0, 2]
    masses = 3 * 2 * rollout.actions[0, 0].clip(-1, 1) / ((after - spin) / 0.05 - 15 * sine)
    drawn = np.sort(PENDULUMS.drawn(4).physics["mass"])
    np.testing.assert_allclose(masses[:: 1 if masses[0] < masses[1] else -1], drawn, rtol=0.01)


def test_systems_are_ordered_by_what_matters():
    task = ps.task("CartPole-v1", force=(0.2, 5), pole_mass=(0.01, 0.5))
    forces = in_lanes(task, resolve(task))[0].physics["force"]
    assert abs(np.corrcoef(np.log(forces), np.arange(16))[0, 1]) > 0.98


def test_the_anchors_specialise_and_every_step_is_counted():
    log = []
    policy = ps.train(partial(dials, log=log), steps=8000, workers=0, **SMALL)
    assert policy.history.steps == len(log) == 8000 and len(set(log)) == 4
    ends = sorted(policy.at(point).act([0, 0])[0] for point in ([1, 0, 0], [0, 0, 1]))
    np.testing.assert_allclose(ends, [min(log), max(log)], atol=0.1)
    assert not policy.history.stressed.any() and policy.point == pytest.approx([1 / 3] * 3)


def test_a_baseline_gets_the_same_systems_unprobed():
    task = ps.task(dials)
    (plain, free), (ordered, cost) = (
        in_lanes(task, resolve(task, {"method": method})) for method in ("single", "span")
    )
    drawn, sorted_ = ([each.source().goal for each in t.systems] for t in (plain, ordered))
    assert (free, cost) == (0, 16 * 8) and drawn != sorted_
    assert sorted(drawn) in (sorted_, sorted_[::-1])


def test_workers_hold_the_same_systems():
    def walls(rng):
        return gym.make("Pendulum-v1", g=rng.uniform(1, 20))

    seen = []
    for workers in (0, 2):
        with ps.task(walls).drawn(4).open(4, steps=1, workers=workers) as batch:
            batch.reset(ALL_LANES, [0] * 4)
            seen.append(batch.step(np.zeros((1, 4)), ALL_LANES >= 0).observations[2].tolist())
    assert seen[0] == seen[1] and len(set(seen[0])) == 4


@pytest.mark.parametrize("task", [PENDULUMS, ps.task("Hopper-v5", gravity=(0.5, 2))], ids=str)
def test_a_resumed_run_ends_bit_for_bit(task, tmp_path):
    def interrupt(metrics):
        if metrics["steps"] > 500:
            raise KeyboardInterrupt

    run = partial(ps.train, steps=1000, checkpoint_seconds=0, **SMALL)
    with pytest.raises(ps.Interrupted):
        run(task, out=tmp_path, callback=interrupt)
    with pytest.raises(ps.InputError, match=r"gravity was .* and is now"):
        run(ps.task(task, gravity=(1, 2)), out=tmp_path, resume=True)
    resumed, whole = run(task, out=tmp_path, resume=True), run(task)
    np.testing.assert_array_equal(weights(resumed), weights(whole))
    assert resumed.history.steps == whole.history.steps == 1000
    assert ps.Task.from_json(json.loads(json.dumps(resumed.origin["env"]))) == task


def test_the_command_and_a_study_take_ranges_and_functions():
    assert Changes(scale=(("mass=.5:2",),)).applied("Pendulum-v1") == PENDULUMS
    assert ps.task("test_variety:dials").varies and not ps.task("test_variety:Dial").varies
    tasks = [{"env": "Pendulum-v1", "factors": {"mass": [0.5, 2]}}]
    (comparison,) = make_plan({"tasks": tasks}, {}).comparisons.values()
    assert comparison.task == PENDULUMS
    assert comparison.variants["length-x0.5"].physics == {"gravity": 1, "mass": 1, "length": 0.5}
    result, _ = Score({"home": ps.task(dials)}, 0, 5, False).run(random_policy(Dial(0)))
    assert len(set(result["home"]["returns"])) == 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.task("Pendulum-v1", mass=(2, 1)), "a low end and a higher one"),
        (lambda: ps.task("Pendulum-v1", mass=(0, 1)), "each end of mass must be above 0"),
        (lambda: ps.adapt(random_policy("Pendulum-v1"), PENDULUMS), "give each factor one value"),
        (lambda: ps.evaluate(random_policy(Dial(0)), dials), "give one of its environments"),
        (lambda: ps.train(PENDULUMS, preset="textbook"), "num_envs must be above 1"),
        (lambda: ps.train(PENDULUMS, steps=100), "above the 128 that probing"),
        (lambda: ps.train(lambda rng: rng.choice([Steady(), Dial(0)])), "but another's is"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ps.InputError, match=message):
        call()
