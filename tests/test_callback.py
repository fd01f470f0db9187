"""The callback, and numbers from an environment's `info`."""

import csv
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from probes import SMALL, Steady, weights

import polyspan as ps

SINGLE = SMALL | {"method": "single"}


def test_a_callback_sees_every_iteration_and_changes_nothing():
    seen = []

    def careless(metrics):
        seen.append(dict(metrics))
        metrics.clear()
        return 7  # as `file.write` would

    plain, called = (
        ps.train("CartPole-v1", steps=128 * 120, callback=callback, **SINGLE)
        for callback in (None, careless)
    )
    assert [row["steps"] for row in seen] == list(range(128, 128 * 120 + 1, 128))
    assert list(seen[0]) == list(plain.history.metrics)
    np.testing.assert_array_equal(weights(called), weights(plain))
    for name in ("steps", "return", "value_loss"):
        np.testing.assert_array_equal(called.history.metrics[name], plain.history.metrics[name])


@pytest.mark.parametrize("truth", [bool, np.bool_])
def test_a_stopped_run_is_a_finished_one(tmp_path, truth):
    def enough(metrics):
        return truth(metrics["steps"] >= 384)

    policy = ps.train("CartPole-v1", steps=10**6, out=tmp_path, callback=enough, **SINGLE)
    assert policy.history.steps == policy.history.metrics["steps"][-1] == 384
    again = ps.train("CartPole-v1", out=tmp_path, resume=True)
    np.testing.assert_array_equal(weights(again), weights(policy))


def test_a_callback_that_is_no_function_is_refused():
    with pytest.raises(ps.InputError, match="callback must be a function"):
        ps.train("CartPole-v1", callback=[print])


def telling():
    class Telling(gym.Env):  # local, so that a worker needs no import of the tests
        observation_space, action_space = gym.spaces.Box(-2, 2, (2,)), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.age = 0
            return np.zeros(2, np.float32), {"age": -100}

        def step(self, action):
            self.age += 1
            info = {"age": self.age, "text": "ignored"} | ({"won": True} if self.age == 3 else {})
            return np.zeros(2, np.float32), 1.0, self.age == 3, False, info

    return Telling


def vector(mode):
    return SyncVectorEnv([telling()] * 4, autoreset_mode=mode)


FORMS = {
    "in process": (telling, 0),
    "workers": (telling, 2),
    "faulty": (lambda: ps.task(telling(), faults=[ps.NoisySensors(0.1)]), 0),
    "listed": (lambda: gym.wrappers.vector.DictInfoToList(vector(AutoresetMode.NEXT_STEP)), 0),
    **{mode.value: (partial(vector, mode), 0) for mode in AutoresetMode},
}


@pytest.mark.parametrize("form", FORMS)
def test_info_is_averaged_over_the_steps_that_gave_it(form, updates):
    make, workers = FORMS[form]
    policy = ps.train(make(), steps=300, log_info=["age", "won"], workers=workers, **SINGLE)
    metrics, first = policy.history.metrics, updates[0][1]
    ages = np.arange(first.valid[:, 0].sum()) % 3 + 1
    assert metrics["info/age"][0] == pytest.approx(ages.mean())
    assert set(metrics["final_info/age"]) == {3} and set(metrics["info/won"]) == {1}


def test_info_reaches_the_files_and_changes_nothing_else(tmp_path):
    logged = ps.train(telling(), steps=300, log_info=["age"], out=tmp_path, **SINGLE)
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert rows[0]["final_info/age"] == "3"
    assert b"final_info/age" in next(tmp_path.glob("events.out.tfevents.*")).read_bytes()
    plain = ps.train(telling(), steps=300, **SINGLE)
    np.testing.assert_array_equal(weights(logged), weights(plain))
    assert not any("info" in name for name in plain.history.metrics)


def test_info_that_cannot_be_logged_is_named():
    with pytest.warns(UserWarning, match=r"info\['cost'\]"):
        ps.train(Steady, steps=128, log_info=["cost"], **SINGLE)
    with pytest.raises(ps.InputError, match=r"info\['text'\] must be one number"):
        ps.train(telling(), steps=128, log_info=["text"], **SINGLE)
    with pytest.raises(ps.InputError, match="log_info must be a list"):
        ps.train(Steady, log_info="cost")
    with pytest.raises(ps.InputError, match="this task has no info"):
        ps.train("CartPole-v1", log_info=["cost"])
