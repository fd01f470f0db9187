"""Sensor and actuator faults, and the maze."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from probes import SMALL, random_policy

import polyspan as ps
from polyspan.envs.faults import DroppedSensors
from polyspan.envs.faulty import actuate, sensed
from polyspan.envs.maze.layouts import TRAINING, UNSEEN
from polyspan.seeds import stream


class Echo(gym.Env):
    """Observes the action that arrived."""

    observation_space = action_space = gym.spaces.Box(-10, 10, (2,))

    def reset(self, *, seed=None, options=None):
        return np.float32([1, 2]), {}

    def step(self, action):
        return action, 0.0, False, False, {}


def played(*faults, seed=0, env=Echo):
    made = ps.task(env, faults=faults).make()
    episodes = []
    for start in (seed, None):
        seen = [made.reset(seed=start)[0]]
        episodes.append(seen + [made.step(np.float32([a, -a]))[0] for a in (3, 4, 9)])
    assert all(made.observation_space.contains(seen) for seen in episodes[0])
    return np.array(episodes)


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ([ps.DeadSensors([1])], [[1, 0], [3, 0], [4, 0], [9, 0]]),
        ([ps.BiasedSensors(2, [0])], [[3, 2], [5, -3], [6, -4], [10, -9]]),
        ([ps.WeakActuators(0.5, [1])], [[1, 2], [3, -1.5], [4, -2], [9, -4.5]]),
        ([ps.WeakActuators(2)], [[1, 2], [6, -6], [8, -8], [10, -10]]),
        ([ps.WeakActuators(-1, [0])], [[1, 2], [-3, -3], [-4, -4], [-9, -9]]),
        ([ps.WeakActuators([0.5, -1], [1, 0])], [[1, 2], [-3, -1.5], [-4, -2], [-9, -4.5]]),
        ([ps.BiasedSensors(np.array([-1, 1]))], [[0, 3], [2, -2], [3, -3], [8, -8]]),
        ([DroppedSensors(1, [1])], [[1, 0], [3, 0], [4, 0], [9, 0]]),
        ([ps.DeadActuators([0])], [[1, 2], [0, -3], [0, -4], [0, -9]]),
        ([ps.DelayedActuators(2)], [[1, 2], [0, 0], [0, 0], [3, -3]]),
        (
            ["delayed-actuators", {"name": "biased-sensors", "offset": 1}],
            [[2, 3], [1, 1], [4, -2], [5, -3]],
        ),
    ],
    ids=str,
)
def test_each_fault_has_its_known_effect_in_every_episode(faults, expected):
    np.testing.assert_array_equal(played(*faults), [expected] * 2)


def test_noise_has_its_size_and_repeats_from_the_seed():
    fault = ps.NoisySensors(0.1, [0])
    noise = np.array([played(fault, seed=seed) - played() for seed in range(150)])
    assert noise[..., 0].std() == pytest.approx(0.1, rel=0.1) and not noise[..., 1].any()
    assert len(np.unique(noise[0, ..., 0])) == 8
    np.testing.assert_array_equal(played(fault, seed=1) - played(), noise[1])


def test_each_env_gets_its_own_stream_of_noise_however_it_is_stepped():
    plain, noisy = (ps.task(Echo, faults=f).open(3) for f in ([], [ps.NoisySensors([0.1, 0.2])]))
    rng, rngs = np.random.default_rng(0), [stream(seed, "fault") for seed in range(3)]
    actions, seeds = np.zeros((2, 3)), [0, 1, 2]
    for turn in range(300):
        chosen = rng.random(3) < 0.7 if turn else np.ones(3, bool)
        indices = np.flatnonzero(chosen)
        if turn % 7 == 0:
            truth, seen = (envs.reset(indices, None if turn else seeds) for envs in (plain, noisy))
        else:
            truth, seen = (e.step(actions, chosen).observations[:, chosen] for e in (plain, noisy))
        expected = [rngs[index].standard_normal(2) * [0.1, 0.2] for index in indices]
        np.testing.assert_allclose((seen - truth).T, np.reshape(expected, (-1, 2)), atol=1e-12)


def test_dropped_sensors_read_zero_as_often_as_asked():
    noise = np.random.default_rng(0).standard_normal((3, 100_000))
    seen = DroppedSensors([0.02, 0.6], [0, 2]).sense(np.ones_like(noise), noise)
    assert 1 - seen.mean(axis=1) == pytest.approx([0.02, 0, 0.6], abs=0.004)


def test_a_noisy_sensor_of_whole_numbers_reads_whole_numbers():
    class Counter(Echo):
        observation_space = gym.spaces.Box(-10, 10, (2,), np.int32)

    with ps.task(Counter, faults=[ps.BiasedSensors(0.8)]).open(1) as envs:
        assert envs.reset(np.arange(1), [0]).tolist() == [[2], [3]]


@pytest.mark.parametrize(
    ("fault", "settings"),
    [
        (ps.DelayedActuators(ps.Range(0, 2)), {"steps": [2.0, 0.0, 1.0]}),
        (ps.WeakActuators(ps.Range(-1, 2), [1]), {"gain": [-1, 0.5, 2]}),
        (ps.BiasedSensors([0, 0], [1, 0]), {"offset": [[1, 2, 3], [-1, -2, -3]]}),
        (ps.NoisySensors(ps.Range(0, 1)), {"std": [0, 0.5, 1]}),
        (DroppedSensors(ps.Range(0, 1)), {"probability": [0, 0.5, 1]}),
        (ps.Distractors(2, True, ps.Range(0, 1)), {"std": [0, 0.5, 1]}),
        (ps.Distractors(2), {}),
        (ps.DeadSensors([0]), {}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_compiled_faults_with_a_setting_for_each_env_act_as_each_does_alone(fault, settings):
    import jax

    rng, space = np.random.default_rng(1), ps.Space.box([-1, -3], [1, 3])
    width = fault.observation_space(space).width
    inputs = [rng.normal(size=shape) for shape in [(fault.max_lag, 2, 3), (2, 3), (width, 3)]]
    settings = {name: np.array(values) for name, values in settings.items()}

    def run(xp, fault, queue, values, noise):
        seen = sensed(xp, fault, values, noise, space.bounds)
        return *actuate(xp, fault, queue, values, space.bounds), seen

    compiled = jax.jit(lambda given, *rest: run(jax.numpy, fault.at(given), *rest))
    together = compiled(settings, *inputs)
    for env in range(3):
        own = replace(fault, **{name: each[..., env].tolist() for name, each in settings.items()})
        alone = run(np, own, *(each[..., [env]] for each in inputs))
        for one, all_envs in zip(alone, together, strict=True):
            np.testing.assert_allclose(one, np.asarray(all_envs)[..., [env]], atol=1e-5)


def test_distractors_track_the_state_until_they_break():
    working, broken = (played(ps.Distractors(3, broken=b)).reshape(8, 5) for b in (False, True))
    np.testing.assert_array_equal(working[:, :2], broken[:, :2])
    assert (
        np.linalg.matrix_rank(working, tol=1e-4)
        == np.linalg.matrix_rank(working[:, 2:], tol=1e-4)
        == 2
    )
    assert np.linalg.matrix_rank(broken, tol=1e-4) == 5


def test_faults_reach_training_and_evaluation_on_a_built_in_task():
    working, broken = (
        ps.task("CartPole-v1", faults=ps.Distractors(broken=b)) for b in (False, True)
    )
    policy = ps.train(working, method="single", steps=512, **SMALL)
    assert policy.observation_space.width == 8
    assert ps.Task.from_json(policy.origin["env"]) == working
    policy = random_policy(working)
    scores = [
        ps.evaluate(policy, task, 9, num_envs=n).returns
        for task, n in ((broken, 1), (broken, 4), (working, 4))
    ]
    assert list(scores[0]) == list(scores[1]) != list(scores[2])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (ps.DeadSensors([4]), "no sensor 4; valid: 0 to 3"),
        (ps.NoisySensors((0.1, 0.2)), "2 numbers in std for 4 sensors"),
        (ps.WeakActuators(0.5), "needs Box values"),
    ],
)
def test_a_fault_that_does_not_fit_is_refused(fault, message):
    with pytest.raises(ps.InputError, match=message):
        ps.task("CartPole-v1", faults=fault).make()


@pytest.mark.parametrize("variant", [None, *UNSEEN])
def test_every_maze_can_be_solved_and_pays_for_speed(variant):
    from polyspan.envs.maze.world import MazeEnv

    world, env = MazeEnv(UNSEEN.get(variant, TRAINING)), ps.task("Maze-v0", variant=variant).make()
    world.reset(seed=0)
    paths = {(world.agent_pos, world.agent_dir): []}
    for (x, y), facing in (queue := list(paths)):
        dx, dy = [(1, 0), (0, 1), (-1, 0), (0, -1)][facing]
        ahead = (x, y) if world.rows[y + dy][x + dx] == "#" else (x + dx, y + dy)
        for action, pose in enumerate(
            [((x, y), (facing - 1) % 4), ((x, y), (facing + 1) % 4), (ahead, facing)]
        ):
            if pose not in paths:
                paths[pose] = [*paths[(x, y), facing], action]
                queue.append(pose)
    path = next(path for ((x, y), _), path in paths.items() if world.rows[y][x] == "G")
    env.reset(seed=0)
    *_, before, last = [env.step(action) for action in path]
    assert last[1:3] == (pytest.approx(1 - 0.9 * len(path) / 200), True)
    assert before[0][1, 2, 3] == 1 == before[0][1].sum()  # the goal, straight ahead
