"""The detailed parameters of MuJoCo models, and replaying recorded steps."""

from xml.etree import ElementTree

import numpy as np
import pytest
from test_mujoco import ANT, CHEETAH, HOPPER, each_family, opened, run

from polyspan.errors import InputError

mujoco = pytest.importorskip("mujoco")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def random_system(family, seed):
    """Every fitted parameter, changed a little."""
    rng, values = np.random.default_rng(seed), {}
    for name, each in family.parameters.items():
        if each.fitted and each.stock:
            values[name] = rng.uniform(0.9, 1.1)
        elif each.fitted:
            values[name] = 0.05 * rng.uniform(each.fitted.low, each.fitted.high)
    return values


def recorded(envs, steps, seed=0):
    """One episode: observations (width, steps + 1), actions (width, steps) and rewards."""
    actions = np.random.default_rng(seed).uniform(-1, 1, (steps, envs.action_space.width, 1))
    first = envs.reset(np.arange(1), [seed])
    taken = [envs.step(action, np.ones(1, bool)) for action in actions]
    observations = np.hstack([first, *(step.observations for step in taken)])
    return observations, actions[..., 0].T, np.hstack([step.rewards for step in taken])


def test_parameters_match_a_model_whose_xml_was_edited_by_hand(tmp_path):
    values = {
        "gravity": 0.5,
        "gravity.x": -1.5,
        "mass.leg": 3,
        "centre.leg.x": 0.04,
        "damping": 2,
        "damping.leg_joint": 4,
        "armature.foot_joint": 0.25,
        "added_spring.thigh_joint": 30,
        "dry_friction.foot_joint": 5,
        "limit.foot_joint.high": np.radians(-40),
        "motor.thigh_joint": -0.5,
    }
    root, leg = ElementTree.parse(HOPPER.model).getroot(), opened(HOPPER).physics.model.body("leg")
    root.find("compiler").set("inertiafromgeom", "auto")
    root.find("option").set("gravity", "-1.5 0 -4.905")
    root.find("default/joint").set("damping", "2")
    inertial = {"mass": 3 * leg.mass, "diaginertia": 3 * leg.inertia, "pos": [0.04, 0, 0]}
    written = {key: " ".join(map(str, value)) for key, value in inertial.items()}
    ElementTree.SubElement(root.find(".//body[@name='leg']"), "inertial", written)
    root.find(".//joint[@name='leg_joint']").set("damping", "8")
    root.find(".//joint[@name='thigh_joint']").set("stiffness", "30")
    foot = {"armature": "0.25", "frictionloss": "5", "range": "-45 5"}
    root.find(".//joint[@name='foot_joint']").attrib.update(foot)
    root.find("actuator/motor").set("gear", "-100")
    ElementTree.ElementTree(root).write(tmp_path / "edited.xml")

    expected = run(opened(HOPPER.with_model("edited.xml")), steps=60)
    np.testing.assert_allclose(run(opened(HOPPER, **values), steps=60), expected, atol=1e-7)


def test_every_fitted_parameter_changes_the_motion():
    fitted = {name: each for name, each in CHEETAH.parameters.items() if each.fitted}
    systems = {name: np.full(len(fitted) + 1, each.stock) for name, each in fitted.items()}
    for index, (name, each) in enumerate(fitted.items()):
        systems[name][index] = 0.5 if each.stock else each.fitted.high / 2
    rng = np.random.default_rng(0)
    states = rng.uniform(-1.6, 1.6, (18, 24))
    states[1] = -0.3  # on the floor
    result = CHEETAH.replay(systems, states, rng.uniform(-1, 1, (1, 6, 24))).observations
    changes = np.abs(result[:-1] - result[-1]).max(axis=(1, 2, 3))
    assert [name for name, change in zip(fitted, changes, strict=True) if not change > 1e-3] == []


def test_the_default_set_leaves_out_what_cannot_matter():
    fitted = {name for name, each in CHEETAH.parameters.items() if each.fitted}
    assert {"gravity.x", "centre.torso.z", "spring.ffoot", "limit.bshin.low"} <= fitted
    assert all(variant.factors.keys() <= fitted for variant in CHEETAH.variants.values())
    left_out = CHEETAH.parameters.keys() - fitted
    assert {"gravity.y", "centre.torso.y", "added_damping.rootx", "control_cost"} <= left_out
    assert ANT.parameters["gravity.y"].fitted and ANT.parameters["centre.torso.y"].fitted


@each_family
def test_the_factors_that_are_listed_without_mujoco_are_the_models(family):
    assert family.factors == family.with_model(family.model).factors


@each_family
def test_a_new_system_is_as_if_opened_with_it_and_touches_no_other_env(family):
    first, second = (random_system(family, seed) | {"control_cost": 2} for seed in (0, 1))
    del second["mass"], second["torso"]
    envs = opened(family, 3, gravity=0.5)
    envs.set_system(1, first)
    envs.set_system(1, second)
    envs.set_system(2, {})
    systems = [{"gravity": 0.5}, second, {}]
    expected = np.concatenate([run(opened(family, **each)) for each in systems], axis=2)
    np.testing.assert_array_equal(run(envs, [0, 0, 0]), expected)


@each_family
def test_a_snapshot_resumes_bit_for_bit(family):
    envs, other, active = opened(family, 2), opened(family, 2), np.ones(2, bool)
    run(envs, [0, 1], steps=20)
    snapshot = envs.snapshot()
    assert snapshot.keys() == {"ages", "rngs", "physics.integration", "x"}
    other.restore(snapshot)
    for each in (envs, other):
        each.reset(np.array([1]))
    actions = np.ones((envs.action_space.width, 2))
    np.testing.assert_equal(other.step(actions, active), envs.step(actions, active))


@each_family
def test_replaying_a_recording_at_its_true_parameters_has_next_to_no_error(family):
    true = random_system(family, 2) | {"motor": 0.15}  # so gentle that no velocity is clipped
    observations, actions, rewards = recorded(opened(family, **true), 60)
    systems = {name: np.array([v, family.parameters[name].stock]) for name, v in true.items()}
    pairs = np.stack([actions[:, :-1], actions[:, 1:]])
    result = family.replay(systems, family.state_of(observations[:, :-2]), pairs)
    right, wrong = np.abs(result.observations[:, 1] - observations[:, 2:]).max(axis=(1, 2))
    assert right < 1e-5 and wrong > 0.1
    np.testing.assert_allclose(result.rewards[0, 1], rewards[1:], atol=1e-5)
    seen = family.observe_states(result.states[0])
    np.testing.assert_array_equal(seen[:17], result.observations[0, 1, :17])


def test_replay_marks_what_is_unstable_or_unsound_and_keeps_the_rest():
    states = np.zeros((18, 3))
    states[-1, 1] = 1e11
    systems = {"shin": np.array([1, 1e-30, 1])}
    result = CHEETAH.replay(systems, states, np.ones((2, 6, 3)))
    broken = [[False, True, False], [True] * 3, [False, True, False]]
    for part in (result.observations[:, 1], result.rewards, result.states):
        assert np.isnan(part).all(axis=1).tolist() == np.isnan(part).any(axis=1).tolist() == broken
    np.testing.assert_array_equal(result.observations[0], result.observations[2])
    np.testing.assert_array_equal(CHEETAH.replay({}, states, np.ones((0, 6, 3))).states[0], states)
    with pytest.raises(InputError, match=r"did you mean 'mass\.torso'"):
        CHEETAH.replay({"mass.tors": np.ones(1)}, states, np.ones((2, 6, 3)))


@each_family
def test_the_written_model_is_the_changed_one(family):
    values = random_system(family, 3)
    written = family.with_model(family.to_xml(values))
    np.testing.assert_allclose(run(opened(written)), run(opened(family, **values)), atol=1e-6)


def test_no_deprecated_attribute_reaches_mujoco(tmp_path, capfd):
    (tmp_path / "copy.xml").write_bytes(CHEETAH.model.read_bytes())
    copy = CHEETAH.with_model("copy.xml")
    np.testing.assert_array_equal(run(opened(copy)), run(opened(CHEETAH)))
    assert "settotalmass" not in copy.to_xml({}) and "nstack" not in copy.to_xml({})
    assert capfd.readouterr() == ("", "") and len(list(tmp_path.iterdir())) == 1


def test_limits_that_cross_are_refused():
    with pytest.raises(InputError, match=r"limit\.bfoot\.low \+2: a joint's limits would cross"):
        opened(CHEETAH, **{"limit.bfoot.low": 2})
