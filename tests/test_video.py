"""Videos show the very episode that is scored, with no display."""

import json
import sys
import tracemalloc

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image, ImageSequence
from probes import random_policy
from test_robot import Arm

import polyspan as ps
from polyspan.envs.tasks import FAMILIES
from polyspan.video.cameras import camera_of


class Lamp(gym.Env):
    """Its picture is 20 levels brighter at each step, and each step pays its action."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (1,))

    def __init__(self, render_mode=None, lengths=(6,), picture=None, breaks=False):
        self.render_mode, self.lengths, self.picture = render_mode, lengths, picture
        self.breaks, self.resets, self.age = breaks, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets, self.age = self.resets + 1, 0
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        self.age += 1
        ended = self.age == self.lengths[(self.resets - 1) % len(self.lengths)]
        reward = np.nan if ended and self.breaks else action[0]
        return self.np_random.random(1, np.float32), reward, ended, False, {}

    def render(self):
        lit = np.full((3, 31, 3), 20 * self.age % 256, np.uint8)
        return lit if self.picture is None else self.picture


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)


def frames(path):
    if path.suffix == ".gif":
        with Image.open(path) as gif:
            return np.array([np.array(each.convert("RGB")) for each in ImageSequence.Iterator(gif)])
    reader = imageio_ffmpeg.read_frames(path)
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(data, np.uint8).reshape(height, width, 3) for data in reader])


def ages(video, panel=0):
    return (video[:, -10, 480 * panel + 240, 0] / 20).round().astype(int).tolist()


@pytest.fixture(autouse=True)
def read_without_forking(monkeypatch):
    monkeypatch.setenv("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")  # JAX warns of a fork


@pytest.mark.parametrize("ending", ["gif", "mp4"])
def test_side_by_side_on_one_instance(tmp_path, ending):
    env, path = Lamp("rgb_array", lengths=(2, 5)), tmp_path / "ü 100%d" / f"v.{ending}"
    policy = random_policy(Lamp)
    episodes = ps.watch({"before": policy, "after": policy.at([1, 0, 0])}, env, path)
    assert [episode.length for episode in episodes] == [2, 5] and env.resets == 2
    video = frames(path)
    assert ages(video, 0)[:6] == [0, 1, 2, 2, 2, 2] and ages(video, 1)[:6] == [0, 1, 2, 3, 4, 5]
    assert np.ptp(video[:6, 30:58, 800:], axis=0).max() > 100  # the running return
    assert list(path.parent.iterdir()) == [path]


def test_a_fast_video_skips_steps_but_not_the_last(tmp_path):
    env = Lamp("rgb_array", lengths=(100,))
    [episode] = ps.watch(random_policy(Lamp), env, tmp_path / "v.gif", speed=9, steps=8)
    assert episode.length == 8 and sorted(set(ages(frames(tmp_path / "v.gif")))) == [0, 3, 6, 8]


@pytest.mark.parametrize(
    "env",
    [
        ps.task("CartPole-v1", variant="pole-length-x2", faults=ps.NoisySensors(0.1)),
        ps.task("Hopper-v5", gravity=1.5, faults=ps.DelayedActuators()),
        ps.task("CartPole-v1", pole_mass=3).make(),
        "InvertedPendulum-v5",
        ps.task("Reacher-v5", armature=0.5),
        ps.task(Arm, variant="heavy"),
        "LunarLander-v3",
        Lamp,
        "test_video:Lamp",
        gym.vector.SyncVectorEnv([lambda: Lamp("rgb_array")] * 2),
    ],
    ids=lambda env: str(ps.task(env)),
)
def test_the_episode_is_the_one_that_is_scored(tmp_path, env):
    policy, shared = random_policy(env), {"seed": 3, "sample": True}
    [episode] = ps.watch(policy, env, tmp_path / "v.mp4", speed=20, **shared)
    score, video = ps.evaluate(policy, env, 1, **shared), frames(tmp_path / "v.mp4")
    assert (episode.total, episode.length) == (score.returns[0], score.lengths[0])
    assert np.abs(video[0, 58:].astype(int) - video[-1, 58:]).max() > 50


def test_the_default_mode_is_the_tasks_own(tmp_path):
    policy, path = random_policy("Maze-v0"), tmp_path / "v.mp4"

    def filmed(**mode):
        ps.watch(policy, "Maze-v0", path, steps=12, speed=20, **mode)
        return frames(path)

    default = filmed()
    assert np.array_equal(default, filmed(sample=True))
    assert not np.array_equal(default, filmed(sample=False))


@pytest.mark.slow
def test_a_policy_with_a_history_is_filmed_as_it_is_scored(tmp_path):
    policy = ps.train(Arm, steps=1, method="single", network={"history": 2})
    [episode] = ps.watch(policy, Arm, tmp_path / "v.mp4", speed=20)
    assert episode.total == ps.evaluate(policy, Arm, 1).mean


def first_and_second(task):
    with task.open(1) as envs:
        camera = camera_of(envs)
        envs.reset(np.arange(1), [0])
        first = camera.frame()
        for _ in range(5):
            envs.step(envs.action_space.bounds[0], np.ones(1, bool))
        return first, camera.frame()


CHANGES = {
    "CartPole-v1": [{"pole_length": 2}, {"pole_mass": 10}, {"cart_mass": 2}],
    "Acrobot-v1": [{"link_length": 1.5}, {"link_mass": 1.5}],
    "Pendulum-v1": [{"length": 0.5}, {"length": 1.5}, {"mass": 1.5}],
    "Maze-v0": [{"variant": "moved-door"}],
}


@pytest.mark.parametrize("name", FAMILIES)
def test_every_task_moves_and_shows_its_changed_shape(name):
    stock, later = first_and_second(ps.task(name))
    assert (stock != later).any()
    for change in CHANGES.get(name, [{"torso": 1.25}]):
        assert (first_and_second(ps.task(name, **change))[0] != stock).any(), change


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Lamp(), 'render_mode is None; make it with render_mode="rgb_array"'),
        (Lamp("human"), "render_mode is 'human'"),
        (Lamp("rgb_array", picture=np.zeros((4, 4, 3))), "from 0 to 255.*not float64"),
        (Lamp("rgb_array", picture=np.zeros((3, 9, 9), np.uint8)), r"shape \(3, 9, 9\)"),
    ],
)
def test_an_environment_that_cannot_render_is_refused_before_it_moves(tmp_path, env, message):
    with pytest.raises(ps.InputError, match=message):
        ps.watch(random_policy(Lamp), env, tmp_path / "v.gif")
    assert env.age == 0 and not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("error")
def test_an_environment_with_no_render_is_told_to_get_one(tmp_path, monkeypatch):
    class Dark(Lamp):
        metadata, render = {"render_modes": []}, gym.Env.render

        def __init__(self):
            super().__init__()

    monkeypatch.setitem(gym.registry, "Dark-v0", gym.envs.registration.EnvSpec("Dark-v0", Dark))
    policy, lit = random_policy(Lamp), Dark()
    with pytest.raises(ps.InputError, match=r"has no render\(\).*give it one that returns whole"):
        ps.watch(policy, "Dark-v0", tmp_path / "v.gif")
    lit.render_mode = "rgb_array"
    with pytest.raises(ps.InputError, match=r"has no render\(\)"):
        ps.watch(policy, lit, tmp_path / "v.gif")


def test_other_faults_are_named_before_any_episode(tmp_path, monkeypatch):
    env, policy = Lamp("rgb_array"), random_policy(Lamp)
    with pytest.raises(ps.InputError, match=r"valid endings: .gif, .mp4"):
        ps.watch(policy, env, tmp_path / "v.avi")
    with pytest.raises(ps.InputError, match="several policies by their labels"):
        ps.watch([policy, policy], env, tmp_path / "v.gif")
    with pytest.raises(ps.InputError, match="observation space"):
        ps.watch({"a": policy, "b": random_policy("CartPole-v1")}, env, tmp_path / "v.gif")
    with pytest.raises(ps.InputError, match="make it with render_mode"):
        ps.watch(policy, lambda **options: (lambda: Lamp())(**options), tmp_path / "v.gif")
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(ps.MissingExtraError, match=r"\[video\]"):
        ps.watch(policy, env, tmp_path / "v.gif")
    assert env.resets == 0


def test_broken_opengl_names_the_way_round_it(tmp_path, monkeypatch):
    def fail():
        raise RuntimeError("no context")

    env = gym.make("InvertedPendulum-v5", render_mode="rgb_array")
    monkeypatch.setattr(env.unwrapped, "render", fail)
    monkeypatch.setenv("MUJOCO_GL", "egl")
    with pytest.raises(ps.InputError, match=r"no context.*unset MUJOCO_GL"):
        ps.watch(random_policy(env), env, tmp_path / "v.gif")


def test_a_broken_episode_is_shown_up_to_its_fault(tmp_path):
    [episode] = ps.watch(random_policy(Lamp), Lamp("rgb_array", breaks=True), tmp_path / "v.gif")
    assert "step 6" in episode.fault and max(ages(frames(tmp_path / "v.gif"))) == 5


def test_starts_that_differ_are_pointed_out(tmp_path):
    class Restless(Lamp):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=self.resets)

    with pytest.warns(UserWarning, match="ignores its seed"):
        ps.watch(dict.fromkeys("ab", random_policy(Lamp)), Restless, tmp_path / "v.mp4")


def test_memory_does_not_grow_with_the_episode(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(40, 480, 3), dtype=np.uint8)
    policy, peaks = random_policy(Lamp), []
    for length in (2, 10, 100):  # the first imports what is needed
        tracemalloc.start()
        ps.watch(policy, Lamp("rgb_array", (length,), noise), tmp_path / "v.mp4")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 5 * noise.nbytes


def test_the_command(python, tmp_path):
    policy = random_policy("CartPole-v1")
    policy.save(tmp_path / "old")
    policy.at([0, 1, 0]).save(tmp_path / "new")
    words = "-m", "polyspan", "watch", "new", "CartPole-v1", "--before", "old", "--out", "v.gif"
    result = python(*words, "--scale", "force=2", "--json", cwd=tmp_path)
    report, strong = json.loads(result.stdout), ps.task("CartPole-v1", force=2)
    for label, name in (("before", "old"), ("after", "new")):
        assert report[label]["return"] == ps.evaluate(tmp_path / name, strong, 1).mean
    assert frames(tmp_path / "v.gif").shape[2] == 960
    assert "already exists" in python(*words, cwd=tmp_path).stderr
