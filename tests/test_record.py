"""Recording episodes, and the `Recording` that holds one."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from policies import built

import polyspan as ps
from polyspan.envs.episodes import run_episodes


class Rig(gym.Env):
    """Counts its steps, and keeps all that it is sent. It misbehaves at one step of its life."""

    observation_space = spaces.Dict(
        {"clock": spaces.Box(0, 99, (), np.float64), "pose": spaces.Box(-9, 9, (2,), np.float64)}
    )

    def __init__(self, action_space=None, length=6, at=None, trouble=None):
        self.action_space = action_space or spaces.Box(-2, 6, (2,), np.float64)
        self.length, self.at, self.trouble, self.sent = length, at, trouble, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.pose = 0, self.np_random.uniform(-1, 1, 2)
        return {"clock": np.array(0.0), "pose": self.pose}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.sent.append(action)
        self.clock, reward = self.clock + 1, 10.0 + self.clock
        if len(self.sent) == self.at:
            reward = self.trouble()
        observation = {"clock": np.array(float(self.clock)), "pose": self.pose}
        return observation, reward, self.clock == self.length, False, {}


def random_policy(env, **options):
    with ps.task(env).open(1) as envs:
        return built(envs.observation_space, envs.action_space, **options)


def test_a_recording_holds_what_was_seen_sent_and_paid():
    rig = Rig()
    first, second = ps.record(random_policy(Rig), rig, 2)
    assert first.observations[:, 0].tolist() == [0, 1, 2, 3, 4, 5, 6]
    assert first.observation_names == ("clock", "pose.0", "pose.1")
    assert np.array_equal(np.vstack([first.actions, second.actions]), rig.sent)
    assert first.rewards.tolist() == [10, 11, 12, 13, 14, 15] and first.terminated is True
    assert np.array_equal(second.observations[-1, 1:], rig.pose)
    assert not np.array_equal(first.observations, second.observations)


def test_columns_keep_their_names_when_the_policy_lists_a_dict_in_another_order():
    class Swapped(Rig):
        observation_space = spaces.Dict(list(Rig.observation_space.spaces.items())[::-1])

    [log] = ps.record(random_policy(Swapped), Rig())
    assert log.observation_names == ("pose.0", "pose.1", "clock")
    assert log.observations[:, 2].tolist() == [0, 1, 2, 3, 4, 5, 6]


def test_episodes_of_different_lengths_replay_in_gymnasium():
    logs = ps.record(random_policy("CartPole-v1"), "CartPole-v1", 5, excitation=0.5)
    assert len({len(log) for log in logs}) > 1
    env = gym.make("CartPole-v1").unwrapped
    for log in logs:
        env.reset()
        env.state = log.observations[0]
        steps = [env.step(int(action[0])) for action in log.actions]
        assert np.allclose([step[0] for step in steps], log.observations[1:], atol=1e-3)
        assert steps[-1][2] and log.terminated


def test_a_recording_has_the_commanded_actions_and_not_the_delivered_ones():
    policy, rig = random_policy(Rig), Rig()
    [log] = ps.record(policy, ps.task(rig, faults=[ps.DelayedActuators(2)]))
    assert np.array_equal(log.actions[:-2], rig.sent[2:])


def test_excitation_is_bounded_repeats_and_comes_only_when_asked():
    policy = random_policy(Rig)
    plain, excited, again = (
        ps.record(policy, Rig(length=90), excitation=size)[0] for size in (0, 0.1, 0.1)
    )
    asked = policy.act({"clock": plain.observations[:-1, 0], "pose": plain.observations[:-1, 1:]})
    assert np.allclose(plain.actions, asked, atol=1e-5)
    assert 0.3 < np.abs(excited.actions - plain.actions).max() <= 0.4  # half the range is 4
    assert np.array_equal(excited.actions, again.actions)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.Box(0, 40, (2,), np.int32),
        spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, np.inf, (1,), np.float64)]),
    ],
)
def test_excitation_stays_in_any_action_space(space):
    policy = random_policy(lambda: Rig(space))
    plain, excited = (ps.record(policy, Rig(space, 60), excitation=x)[0] for x in (0, 0.5))
    assert (np.abs(plain.actions - excited.actions).max(axis=0) > 0).all()


def test_stop_if_sees_the_environments_form_and_no_action_follows():
    rig, policy = Rig(), random_policy(Rig)
    with ps.task(rig).open(1) as envs:
        how = {"record": True, "stop_if": lambda seen: seen["clock"] >= 2}
        [episode] = run_episodes(envs, policy, [0], **how)
        assert episode.stopped and np.isnan(episode.total) and len(rig.sent) == 2
        assert episode.observations[:, 0].tolist() == [0, 1, 2]
        [episode] = run_episodes(envs, policy, [0], stop_if=lambda seen: True)
        assert episode.stopped and episode.length == 0 and len(rig.sent) == 2


@pytest.mark.parametrize("kind", [ConnectionError, KeyboardInterrupt])
def test_an_exception_carries_all_that_was_recorded(kind, tmp_path):
    def trouble():
        raise kind

    with pytest.raises(kind) as caught:
        ps.record(random_policy(Rig), Rig(at=10, trouble=trouble), 3, out=tmp_path)
    assert [log.total for log in caught.value.recordings] == [75, 33]
    assert [ps.Recording.load(file).total for file in sorted(tmp_path.iterdir())] == [75, 33]

    with ps.task(Rig(at=10, trouble=trouble)).open(1) as envs, pytest.raises(kind) as caught:
        run_episodes(envs, random_policy(Rig), [0, 1, 2], record=True)
    found = [(e.length, e.finished, len(e.observations)) for e in caught.value.episodes]
    assert found == [(6, True, 7), (3, False, 4)]


def test_a_folder_that_is_in_use_is_refused_before_the_system_moves(tmp_path):
    rig = Rig()
    (tmp_path / "episode-001.csv").write_text("earlier")
    with pytest.raises(ps.InputError, match="already exists"):
        ps.record(random_policy(Rig), rig, out=tmp_path)
    assert not rig.sent


def test_a_policys_history_is_carried_and_starts_anew_in_each_episode():
    policy = random_policy("Pendulum-v1", history=2)
    with ps.task("Pendulum-v1").open(2) as envs:
        episodes = run_episodes(envs, policy, [0, 1, 2], record=True, cut_at=8)
    for episode in episodes:
        act = policy.start()
        assert np.allclose([act(o) for o in episode.observations[:-1]], episode.actions, atol=1e-5)


@pytest.mark.parametrize("num_envs", [4, 6])
def test_each_point_may_stand_for_a_block_of_seeds(num_envs):
    policy, seeds = random_policy("Pendulum-v1"), [0, 1, 2] * 2
    points = policy.domain.corners()
    with ps.task("Pendulum-v1").open(num_envs) as envs:
        found = run_episodes(envs, policy, seeds, points=points, cut_at=9)
        apart = [e for p in points.T for e in run_episodes(envs, policy.at(p), seeds[:3], cut_at=9)]
    assert [e.total for e in found] == pytest.approx([e.total for e in apart], rel=1e-5)


def test_a_broken_episode_is_kept_up_to_its_last_sound_step():
    with pytest.warns(UserWarning, match="Episode 1 ended early.*NaN.*step 4"):
        logs = ps.record(random_policy(Rig), Rig(at=4, trouble=lambda: np.nan), 2)
    assert [(len(log), log.terminated) for log in logs] == [(3, False), (6, True)]


def test_a_recording_takes_lists_single_signals_and_nested_values():
    log = ps.Recording([1, 2, 3], np.array([True, False]), [[5], [6]])
    assert log.observations.tolist() == [[1], [2], [3]] and log.actions.tolist() == [[1], [0]]
    assert (len(log), log.total, log.terminated) == (2, 11, None)

    seen = [{"pose": [t, -t], "clock": 10 * t} for t in (1, 2)]
    log = ps.Recording(seen, [(0, np.array([0.5])), (1, np.array([0.25]))])
    with ps.task(Rig).open(1) as envs:
        log = log.for_spaces(envs.observation_space, envs.action_space)
    assert log.observations.tolist() == [[10, 1, -1], [20, 2, -2]]
    assert log.actions.tolist() == [[0, 0.5], [1, 0.25]]


def test_a_recording_does_not_change_with_the_callers_array():
    buffer = np.zeros((2, 1))
    log = ps.Recording(buffer, buffer)
    buffer += 1
    assert not log.observations.any()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ((np.zeros((3, 50)), np.zeros(50)), "50 actions need 50 observations, or 51 .* not 3"),
        (([1, 2], [1], [1, 2]), "1 actions need 1 rewards, not 2"),
        (([[1, 2], [3]], [1]), "observations must be numbers, with a row of the same length"),
        (([1, 2], ["left"]), "actions must be numbers"),
        (([[1, 2], [3, np.nan]], [1]), "observations hold nan in row 1, column 1"),
        (([1], []), "at least one step"),
        (([{"a": 1}, {"b": 1}], [1]), "same keys"),
    ],
)
def test_a_wrong_recording_is_refused(fields, message):
    with pytest.raises(ps.InputError, match=message):
        ps.Recording(*fields)
