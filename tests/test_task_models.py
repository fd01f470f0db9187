"""A user's MuJoCo model as a task: `model=`, a `Robot`, and factors on a Gymnasium `MujocoEnv`."""

import json
import pickle
from importlib.resources import files

import gymnasium as gym
import numpy as np
import pytest
from probes import random_policy

import polyspan as ps
from polyspan.cli.options import Changes

SLIDER = """<mujoco><option timestep="0.01"/><worldbody><body name="cart">
<joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="2"/></body></worldbody>
<actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>"""


class Slider(ps.Robot):
    model, start_spread = SLIDER, 0

    def reward(self, data, action):
        return data.qvel[0]


def edited(asset, old, new, path):
    text = files("gymnasium").joinpath("envs", "mujoco", "assets", asset).read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    return path


def observations(env):
    env.reset(seed=0)
    return np.array([env.step(np.full(env.action_space.shape, 0.5))[0] for _ in range(5)])


def test_a_built_in_task_runs_an_own_model_whose_path_stays_private(tmp_path):
    path = edited("hopper.xml", 'gear="200.0"', 'gear="100.0"', tmp_path / "private.xml")
    task = ps.task("Hopper-v5", model=path, gravity=0.5)
    expected = observations(ps.task("Hopper-v5", motor=0.5, gravity=0.5).make())
    np.testing.assert_allclose(observations(pickle.loads(pickle.dumps(task)).make()), expected)
    assert "private" not in f"{task!r} {json.dumps(task.to_json())}"

    policy = random_policy("Pendulum-v1")
    policy.origin.update(env=task.to_json())
    assert Changes(model=path).for_testing(policy, None) == task
    with pytest.raises(ps.InputError, match="give them again: --model FILE"):
        Changes().for_testing(policy, None)


@pytest.mark.parametrize("source", [Slider, Slider(), "test_task_models:Slider"])
def test_a_robot_is_a_source_with_factors(source):
    task = ps.task(source, motor=3).scaled({"mass": {"cart": 2}})  # as TOML reads mass.cart
    assert observations(task.make())[0, 1] == pytest.approx(0.01 * 0.5 * 3 / 4)
    assert task.to_json() == {"name": "Slider (motor ×3, mass.cart ×2)"}


def test_a_mujoco_env_has_the_factors_of_an_edited_model(tmp_path):
    path = edited("reacher.xml", 'gear="200.0"', 'gear="50.0"', tmp_path / "weak.xml")
    expected = observations(gym.make("Reacher-v5", xml_file=str(path), frame_skip=3))
    task = ps.task(ps.task("Reacher-v5", motor=0.25), kwargs={"frame_skip": 3})
    np.testing.assert_allclose(observations(task.make()), expected, atol=1e-9)
    assert ps.Task.from_json(task.to_json()) == task and task.family is None
    assert "armature" in ps.task("Reacher-v5").physics_family.parameters


def test_a_mujoco_env_draws_its_factors_in_place_at_each_reset():
    with ps.task("Reacher-v5", motor=(0.1, 1), damping=2).open(1, randomise=True) as envs:
        core, gears = envs.envs[0].unwrapped, set()
        for episode in range(40):
            envs.reset(np.arange(1), None if episode else [0])
            gears.add(core.model.actuator_gear[0, 0])
        assert len(gears) == 40 and 20 <= min(gears) < 40 < 100 < max(gears) <= 200
        assert core.model.dof_damping[0] == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ps.task("Pendulum-v1", model="arm.xml"), "takes no model"),
        (lambda: ps.task(Slider, kwargs={"mass": 2}), "takes no kwargs"),
        (lambda: ps.task(gym.make("Reacher-v5"), mass=2), "only if polyspan makes it"),
        (lambda: ps.task("MountainCar-v0", mass=2), "constructor.s arguments: --kwargs"),
        (lambda: ps.task("Reacher-v5", moter=2), "did you mean 'motor'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ps.InputError, match=message):
        call()
