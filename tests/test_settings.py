"""Settings, and how their layers add up."""

import pytest

import polyspan as ps
from polyspan.cli.words import nested
from polyspan.settings import read_toml
from polyspan.training.config import resolve

PENDULUM = ps.task("Pendulum-v1")


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"algo": "pop"}, "unknown algorithm 'pop'.*valid: reinforce, a2c, ppo, ppo-kl"),
        ({"method": "spam"}, "did you mean 'span'"),
        ({"algo": {"epoch": 3}}, "did you mean 'epochs'"),
        ({"algo": {"name": "a2c", "epochs": 3}}, "unknown a2c setting 'epochs'"),
        ({"algo": {"gamma": 1.5}}, "gamma must be at least 0 and at most 1"),
        ({"algo": {"epochs": 2.5}}, "epochs must be a whole number"),
        ({"algo": {"epochs": True}}, "epochs must be a whole number"),
        ({"algo": {"anneal": "no"}}, "anneal must be true or false"),
        ({"algo": {"num_envs": 1, "rollout_steps": 2}}, "minibatches must be at most the 2"),
        ({"algo": "no_such_module:X"}, "cannot import"),
        ({"algo": "math:pi"}, "not a subclass"),
        ({"algo": 3}, "unknown algorithm 3"),
        ({"method": {"name": "cop", "anchors": 1}}, "anchors must be at least 2"),
        ({"network": {"actor": 64}}, "actor must be a list"),
        ({"network": {"actor": [0]}}, "each of actor must be at least 1"),
        ({"network": {"activation": "gelu"}}, "valid: tanh, relu"),
        ({"network": 7}, "expected a table"),
        ({"steps": 0}, "steps must be at least 1"),
        ({"steps": 10**400}, "steps must be"),
        ({"steps": 5, "episodes": 5}, "not both"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"step": 5}, "did you mean 'steps'"),
        ({"steps": 5, "Steps": 6}, "given twice"),
        ({"format": 2}, "upgrade"),
    ],
)
def test_a_wrong_setting_is_named(layer, message):
    with pytest.raises(ps.InputError, match=message):
        resolve(PENDULUM, layer)


def test_names_and_tables_build_on_the_tuned_settings_and_objects_do_not():
    tuned = resolve(PENDULUM).algo.gamma
    assert resolve(PENDULUM, {"algo": {"epochs": 2}}).algo.gamma == tuned != ps.PPO().gamma
    assert resolve(PENDULUM, {"algo": ps.PPO()}).algo == ps.PPO()


def test_later_layers_win_and_another_algorithm_starts_afresh():
    later = {"algo": {"Learning-Rate": 0.5}, "steps": 1e3, "network": {"critic": [3]}}
    settings = resolve(PENDULUM, later, preset="Textbook")
    assert (settings.algo.learning_rate, settings.algo.gamma) == (0.5, 0.98)
    assert (settings.steps, settings.episodes) == (1000, None)
    assert (settings.network.actor, settings.network.critic) == ((128,), (3,))
    assert resolve(PENDULUM, {"algo": "PPO"}, preset="textbook").algo == resolve(PENDULUM).algo


def test_an_environment_object_brings_its_num_envs_and_the_rollout_keeps_its_size():
    usual, one = resolve(PENDULUM).algo, resolve(PENDULUM, num_envs=1).algo
    assert (one.num_envs, one.rollout_steps) == (1, usual.num_envs * usual.rollout_steps)
    assert resolve(PENDULUM, {"algo": {"rollout_steps": 50}}, num_envs=1).algo.rollout_steps == 50


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_bytes(b'\xef\xbb\xbfSteps = 5\r\n\r\n[ALGO]\r\nName = "PPO"\r\nEpochs = 2\r\n')
    assert resolve(PENDULUM, read_toml(path)) == resolve(
        PENDULUM, {"steps": 5, "algo": {"epochs": 2}}
    )
    for content, message in (
        ("steps = 5".encode("utf-16"), "UTF-8"),
        (b"steps: 5", "line 1"),
        (b"", "is empty"),
        (b"#" * 2_000_000, "limit"),
    ):
        path.write_bytes(content)
        with pytest.raises(ps.InputError, match=message):
            read_toml(path)


def test_settings_without_a_name_suit_whichever_is_named_later():
    file = {"algo": {"learning_rate": 3e-4}, "method": {"anchors": 6}}
    settings = resolve(PENDULUM, file, {"algo": "a2c", "method": "cop"})
    assert (settings.algo.learning_rate, settings.method) == (3e-4, ps.CoP(anchors=6))


def test_dotted_keys_become_tables_and_a_plain_value_names_its_table():
    words = {"ALGO.epochs": 2, "method.anchors": 3, "method": "cop", "seed": 1}
    assert nested(words, str.lower, {"algo": "a2c"}) == {
        "algo": {"name": "a2c", "epochs": 2},
        "method": {"name": "cop", "anchors": 3},
        "seed": 1,
    }
    for twice in ({"algo": "ppo"}, {"algo.name": "ppo"}, {"Seed": 1, "seed": 2}):
        with pytest.raises(ps.InputError, match="given twice"):
            nested(twice, str.lower, {"algo": "a2c"})
