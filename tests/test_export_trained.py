"""Trained policies of each kind are exported, and both formats repeat their recorded episodes."""

import ctypes
import shutil

import gymnasium as gym
import numpy as np
import pytest
from networks import acted
from policies import assert_same_actions
from test_export import opened, run_episodes
from test_header import STRICT, compile_in
from test_networks_training import Recall

import polyspan as ps

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")]


def long_pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=3000)


def damper(observation):
    return -0.3 * observation[2:]


GRU = {"memory": "gru"}
# The training, and the environment of the recordings.
CASES = {
    "gru": (dict(env="Pendulum-v1", network=GRU, steps=100_000), long_pendulum),
    "sac": (dict(env="Pendulum-v1", algo="sac", steps=4000), "Pendulum-v1"),
    "residual": (dict(env="Pendulum-v1", start=damper, residual=0.7, steps=30_000), "Pendulum-v1"),
    "pictures and masks": (
        dict(env=Recall, network=GRU | {"convolutions": [[4, 3, 1]]}, steps=10_000),
        Recall,
    ),
}


def recorded(policy, env, seed):
    """One episode: its flat observations (steps, width, 1), and the policy's further inputs."""
    controller, observations, further = policy.start(), [], {}
    with ps.task(env).make() as opened_env:
        (observation, info), ended = opened_env.reset(seed=seed), False
        while not ended:
            given = {"mask": info["action_mask"]} if policy.masked else {}
            given |= {"controller_action": damper(observation)} if policy.residual else {}
            observations.append(policy.observation_space.flatten(observation))
            for name, value in given.items():
                further.setdefault(name, []).append(value)
            observation, _, *ends, info = opened_env.step(controller.act(observation, **given))
            ended = any(ends)
    return np.array(observations)[..., None], {
        k: np.array(v)[..., None] for k, v in further.items()
    }


def run_in_c(library, contract, observations, **further):
    state = [np.zeros(contract.state_size, np.float32)] * bool(contract.state_size)
    actions = np.zeros((len(observations), 1, 1), np.float32)
    for step, action in enumerate(actions):
        inputs = [observations[step].astype(np.float32)]
        inputs += [x[step].astype(bool if name == "mask" else "f") for name, x in further.items()]
        library.act(*(each.ctypes for each in (*state, *inputs, action)))
    return actions.astype(float)


@pytest.mark.parametrize("kind", CASES)
def test_both_formats_repeat_recorded_episodes(tmp_path, kind):
    training, env = CASES[kind]
    ps.train(**training, method="single", progress=False).save(tmp_path / "p")
    policy = ps.load(tmp_path / "p")
    header, contract = (ps.export(policy, tmp_path / name) for name in ("p.h", "p.onnx"))
    arguments = ", ".join(word.rstrip(",)")[1:] for word in header.function.split() if "*" in word)
    wrapper = f"{header.function.replace('p_act', 'act')} {{ p_act({arguments}); }}"
    (tmp_path / "p.c").write_text(f'#include "p.h"\n{wrapper}\n')
    compile_in(tmp_path, "gcc", *STRICT, "-O2", "-shared", "-fPIC", "p.c", "-o", "p.so", "-lm")
    library, model = ctypes.CDLL(str(tmp_path / "p.so")), opened(tmp_path / "p.onnx")
    for seed in range(3):
        observations, further = recorded(policy, env, seed)
        expected = acted(policy, observations, **further)
        found = run_in_c(library, header, observations, **further)
        assert_same_actions(policy, found, expected)
        found = run_episodes(model, contract, observations, **further)
        assert_same_actions(policy, found, expected)
