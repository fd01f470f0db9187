"""The MuJoCo tasks against Gymnasium's own, at stock and at changed physics."""

import subprocess
import sys
from importlib.resources import files
from itertools import pairwise
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest

from polyspan.envs.mujoco import FAMILIES
from polyspan.errors import InputError
from polyspan.policy.spaces import Space

mujoco = pytest.importorskip("mujoco")

CHEETAH, ANT, HOPPER, WALKER = FAMILIES
each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.id)

UPRIGHT = {name: [f"{name}_geom"] for name in ("foot", "thigh", "torso")} | {"shin": ["leg_geom"]}
GEOMS = {
    CHEETAH: {name: [f"b{name}", f"f{name}"] for name in ("foot", "shin", "thigh")}
    | {"torso": ["torso", "head"]},
    ANT: {
        "shin": [f"{name}_ankle_geom" for name in ("left", "right", "third", "fourth")],
        "thigh": [f"{name}_leg_geom" for name in ("left", "right", "back", "rightback")],
        "hip": [f"aux_{number}_geom" for number in (1, 2, 3, 4)],
        "torso": ["torso_geom"],
    },
    HOPPER: UPRIGHT,
    WALKER: {
        part: [name] if part == "torso" else [name, name.replace("_", "_left_")]
        for part, (name,) in UPRIGHT.items()
    },
}
REWARD_ARGUMENTS = {
    "forward_reward": "forward_reward_weight",
    "control_cost": "ctrl_cost_weight",
    "healthy_reward": "healthy_reward",
    "contact_cost": "contact_cost_weight",
}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Gymnasium's HalfCheetah makes MuJoCo write a log file


def opened(family, num_envs=1, **factors):
    return family.open(factors, None, num_envs)


def run(envs, seeds=(0,), steps=30):
    """Observations with the reward as their last row: (steps, width + 1, num_envs)."""
    envs.reset(np.arange(envs.num_envs), seeds)
    shape = steps, envs.action_space.width
    actions = np.stack([np.random.default_rng(s).uniform(-1, 1, shape) for s in seeds], axis=-1)
    taken = [envs.step(action, np.ones(envs.num_envs, bool)) for action in actions]
    return np.stack([np.vstack([step.observations, step.rewards]) for step in taken])


def assert_follows(envs, env, steps, episode_steps=None, tolerance=1e-9):
    """Step both side by side, through resets. Returns how many episodes ended, by each flag."""
    first, rng, ends = np.array([0]), np.random.default_rng(1), np.zeros(2, int)
    np.testing.assert_array_equal(envs.reset(first, [7])[:, 0], env.reset(seed=7)[0])
    for count in range(1, steps + 1):
        action = rng.uniform(-1, 1, env.action_space.shape)
        step = envs.step(action[:, None], np.array([True]))
        observation, reward, *flags, _ = env.step(action)
        np.testing.assert_allclose(step.observations[:, 0], observation, rtol=0, atol=tolerance)
        assert step.rewards[0] == pytest.approx(reward, rel=0, abs=tolerance)
        assert [step.terminated[0], step.truncated[0]] == flags
        ends += flags
        if any(flags) or (episode_steps and count % episode_steps == 0):
            np.testing.assert_array_equal(envs.reset(first)[:, 0], env.reset()[0])
    return ends.tolist()


def edited_xml(family, stock, factors):
    """Gymnasium's file with the factors written into its text, and every mass spelled out."""
    root = ElementTree.parse(files("gymnasium") / "envs/mujoco/assets" / family.asset).getroot()

    def write(element, name, values):
        element.set(name, " ".join(map(repr, np.ravel(values).tolist())))

    root.find("compiler").attrib.pop("settotalmass", None)
    write(root.find("option"), "gravity", [0, 0, -9.81 * factors["gravity"]])
    for motor in root.find("actuator"):
        write(motor, "gear", float(motor.get("gear")) * factors["motor"])
    world = root.find("worldbody")
    for joint in world.iter("joint"):
        write(joint, "damping", stock.joint(joint.get("name")).damping[0] * factors["damping"])
    for geom in world.iter("geom"):
        write(geom, "friction", stock.geom(geom.get("name")).friction * factors["friction"])

    scales = {name: factors[part] for part, names in GEOMS[family].items() for name in names}
    radii, halves = stock.geom_size[:, :2].T
    volumes = 2 * np.pi * radii**2 * halves + 4 / 3 * np.pi * radii**3
    for geom in world.findall(".//body/geom"):
        index, scale = stock.geom(geom.get("name")).id, scales[geom.get("name")]
        body = stock.geom_bodyid[index]
        share = volumes[index] / volumes[stock.geom_bodyid == body].sum()
        write(geom, "mass", stock.body_mass[body] * share * scale)
        radius, *length = map(float, geom.get("size").split())
        write(geom, "size", [radius * scale, *length])
    return ElementTree.tostring(root)


def test_defining_the_tasks_imports_no_simulator():
    heavy = {"mujoco", "gymnasium", "jax"}
    code = f"import sys, polyspan.envs.mujoco; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@each_family
def test_spaces_and_limit_are_gymnasiums(family):
    envs, env = opened(family), gymnasium.make(family.id)
    for ours, theirs in [
        (envs.observation_space, env.observation_space),
        (envs.action_space, env.action_space),
    ]:
        assert ours == Space.box(theirs.low, theirs.high, theirs.dtype)
    assert envs.limit == env.spec.max_episode_steps


@each_family
def test_stock_episodes_are_gymnasiums(family):
    # The motion is chaotic: over this many steps, any difference in rounding would show.
    terminated, truncated = assert_follows(opened(family), gymnasium.make(family.id), 1500)
    assert (terminated > 0) == (family is not CHEETAH)
    assert truncated > 0 or family is not CHEETAH


@each_family
def test_changed_physics_is_gymnasiums_on_edited_xml(family, tmp_path):
    values = [0.8, 0.6, 1.25, 0.75, 1.1, 0.9, 1.7, 0.7, 2.0, 3.0, 0.5, 4.0]
    names = ["gravity", "friction", *family.parts, "damping", "motor", *family.weights]
    factors = dict(zip(names, values, strict=False))
    stock = gymnasium.make(family.id).unwrapped
    (tmp_path / "edited.xml").write_bytes(edited_xml(family, stock.model, factors))
    arguments = {
        argument: getattr(stock, f"_{argument}") * factors[term]
        for term, argument in REWARD_ARGUMENTS.items()
        if term in factors
    }
    env = gymnasium.make(family.id, xml_file=str(tmp_path / "edited.xml"), **arguments)
    envs = opened(family, **factors)

    for field in ("body_mass", "body_inertia", "geom_rbound", "dof_invweight0", "actuator_acc0"):
        ours, theirs = (getattr(m, field) for m in (envs.physics.model, env.unwrapped.model))
        if field == "body_inertia":  # the principal axes may come in any order
            ours, theirs = np.sort(ours), np.sort(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, err_msg=field)
    # The two models differ in rounding, so episodes are cut before chaos can magnify that.
    assert_follows(envs, env, 200, episode_steps=25, tolerance=1e-6)


def test_a_heavier_foot_leaves_the_other_masses_alone():
    stock, changed = (opened(CHEETAH, foot=factor).physics.model for factor in (1.0, 1.25))
    assert stock.body_mass.sum() == pytest.approx(14)
    assert changed.body_mass[1:] / stock.body_mass[1:] == pytest.approx([1, 1, 1, 1.25, 1, 1, 1.25])


@each_family
def test_every_factor_has_an_effect_that_neither_compounds_nor_leaks(family):
    stock = opened(family)
    before = run(stock)
    for name in family.factors:
        envs = opened(family, **{name: 0.5})
        first = run(envs)
        assert np.abs(first - before).max() > 1e-4, name
        np.testing.assert_array_equal(run(envs), first, err_msg=name)
    np.testing.assert_array_equal(run(stock), before)
    np.testing.assert_array_equal(run(opened(family)), before)


@each_family
def test_factors_that_may_be_zero_give_a_sound_simulation(family):
    for name in set(family.may_be_zero) - {"armature"}:  # the Ant is unstable with none
        assert np.isfinite(run(opened(family, **{name: 0.0}))).all(), name


@each_family
def test_half_friction_is_halved_in_the_live_contacts(family):
    frictions = []
    for factor in (1.0, 0.5):
        model = opened(family, friction=factor).physics.model
        data = mujoco.MjData(model)
        while not data.ncon:
            mujoco.mj_step(model, data)
        frictions.append(data.contact.friction.copy())
    np.testing.assert_allclose(frictions[1], frictions[0] / 2)


def test_the_ant_feels_its_contacts_but_not_those_of_the_last_episode():
    envs = opened(ANT)
    assert np.abs(run(envs)[:, 27:-1]).max() == 1
    assert not envs.reset(np.array([0]))[27:].any()


@each_family
def test_results_depend_on_neither_the_number_of_envs_nor_threads(family, monkeypatch):
    seeds = [3, 4, 5, 6, 7]
    together = run(opened(family, 5), seeds)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    serial = opened(family, 5)
    assert serial.physics.batch.nthread == 1
    np.testing.assert_array_equal(run(serial, seeds), together)
    np.testing.assert_array_equal(run(opened(family), [6]), together[..., 3:4])


@each_family
def test_an_env_is_untouched_by_waiting_and_by_its_neighbours(family):
    expected, envs = run(opened(family))[..., 0], opened(family, 3)
    envs.reset(np.array([2, 1, 0]), [1, 0, 2])
    actions = np.random.default_rng(0).uniform(-1, 1, (len(expected), envs.action_space.width, 1))
    steps = []
    for action in actions.repeat(3, axis=2):
        envs.step(-action, np.array([True, False, True]))
        envs.step(-action, np.zeros(3, bool))
        envs.reset(np.array([2]))
        steps.append(envs.step(action, np.array([False, True, True])))
    found = [np.append(step.observations[:, 1], step.rewards[1]) for step in steps]
    np.testing.assert_array_equal(found, expected)


@each_family
@pytest.mark.parametrize("velocity", [1e9, 1e11, np.inf, np.nan])
def test_instability_is_a_nan_reward_in_its_own_env(family, velocity):
    seeds, envs = [0, 1, 2], opened(family, 3)
    expected = run(envs, seeds, steps=5)
    envs.physics.states[1, -1] = velocity
    step = envs.step(np.zeros((envs.action_space.width, 3)), np.ones(3, bool))
    assert np.isnan(step.rewards).tolist() == step.broken().tolist() == [False, True, False]
    np.testing.assert_array_equal(run(envs, seeds, steps=5), expected)


def test_instability_leaves_no_log(tmp_path, capfd):
    assert np.isnan(run(opened(CHEETAH, motor=1e12), steps=3)[:, -1]).all()
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_an_engine_error_is_a_nan_reward(monkeypatch):
    envs = opened(HOPPER, 2)
    envs.reset(np.arange(2), [0, 1])

    def fail(*arguments):
        raise mujoco.batch.SimulationError(np.array([1]), "out of memory")

    monkeypatch.setattr(envs.physics.batch, "step", fail)
    assert envs.step(np.zeros((3, 2)), np.ones(2, bool)).broken().tolist() == [False, True]


@each_family
def test_absurd_factors_are_refused_or_reported(family):
    with pytest.raises(InputError, match=f"cannot build {family.id} with shin ×1e-30"):
        opened(family, shin=1e-30)
    assert np.isnan(run(opened(family, motor=1e12), steps=1)[0, -1, 0])


def test_a_model_with_a_singular_inertia_is_refused():
    twin = '<joint name="twin" axis="0 -1 0" pos="-0.13 0 0.1" range="-45 45"/>'
    text = HOPPER.model.read_text().replace('<geom friction="2.0"', f'{twin}<geom friction="2.0"')
    with pytest.raises(InputError, match="armature ×0: its inertia matrix would be singular"):
        opened(HOPPER.with_model(text), armature=0)  # only the armature tells the twins apart


def test_the_named_variants():
    assert [len(family.variants) for family in FAMILIES] == [16, 15, 0, 0]
    assert CHEETAH.variants["foot-x0.75"].factors == {"foot": 0.75}
    for family in FAMILIES:
        assert all(set(v.factors) <= set(family.factors) for v in family.variants.values())

    masks = [set(ANT.variants[f"dead-sensors-{p}"].faults[0].sensors) for p in range(5, 40, 5)]
    assert [len(mask) for mask in masks] == [1, 3, 4, 5, 7, 8, 9]
    assert all(smaller < larger for smaller, larger in pairwise([*masks, set(range(27))]))
