"""Copying a user's controller, and training from the copy."""

import json
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from loops import PI, Model, Plant, Sorter, biased, proportional, sorting
from probes import SMALL

import polyspan as ps
from polyspan.policy.attaching import as_controller
from polyspan.training.imitation import start as starting
from polyspan.training.imitation.teacher import Teacher, action_error

QUICK = dict(steps=4000, network={"actor": (16,), "critic": (16,)}, progress=False)


@cache
def copy_of_pi(seed=0):
    return ps.imitate(PI(), Plant, seed=seed, steps=8000, progress=False)


def score(controller, episodes=30):
    return ps.evaluate(controller, Plant, episodes).mean


def teacher_of(controller):
    with ps.task(Plant).open(4) as envs:
        return Teacher(as_controller(controller), ps.task(Plant), envs, 0)


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(starting, "STEPS", QUICK["steps"])


def test_the_copy_of_an_integrator_removes_the_offset(seed):
    copy = copy_of_pi(seed)
    assert copy.history_length and copy.fidelity.stateful and copy.fidelity.faithful
    assert score(copy) == pytest.approx(score(PI()), rel=0.05)
    assert score(proportional) < 3 * score(PI())  # so the integrator matters
    levels = [log.observations[-1, 0] for log in ps.record(copy, Plant, episodes=8)]
    assert np.abs(levels).max() < 0.05


def test_a_copy_is_an_ordinary_policy_that_keeps_its_fidelity(tmp_path):
    copy_of_pi().save(tmp_path / "copy.safetensors")
    loaded = ps.load(tmp_path / "copy.safetensors")
    assert loaded.fidelity == copy_of_pi().fidelity
    assert score(loaded, 3) == score(copy_of_pi(), 3)
    assert "steps" not in loaded.origin["settings"]
    assert 0.02 < np.exp(loaded.actor.log_std).item() < 0.31


def test_a_copy_that_falls_short_says_so():
    with pytest.warns(ps.ImitationWarning, match="not faithful.*longer history than 0"):
        copy = ps.imitate(PI(), Plant, **QUICK | {"network": SMALL["network"]})
    assert copy.fidelity.copy_return < 1.2 * copy.fidelity.controller_return


class NeedlessReset:
    def reset(self):
        self.calls = 0

    def __call__(self, observation):
        self.calls += 1
        return proportional(observation)


def noisy(observation, rng=np.random.default_rng(0)):  # noqa: B008
    return proportional(observation) + rng.normal()


@pytest.mark.parametrize(
    ("controller", "stateful", "repeatable"),
    [
        (PI(), True, True),
        (PI(ki=0), False, True),
        (NeedlessReset(), False, True),
        (noisy, False, False),
    ],
)
def test_state_is_found_from_behaviour(controller, stateful, repeatable):
    teacher = teacher_of(controller)
    assert (teacher.stateful, teacher.repeatable) == (stateful, repeatable)


def test_state_is_found_when_the_bounds_are_far_wider_than_the_actions():
    assert teacher_of(PI(kp=1e-3, ki=4e-4)).stateful


def test_an_integrator_with_no_reset_is_refused_before_it_winds_up():
    loop = PI()

    def wrapper(observation):
        return loop(observation)

    with pytest.warns(UserWarning), pytest.raises(ps.InputError, match=r"loop\.integral.*`reset`"):
        ps.imitate(wrapper, Plant, **QUICK)
    wrapper.reset = loop.reset  # as the message advises
    assert teacher_of(wrapper).repeatable


def test_the_excitation_is_no_larger_than_the_controllers_own_moves():
    def gentle(observation):
        return 20 - 0.01 * observation

    with ps.task(Plant).open(4) as envs:
        episodes = Teacher(as_controller(gentle), ps.task(Plant), envs, 0).collect(None, 200)
    added = np.vstack([each.actions - gentle(each.observations[:-1]) for each in episodes])
    assert 0.001 < np.abs(added).max() < 0.05


def test_predict_gets_batches_only_if_it_answers_them_rightly():
    class ForOne:
        def predict(self, observation, deterministic=True):
            return np.full(np.shape(observation), 20 - 2 * np.ravel(observation)[0]), None

    model = Model()
    assert teacher_of(model).batched and model.largest > 1
    assert teacher_of(ForOne()).batched is None


def test_the_action_error_is_a_share_of_the_range_or_of_the_steps():
    parts = {"a": ps.Space.box([0], [50]), "b": ps.Space.discrete(3)}
    space = ps.Space.container("Dict", parts | {"c": ps.Space.box([-np.inf], [np.inf])})
    wanted, given = np.array([[0, 0, 0], [50, 1, 8.0]]), np.array([[5, 0, 2], [45, 2, 6.0]])
    assert action_error(space, wanted, given) == pytest.approx((0.1 + 0.5 + 0.25) / 3)


@pytest.mark.slow
def test_mixed_spaces_with_odd_ranges_are_copied():
    copy = ps.imitate(sorting, Sorter, **QUICK | {"steps": 1600})
    assert not copy.history_length and copy.fidelity.action_error < 0.01
    for kind, size in (5, 1000.2), (6, 1001), (7, 1001.9):
        observation = {"kind": kind, "size": np.float32([size])}
        action, wanted = copy.act(observation), sorting(observation)
        assert action["bin"] == wanted["bin"]
        assert action["force"] == pytest.approx(wanted["force"], abs=15)


def test_a_controller_that_gives_a_nan_is_named():
    with pytest.raises(ps.SimulationError, match="controller lambda"):
        ps.imitate(lambda observation: [np.nan], Plant, **QUICK)


@pytest.mark.parametrize(
    "wrong", [{"steps": 0}, {"seed": -1}, {"network": {"histroy": 1}}, {"algo": "none"}]
)
def test_bad_settings_are_refused_before_the_controller_runs(wrong):
    with pytest.raises(ps.InputError):
        ps.imitate(lambda observation: 1 / 0, Plant, **wrong)


@pytest.mark.slow
def test_training_from_a_controller_improves_on_it(brief, seed):
    options = SMALL | {"algo": {**vars(SMALL["algo"]), "gamma": 0.8}}
    policy = ps.train(Plant, start=biased, steps=12_000, seed=seed, **options)
    assert policy.fidelity.faithful
    assert score(policy) > 0.7 * score(biased)


@pytest.mark.slow
def test_a_run_from_a_controller_resumes_without_imitating_again(brief, tmp_path, monkeypatch):
    def interrupt(row):
        if row["steps"] > 1000:
            raise KeyboardInterrupt

    options = SMALL | dict(network=QUICK["network"], steps=4000, out=tmp_path / "run", resume=True)
    whole = ps.train(Plant, start=PI(), **options | {"out": tmp_path / "whole"})
    with pytest.raises(KeyboardInterrupt):
        ps.train(Plant, start=PI(), callback=interrupt, **options)
    monkeypatch.delattr(starting, "trained_copy")
    with pytest.raises(ps.InputError, match="the controller or the environment has changed"):
        ps.train(Plant, start=PI(kp=1), **options)
    with pytest.raises(ps.InputError, match="residual was not set"):
        ps.train(Plant, start=PI(), residual=1, **options)
    assert score(ps.train(Plant, start=PI(), **options), 3) == score(whole, 3)


@pytest.mark.slow
def test_a_discrete_controller_is_copied_and_can_still_explore():
    def balance(observation):
        return int(observation @ [0.1, 0.3, 3.0, 1.0] > 0)

    copy = ps.imitate(balance, "CartPole-v1", steps=24_000, progress=False)
    assert copy.fidelity.copy_return == copy.fidelity.controller_return == 500
    pushes = copy.act(np.tile([0, 0, 0.1, 0.5], (2000, 1)), sample=True, rng=0)
    assert 0.9 < pushes.mean() < 0.998


@pytest.mark.slow
def test_a_gru_can_take_the_place_of_the_history():
    network = {"actor": (32,), "memory": "gru", "memory_size": 16, "history": 0}
    copy = ps.imitate(PI(), Plant, steps=24_000, network=network, progress=False)
    assert copy.actor.gru and not copy.history_length
    assert score(copy) == pytest.approx(score(PI()), rel=0.05)


class Spot(gym.Env):
    """A picture with a spot on its left or its right, and a mask that bars one of three actions."""

    observation_space = gym.spaces.Box(0, 255, (6, 6, 1), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._next()

    def step(self, action):
        assert self.mask[action]
        picture, info = self._next()
        return picture, 1.0, self.np_random.random() < 0.1, False, info

    def _next(self):
        picture, self.mask = np.zeros((6, 6, 1), np.uint8), self.np_random.permutation(3) > 0
        picture[tuple(self.np_random.integers(6, size=2))] = 255
        return picture, {"action_mask": self.mask}


@pytest.mark.slow
def test_pictures_and_masks_are_copied():
    def follow(picture, mask):
        return next(a for a in ((0, 1) if picture[:, :3].any() else (2, 1)) if mask[a])

    network = {"convolutions": [[8, 3, 1]]}
    copy = ps.imitate(follow, Spot, steps=4000, network=network, progress=False)
    assert copy.masked and copy.convolutions and copy.fidelity.action_error == 0


@pytest.mark.slow
def test_the_command_writes_a_copy_and_its_fidelity(python, tmp_path, request):
    arguments = "-m", "polyspan", "imitate", "loops:PI", "loops:Plant", "--steps", 8000, "--json"
    result = python(*arguments, cwd=tmp_path, PYTHONPATH=str(request.path.parent))
    report = json.loads(result.stdout)
    assert report["faithful"] and report["history"], result.stderr
    assert ps.load(tmp_path / report["out"]).fidelity.copy_return == report["copy_return"]
