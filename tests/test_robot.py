"""A user's own MuJoCo model: `ps.Robot`, and `model=` on a built-in task."""

import pickle

import numpy as np
import pytest
from PIL import Image
from test_mujoco import HOPPER, opened, run

import polyspan as ps
from polyspan.envs.mujoco.checks import own_robot

mujoco = pytest.importorskip("mujoco")

ARM = """
<mujoco>
  <option timestep="0.005"/>
  <worldbody>
    <geom type="plane" size="1 1 1" pos="0 0 -0.35"/>
    <body name="upper">
      <joint name="shoulder" axis="0 1 0" damping="0.1"/>
      <geom name="upper" type="capsule" fromto="0 0 0 0.3 0 0" size="0.02"/>
      <geom name="elbow_cap" type="sphere" pos="0.3 0 0.01" size="0.03" mass="0.2"/>
      <geom name="motor_can" type="cylinder" size="0.04 0.02" euler="70 0 20"/>
      <body name="lower" pos="0.3 0 0">
        <joint name="elbow" axis="0 1 0" damping="0.1"/>
        <geom name="lower" type="box" pos="0.1 0 0" size="0.1 0.02 0.02"/>
        <site name="tip" pos="0.2 0 0"/>
      </body>
    </body>
    <body name="goal" mocap="true" pos="0.2 0 0.2">
      <geom size="0.02" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
  <actuator>
    <general joint="shoulder" gear="3" ctrlrange="-1 1" dyntype="filter" dynprm="0.05"/>
    <position joint="elbow" kp="2" ctrlrange="-1 1"/>
  </actuator>
  <sensor><accelerometer name="shake" site="tip"/></sensor>
</mujoco>
"""


class Arm(ps.Robot):
    model = ARM
    substeps = 4
    limit = 50
    parts = {"castings": ("*_cap", "*_can"), "forearm": ("lower",)}
    weights = {"effort": 0.1}
    variants = {"heavy": ps.Variant({"mass.lower": 3})}

    def start(self, data, rng):
        super().start(data, rng)
        data.mocap_pos[0, 2] = rng.uniform(0, 0.3)

    def reward(self, data, action):
        miss = np.linalg.norm(data.site("tip").xpos - data.body("goal").xpos, axis=0)
        return -miss - data.weights["effort"] * np.square(action).sum(axis=0)


def arm(**changes):
    return own_robot(type("Arm", (Arm,), changes))


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_robot_sees_what_plain_mujoco_computes_after_each_step():
    def observe(self, data):
        moved = data.site("tip").xpos - data.previous.site("tip").xpos
        late = data.subtree_linvel[1] if data.time.max() > 0.1 else np.zeros_like(moved)
        return np.vstack([data.joint("elbow").qvel, data.sensor("shake").data, moved, late])

    envs, model = opened(arm(observe=observe), 2, effort=2), mujoco.MjModel.from_xml_string(ARM)
    envs.reset(np.arange(2), [0, 1])
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    mujoco.mj_setState(model, data, envs.physics.rows[1], mujoco.mjtState.mjSTATE_INTEGRATION)
    mujoco.mj_forward(model, data)
    for _ in range(40):
        before, actions = data.site("tip").xpos.copy(), rng.uniform(-1, 1, (2, 2))
        step, data.ctrl[:] = envs.step(actions, np.ones(2, bool)), actions[:, 1]
        mujoco.mj_step(model, data, 4)
        mujoco.mj_forward(model, data)
        mujoco.mj_subtreeVel(model, data)
        tip, late = data.site("tip").xpos, data.subtree_linvel[1] * (data.time > 0.1)
        expected = np.r_[data.qvel[1], data.sensordata, tip - before, late]
        np.testing.assert_allclose(step.observations[:, 1], expected, atol=1e-6)
        miss = np.linalg.norm(tip - data.mocap_pos[0])
        assert step.rewards[1] == pytest.approx(-miss - 0.2 * np.square(data.ctrl).sum())


def test_parts_and_a_servos_force_match_edited_xml():
    edited = (
        ARM.replace('size="0.03" mass="0.2"', 'size="0.045" mass="0.3"')
        .replace('size="0.04 0.02"', f'size="0.06 0.02" density="{1000 / 1.5}"')
        .replace('size="0.1 0.02 0.02"', 'size="0.1 0.02 0.02" density="2000"')
        .replace('kp="2"', 'kp="1"')
    )
    changed = opened(arm(), castings=1.5, forearm=2, **{"motor.elbow": 0.5})
    np.testing.assert_allclose(run(changed), run(opened(arm(model=edited))), atol=1e-6)


def test_replay_restores_activations_and_goals():
    robot, active = arm(), np.ones(1, bool)
    envs, actions = opened(robot), np.random.default_rng(0).uniform(-1, 1, (30, 2, 1))
    envs.reset(np.arange(1), [0])
    steps = [envs.step(action, active) for action in actions]
    result = robot.replay({}, robot.state_of(steps[9].observations), actions[10:])
    np.testing.assert_allclose(result.rewards[0], [s.rewards for s in steps[10:]], atol=1e-7)
    assert robot.state_size == 2 + 2 + 1 + 7


def test_the_state_is_read_from_an_observation_only_where_that_holds_it():
    shuffled = arm(observe=lambda self, data: np.vstack([np.sin(data.qpos), data.state[::-1]]))
    states = np.random.default_rng(0).normal(size=(12, 3))
    np.testing.assert_array_equal(shuffled.state_of(shuffled.observe_states(states)), states)
    assert arm(observe=lambda self, data: data.qpos).state_of(np.zeros((2, 1))) is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "nowhere.xml"}, r"cannot read the model .*nowhere\.xml: No such file"),
        ({"model": "<mujoco><worldbody></mujoco>"}, "not valid XML: mismatched tag: line 1"),
        ({"model": ARM.replace('joint="elbow"', 'joint="knee"')}, "MuJoCo cannot load.*knee"),
        ({"model": "<mujoco/>"}, "no actuator"),
        ({"model": None}, "needs the path of its MuJoCo model"),
        ({"substeps": 0}, "substeps must be at least 1"),
        ({"parts": {"hand": ("finger*",)}}, "no geom has a name that the part 'hand' matches"),
        ({"parts": {"hand": "lower"}}, "must be a list"),
        ({"weights": {"effort": 1, "mass": 1}}, "the weight 'mass' has the name of another"),
        ({"variants": {"odd": ps.Variant({"colour": 2})}}, "the variant 'odd' changes 'colour'"),
        ({"observe": lambda _, data: data.qpos.T}, r"observe .*\(numbers, 37\), not .*\(37, 2\)"),
        ({"observe": lambda _, data: [data.qpos]}, "not a list.*np.vstack"),
        ({"reward": lambda _, data, action: action.sum()}, r"reward .* \(37,\), not a float64"),
        ({"terminated": lambda _, data: data.qpos[0]}, "terminated must return booleans"),
        ({"observe": lambda _, data: data.site("top").xpos}, "no such site.*'top'.*'tip'"),
        ({"observe": lambda _, data: data.qpos_}, "unknown field of MjData 'qpos_'.*'qpos'"),
        ({"frame_skip": 7}, "frame_skip would be ignored; set substeps"),
        ({"start": lambda _, data, rng: data.qpos + 1}, "start must set data.qpos"),
        ({"start": lambda self, _, rng: setattr(self, "aim", rng.random())}, "change self.aim"),
        ({"start": lambda _, data, rng: data.model.site_pos.fill(1)}, "change the model.*mocap"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(ps.InputError, match=f"^Arm: .*{message}"):
        arm(**changes)


def test_code_for_one_environment_is_told_about_the_columns():
    with pytest.raises(ValueError, match=r"(?s)could not be broadcast.*one in each column"):
        arm(observe=lambda _, data: data.site("tip").xpos - np.zeros(3))


def test_a_robot_is_a_task_with_variants_and_ranges():
    heavy = ps.task(Arm, variant="heavy", **{"mass.lower": 0.5})
    np.testing.assert_array_equal(run(heavy.open(1)), run(opened(arm(), **{"mass.lower": 1.5})))
    envs = ps.task(Arm, castings=(0.5, 2), effort=(0.5, 2)).open(2, randomise=True)
    drawn = run(envs, [0, 1])
    for env, (castings, effort) in enumerate(envs.systems.T):
        alone = run(opened(arm(), castings=castings, effort=effort), [env])
        np.testing.assert_allclose(drawn[..., env], alone[..., 0], atol=1e-12)


def test_a_relative_model_is_found_beside_the_class(tmp_path, monkeypatch):
    (folder := tmp_path / "lab").mkdir()
    (folder / "own.xml").write_text(ARM)
    code = "from test_robot import Arm\nclass Own(Arm):\n    model = 'own.xml'\n"
    (folder / "own_robot.py").write_text(code)
    monkeypatch.syspath_prepend(folder)
    assert ps.task("own_robot:Own").family.model == folder / "own.xml"


def test_a_robot_survives_pickling():
    robot = own_robot(Arm)
    np.testing.assert_array_equal(
        run(opened(pickle.loads(pickle.dumps(robot)))), run(opened(robot))
    )


@pytest.fixture
def hopper_with_assets(tmp_path):
    """A Hopper with an included file, a mesh for a heel, a picture and a bumpy floor."""
    folder = tmp_path / "ü robot"
    (folder / "assets").mkdir(parents=True)
    corners = "v 0 0 0\nv 1 0 0\nv 0 2 0\nv 0.3 0 3\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    (folder / "assets/heel.obj").write_text(corners)
    pixels = np.random.default_rng(0).integers(256, size=(6, 8), dtype=np.uint8)
    Image.fromarray(pixels).save(folder / "assets/bumps.png")
    (folder / "more.xml").write_text(
        """<mujoco><compiler assetdir="assets"/><asset>
        <mesh file="heel.obj" scale="0.1 0.03 -0.04" refpos="0.1 0 0"/>
        <hfield name="bumps" file="bumps.png" size="1 1 0.03 0.1"/>
        <texture file="bumps.png" type="2d"/><material name="rough" texture="bumps"/>
        </asset><worldbody><geom type="hfield" hfield="bumps" material="rough"/></worldbody>
        </mujoco>"""
    )
    heel = '<geom name="heel" type="mesh" mesh="heel" pos="-0.2 0 0.1"/>'
    text = HOPPER.model.read_text().replace("<default>", '<include file="more.xml"/><default>')
    text = text.replace('<geom friction="2.0"', f'{heel}<geom friction="2.0"')
    (folder / "hopper.xml").write_text(text.replace("thigh_geom", "femur"))
    return folder / "hopper.xml"


def test_a_built_in_task_on_the_users_model_is_gymnasiums(hopper_with_assets):
    import gymnasium
    from test_mujoco import assert_follows

    robot = ps.task("Hopper-v5", model=hopper_with_assets).family
    env = gymnasium.make("Hopper-v5", xml_file=str(hopper_with_assets))
    assert assert_follows(opened(robot), env, 100)[0] > 0
    assert "foot" in robot.factors and "thigh" not in robot.factors  # no geom has its name
    assert robot.state_of(np.zeros((11, 1))) is None  # on bumps, the hidden x matters


def test_the_written_model_needs_no_other_file(hopper_with_assets, tmp_path):
    robot, values = HOPPER.with_model(hopper_with_assets), {"foot": 1.2, "centre.foot.x": 0.02}
    (tmp_path / "fitted.xml").write_text(text := robot.to_xml(values))
    assert "file=" not in text
    written = HOPPER.with_model("fitted.xml")
    expected = run(opened(robot, **values), steps=15)
    np.testing.assert_allclose(run(opened(written), steps=15), expected, atol=1e-4)
