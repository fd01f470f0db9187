"""Parameters for Gymnasium's `MujocoEnv`s."""

from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from test_mujoco import opened, run
from test_mujoco_parameters import recorded

import polyspan as ps
from polyspan.envs.mujoco.gymnasium_family import mujoco_env_family

mujoco = pytest.importorskip("mujoco")
from gymnasium.envs.mujoco.reacher_v5 import ReacherEnv  # noqa: E402

VALUES = {"armature": 1.6, "motor": 0.75}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def family_of(make):
    return mujoco_env_family(partial(gymnasium.make, make) if isinstance(make, str) else make, "It")


def edited_reacher(folder):
    text = Path(ReacherEnv().fullpath).read_text()
    text = text.replace('armature="1"', 'armature="1.6"').replace('gear="200.0"', 'gear="150"')
    (folder / "edited.xml").write_text(text)
    return ps.task("Reacher-v5", kwargs={"xml_file": str(folder / "edited.xml")})


@pytest.mark.parametrize("source", ["Reacher-v5", ReacherEnv, lambda: ReacherEnv()])
def test_factors_match_an_edited_file_and_never_compound(source, tmp_path):
    expected, envs = run(edited_reacher(tmp_path).open(1)), ps.task(source, **VALUES).open(1)
    for _ in range(2):
        np.testing.assert_allclose(run(envs), expected, atol=1e-9)
    assert np.abs(run(ps.task(source).open(1)) - expected).max() > 0.1


def test_an_environment_object_is_never_changed():
    env = ReacherEnv()
    with pytest.raises(ps.InputError):
        ps.task(env, **VALUES)
    assert env.model.dof_armature[0] == 1


def test_the_written_model_is_the_changed_one(tmp_path):
    (tmp_path / "fit.xml").write_text(family_of("Reacher-v5").to_xml(VALUES))
    written = ps.task("Reacher-v5", kwargs={"xml_file": str(tmp_path / "fit.xml")})
    np.testing.assert_allclose(run(written.open(1)), run(edited_reacher(tmp_path).open(1)))


def test_the_seconds_in_a_step_count_repeated_actions():
    assert family_of("Reacher-v5").dt == ps.task("Hopper-v5").family.dt * 2.5 == 0.02
    repeating = family_of(lambda: gymnasium.wrappers.MaxAndSkipObservation(ReacherEnv(), 3))
    assert repeating.dt == pytest.approx(0.06)


def test_only_what_can_matter_is_fitted():
    fitted = {name for name, each in family_of("Reacher-v5").parameters.items() if each.fitted}
    assert {"armature.joint0", "motor.joint1", "mass.body1", "gravity.x"} <= fitted
    assert not {"gravity", "friction", "mass.target", "dry_friction.target_x"} & fitted
    assert family_of("CartPole-v1") is None


@pytest.mark.parametrize("name", ["Swimmer-v5", "InvertedPendulum-v5"])
def test_replaying_from_the_observed_state_has_next_to_no_error(name):
    family = family_of(name)
    observations, actions, rewards = recorded(opened(family, motor=0.5), 30)
    states = family.state_of(observations[:, :-1])
    result = family.replay({"motor": np.array([0.5, 1])}, states, actions[None])
    right, wrong = np.abs(result.observations[:, 0] - observations[:, 1:]).max(axis=(1, 2))
    assert right < 1e-6 and wrong > 0.1
    np.testing.assert_allclose(result.rewards[0, 0], rewards, atol=1e-6)


def test_a_state_that_is_not_observed_can_still_be_set(capfd):
    family = family_of("Reacher-v5")
    states = np.zeros((8, 2))
    states[0], states[4, 1] = np.pi / 2, 1e11
    np.testing.assert_allclose(family.observe_states(states)[[0, 2], 0], [0, 1], atol=1e-12)
    result = family.replay({}, states, np.zeros((1, 2, 2)))
    assert np.isnan(result.rewards[0, 0]).tolist() == [False, True]
    assert capfd.readouterr() == ("", "")
    assert family.state_size == 8 and family.state_of(np.zeros((10, 1))) is None


class SecretGoal(ReacherEnv):
    def reset_model(self):
        self.secret = self.np_random.uniform()
        return super().reset_model()

    def _get_obs(self):
        return super()._get_obs() + getattr(self, "secret", 0)


@pytest.mark.parametrize(
    "make",
    [
        SecretGoal,
        lambda: gymnasium.wrappers.FrameStackObservation(ReacherEnv(), 2),
        lambda: gymnasium.wrappers.DelayObservation(ReacherEnv(), 1),
    ],
)
def test_there_is_no_replay_where_python_holds_part_of_the_state(make):
    assert family_of(make).state_size == 0


def test_a_parameter_that_a_reset_would_overwrite_is_not_offered():
    class Randomised(ReacherEnv):
        def reset_model(self):
            self.model.dof_damping[0] = self.np_random.uniform()
            return super().reset_model()

    names = family_of(Randomised).parameters.keys()
    assert "damping.joint1" in names and not {"damping", "damping.joint0"} & names
