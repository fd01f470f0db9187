"""What environments give besides flat numbers: action masks, the critic's extras and pictures."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from probes import SMALL

import polyspan as ps
from polyspan.envs.users import placement
from polyspan.envs.users.masks import Masks, allowed_actions
from polyspan.envs.users.serial import SerialVecEnv
from polyspan.envs.users.spaces import from_gymnasium
from polyspan.policy.masks import flat_masks

COUNT = 3
ALL, ON = np.arange(COUNT), np.ones(COUNT, bool)
SHARED = np.zeros(4, np.int8)  # one buffer for every instance's mask


class Turns(gym.Env):
    """Only the option that the observation names is allowed, and none at the end."""

    observation_space = action_space = spaces.Discrete(4, start=1)

    def __init__(self, in_info=True, size=1.0):
        self.in_info, self.size, self.resets = in_info, size, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.resets = self.np_random.integers(2, 5), self.resets + 1
        return self.look()

    def step(self, action):
        assert action == self.turn, "a masked action"
        self.left -= 1
        seen, info = self.look()
        return seen, self.size, self.left == 0, False, info | {"moved": 1}

    def look(self):
        self.turn = self.np_random.integers(1, 5)
        info = {"pair": np.array([self.turn, -self.turn])}
        return self.turn, info | ({"action_mask": self.allowed()} if self.in_info else {})

    def allowed(self):
        SHARED[:] = (np.arange(1, 5) == self.turn) & (self.left > 0)
        return SHARED


class Masker(gym.Wrapper):
    def action_masks(self):
        return self.env.allowed().astype(bool).tolist()


def with_method():
    return gym.wrappers.TimeLimit(Masker(Turns(in_info=False)), 3)


def follow_the_masks(envs):
    """Check masks and extras against the observations, while the last environment sits out."""
    assert envs.provide(("moved", "pair")) == 3
    seen, ends = envs.reset(ALL, [5, 6, 7]), 0
    assert envs.has_masks
    waiting, moved = np.zeros(COUNT, bool), np.zeros(COUNT)
    for clock in range(40):
        active = (ALL < COUNT - 1) | (clock < 20)
        sure = active & ~waiting  # in next-step mode, a start comes only with the next step
        masks = envs.masks()
        np.testing.assert_array_equal(masks[:, sure], (np.arange(1, 5)[:, None] == seen)[:, sure])
        np.testing.assert_array_equal(
            envs.extras()[:, sure], np.vstack([moved, seen, -seen])[:, sure]
        )
        step = envs.step(1.0 + masks.argmax(axis=0)[None], active)
        seen, moved = step.observations, step.valid * 1.0
        np.testing.assert_array_equal(envs.extras()[1, active], seen[0, active])
        ended = np.flatnonzero((step.terminated | step.truncated) & active)
        assert envs.masks()[:, ended].all()
        if ended.size:
            seen[:, ended], moved[ended], ends = envs.reset(ended), 0, ends + len(ended)
        waiting = np.isin(ALL, ended) & (getattr(envs, "mode", None) == AutoresetMode.NEXT_STEP)
    assert ends > 15


@pytest.mark.parametrize("make", [Turns, with_method])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_masks_and_extras_belong_to_the_current_observation(make, mode):
    source = SyncVectorEnv([make] * COUNT, autoreset_mode=mode) if mode else make
    with ps.task(source).open(COUNT, steps=100, workers=0) as envs:
        follow_the_masks(envs)


def test_masks_and_extras_come_from_workers():
    with ps.task(with_method).open(COUNT, steps=100, workers=1) as envs:
        follow_the_masks(envs)


@pytest.mark.slow
@pytest.mark.parametrize("make", [Turns, with_method])
def test_masks_and_extras_come_from_several_processes(make):
    with ps.task(make).open(COUNT, steps=100, workers=2) as envs:
        envs.reset(ALL[:1], [0])
        assert envs.masks().sum(axis=0).tolist() == [1, 4, 4]
        follow_the_masks(envs)
    vector = AsyncVectorEnv([make] * COUNT, context="spawn")
    with ps.task(vector).open(COUNT) as envs:
        follow_the_masks(envs)
    vector.close()


def test_finding_masks_costs_no_reset_and_others_have_none():
    machine = Turns()
    with ps.task(machine).open(1, steps=100) as envs:
        envs.reset(ALL[:1], [0])
        assert envs.has_masks and machine.resets == 1
    for source in ("CartPole-v1", partial(Turns, in_info=False)):
        with ps.task(source).open(1) as envs:
            envs.reset(ALL[:1], [0])
            assert envs.masks() is None and not envs.has_masks


def test_taxis_mask_passes_through_a_task():
    ours, theirs = ps.task("Taxi-v4", faults=[ps.DelayedActuators(0)]).make(), gym.make("Taxi-v4")
    for call in (lambda env: env.reset(seed=3), lambda env: env.step(1)):
        np.testing.assert_array_equal(*(call(env)[-1]["action_mask"] for env in (ours, theirs)))


def test_a_late_action_that_the_mask_forbids_gives_way_to_the_latest():
    with ps.task(Turns, faults=[ps.DelayedActuators(1)]).open(COUNT, workers=0) as envs:
        follow_the_masks(envs)


@pytest.mark.slow
def test_the_default_method_never_takes_a_masked_action():
    policy = ps.train(Turns, steps=2000, **SMALL)  # `Turns` raises on one
    assert "delayed" in policy.origin["anchors"][-1] and policy.masked


def test_a_late_action_that_the_mask_allows_still_arrives():
    late, prompt = ps.task("Taxi-v4", faults=[ps.DelayedActuators(1)]).make(), gym.make("Taxi-v4")
    south, north = 0, 1
    late.reset(seed=1)
    assert prompt.reset(seed=1)[1]["action_mask"][[south, north]].all()
    assert late.step(north)[0] == prompt.step(south)[0]  # the actuator starts at zero


GRID, SWITCHES = spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)
MIXED = spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1), c=spaces.Tuple([GRID, SWITCHES]))


def read(space, mask):
    masks = Masks(from_gymnasium(space, "action"), 1)
    masks.put(0, mask)
    return "".join(str(int(each)) for each in masks.checked()[:, 0])


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (spaces.Discrete(3), [True, False, True], "101"),
        (spaces.Discrete(3), np.float32([[0, 1, 1]]), "011"),
        (spaces.Discrete(3), None, "111"),
        (GRID, np.uint8([1, 0, 0, 1, 1]), "10011"),
        (GRID, (np.int8([1, 0]), [0, 1, 1]), "10011"),
        (spaces.MultiDiscrete([2, 2]), np.eye(2, dtype=bool), "1001"),
        (spaces.MultiDiscrete([[2], [1]]), (([0, 1],), ([1],)), "011"),
        (SWITCHES, [True, False, False, True, True, True], "100111"),
        (SWITCHES, np.int8([0, 1, 2]), "100111"),
        (MIXED, {"c": (None, np.int8([0, 1, 2])), "b": None, "a": [0, 1]}, "0111111100111"),
        (spaces.Dict(a=SWITCHES, b=SWITCHES), {"b": [0, 0, 0], "a": [1, 1, 1]}, "010101101010"),
        (MIXED, {"a": [1, 0]}, "1011111111111"),
        (MIXED, np.arange(13) != 3, "1110111111111"),
    ],
)
def test_the_forms_of_a_mask(space, mask, expected):
    assert read(space, mask) == expected
    for count in (1, 3):  # `act` reads it as training does
        for column in flat_masks(mask, from_gymnasium(space, "action"), count).T:
            assert "".join(map(str, column.astype(int))) == expected


def test_a_batch_of_masks_has_a_row_for_each_environment():
    space = from_gymnasium(spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(2)), "action")
    a, b = np.int8([[1, 0], [1, 1]]), np.int8([[0, 1], [1, 0]])
    flat = np.hstack([a, b])
    for mask in (flat, flat.astype(float), flat.tolist(), tuple(flat), [a, b], {"b": b, "a": a}):
        np.testing.assert_array_equal(flat_masks(mask, space, 2), flat.T)


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.Discrete(3), [1, 0], "makes 3, but it has 2"),
        (GRID, ([1, 1, 1], [1, 1]), r"makes 2 \+ 3, but it has 3 \+ 2"),
        (spaces.Discrete(3), [0, 0, 0], "allows no option, but the episode has not ended"),
        (GRID, [1, 1, 0, 0, 0], "no option of its discrete number 1"),
        (spaces.Discrete(2), [0, -np.inf], "it holds -inf"),
        (spaces.Discrete(2), ["a", "b"], "numbers or booleans"),
        (SWITCHES, [True, False, True], "two for each switch"),
        (MIXED, {"d": [1]}, "the key 'd'"),
    ],
)
def test_a_wrong_mask_is_refused(space, mask, message):
    with pytest.raises(ps.InputError, match=message):
        read(space, mask)


def test_a_mask_in_gymnasiums_form_passes_through_its_vector_environment():
    class Nested(gym.Env):
        observation_space, action_space = spaces.Discrete(1), MIXED

        def reset(self, *, seed=None, options=None):
            parts = (np.int8([1, 0]), np.int8([0, 1, 1])), np.int8([0, 1, 2])
            return 0, {"action_mask": {"a": np.int8([seed, 1]), "b": None, "c": parts}}

    with ps.task(SyncVectorEnv([Nested] * 2)).open(2) as envs:
        envs.reset(ALL[:2], [0, 1])
        found = ["".join(map(str, column)) for column in envs.masks().T.astype(int)]
    assert found == ["0110011100111", "1110011100111"]


@given(st.lists(st.booleans(), min_size=5, max_size=5), st.integers(-1, 0), st.integers(4, 6))
def test_a_masked_action_gives_way_to_an_allowed_one(flags, first, second):
    space = from_gymnasium(spaces.MultiDiscrete([2, 3], start=[-1, 4]), "action")
    mask = np.array(flags)
    mask[[0, 2]] |= ~np.array([mask[:2].any(), mask[2:].any()])
    before = np.array([[first], [second]], float)
    after = allowed_actions(space, before, mask[:, None])
    old, new = (mask[(each[:, 0] + (1, -2)).astype(int)] for each in (before, after))
    assert new.all() and (after == before)[old].all()


@pytest.mark.parametrize("at_reset", [True, False])
def test_a_mask_that_comes_only_at_times_is_reported(at_reset):
    env = Turns(in_info=at_reset)
    with ps.task(env).open(1) as envs:
        seen, env.in_info = envs.reset(ALL[:1], [0]), not at_reset
        refused = pytest.raises(ps.InputError, match="not at a later reset or step")
        with refused if at_reset else pytest.warns(match="step gives it but reset does not"):
            envs.step(seen, ON[:1])


class Gauge(gym.Env):
    """It shows the action times its `size`, which is also its reward."""

    observation_space = action_space = spaces.Box(-9, 9, (1,), np.float64)

    def __init__(self, size=1.0, info=None):
        self.size, self.info = size, info or {}

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        return action * self.size, self.size, False, False, self.info


def test_the_parameters_are_those_of_the_system_that_runs():
    faults = [ps.WeakActuators(ps.Range(0.2, 0.8))]
    task = ps.task(Gauge, kwargs={"size": ps.Range(2, 3), "info": {"k": 7}}, faults=faults)
    with task.open(COUNT, randomise=True) as envs:
        assert envs.provide(("parameters", "k")) == 3 and list(task.ranges) == ["size", "gain"]
        sizes = set()
        for seeds in ([1, 2, 3], None):
            envs.reset(ALL, seeds)
            step = envs.step(np.ones((1, COUNT)), ON)
            key, size, gain = envs.extras()
            np.testing.assert_allclose([size, size * gain], [step.rewards, step.observations[0]])
            sizes |= set(size)
    assert len(sizes) == 2 * COUNT and (key == 7).all()


@pytest.mark.parametrize("source", ["Hopper-v5", partial(gym.make, "Hopper-v5")])
def test_the_parameters_of_a_robot_are_its_factors(source):
    def after_a_step(task):
        with task.open(1, randomise=True) as envs:
            envs.provide(("parameters",) if task.ranges else ())
            envs.reset(ALL[:1], [4])
            return envs.step(np.zeros((3, 1)), ON[:1]).observations, envs.extras()

    seen, [[gravity]] = after_a_step(ps.task(source, gravity=(0.2, 0.6)))
    np.testing.assert_allclose(seen, after_a_step(ps.task(source, gravity=gravity))[0])


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("Pendulum-v1", "parameters", "needs a task with ranges"),
        (Gauge, "parameters", "needs a task with ranges"),
        (ps.task("Pendulum-v1", mass=(1, 2)), "wind", "this task has no info"),
        (partial(Gauge, info={"wind": 1}), "wnid", "not in the info of a step, which has 'wind'"),
        (partial(Gauge, info={"wind": "west"}), "wind", "not a str"),
        (partial(Gauge, info={"wind": [1, 2]}), "wind", "be in the info of reset too"),
        (partial(Gauge, info={"wind": np.nan}), "wind", r"an infinity in info\['wind'\]"),
    ],
)
def test_an_extra_that_cannot_be_had_is_refused(source, name, message):
    opened = ps.task(source).open(1, randomise=True)
    with opened as envs, pytest.raises((ps.InputError, ps.SimulationError), match=message):
        envs.provide((name,))
        envs.reset(ALL[:1], [0])
        envs.step(np.zeros((1, 1)), ON[:1])
        envs.extras()


class Screen(gym.Env):
    """Its pixels count up from the seed, and it ends after one step."""

    action_space = spaces.Discrete(2)

    def __init__(self, declared=np.uint8, given=np.uint8, rise=1):
        self.observation_space = spaces.Box(0, 1 if declared is bool else 255, (2, 2, 3), declared)
        self.given, self.rise = given, rise

    def reset(self, *, seed=None, options=None):
        self.picture = np.arange(12).reshape(2, 2, 3) + (seed or 0)
        return self.picture.astype(self.given), {}

    def step(self, action):
        return (self.picture + self.rise).astype(self.given), 0, True, False, {}


def two_pictures(source, **options):
    with ps.task(source).open(COUNT, **options) as envs:
        found = envs.reset(ALL, [0, 100, 200]), envs.step(np.zeros((1, COUNT)), ON).observations
    assert [each.dtype for each in found] == [np.uint8] * 2
    return np.array(found)


PICTURES = np.arange(2)[:, None, None] + np.arange(12)[:, None] + [0, 100, 200]


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_pictures_stay_bytes(mode):
    for kinds in ((np.uint8, np.uint8), (np.uint8, np.float32), (bool, bool)):
        make = partial(Screen, *kinds)
        if mode and kinds[1] is np.float32:  # Gymnasium refuses to stack those
            continue
        source = SyncVectorEnv([make] * COUNT, autoreset_mode=mode) if mode else make
        np.testing.assert_array_equal(two_pictures(source), PICTURES.astype(kinds[0]))


@pytest.mark.slow
def test_pictures_come_from_workers_as_bytes():
    np.testing.assert_array_equal(two_pictures(Screen, steps=10, workers=1), PICTURES)


def test_a_faulty_camera_saturates_and_does_not_wrap_around():
    faulty = ps.task(Screen, faults=[ps.BiasedSensors(50.2), ps.DeadSensors((0,))])
    expected = np.minimum(PICTURES + 50, 255) * (np.arange(12) > 0)[:, None]
    np.testing.assert_array_equal(two_pictures(faulty), expected)
    with pytest.raises(ps.InputError, match="distractors need a one-dimensional Box"):
        ps.task(Screen, faults=[ps.Distractors()]).open(1)


@pytest.mark.parametrize("rise", [0.5, 300, np.nan])
def test_a_picture_that_bytes_cannot_hold_is_refused(rise):
    with pytest.raises(ps.InputError, match="declares whole numbers from 0 to 255"):
        two_pictures(partial(Screen, given=float, rise=rise))


def test_a_picture_stays_here_if_sending_it_costs_what_a_worker_saves(monkeypatch):
    def camera():
        large = spaces.Box(0, 255, (200, 200, 3), np.uint8)
        return gym.wrappers.TransformObservation(Screen(), lambda _: large.low, large)

    monkeypatch.setattr(placement, "usable_cores", lambda: 2)
    monkeypatch.setattr(placement._Spares, "seconds", 5e-5)
    with ps.task(camera).open(16, steps=10**6) as envs:
        assert isinstance(envs, SerialVecEnv)
