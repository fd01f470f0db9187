"""Every algorithm with every method learns, and the defaults solve the classic tasks."""

from functools import partial

import numpy as np
import pytest
from probes import SMALL, Cue

import polyspan as ps
from polyspan.training.algorithms import ALGORITHMS
from polyspan.training.methods import METHODS

QUICK = {("reinforce", "bop"), ("a2c", "cop"), ("ppo-kl", "span"), ("ppo", "single")}
# The quick pairs have ten seeds in the slow suite. Ten seeds of every pair would take an hour.
PAIRS = [
    pytest.param(
        algo,
        method,
        continuous,
        seed,
        marks=() if (algo, method) in QUICK and not seed else pytest.mark.slow,
    )
    for algo, kind in ALGORITHMS.kinds.items()
    if not kind.off_policy  # which tests/test_sac.py has
    for method in METHODS.kinds
    for continuous in (False, True)
    if continuous or method != "lc"
    for seed in range(10 if (algo, method) in QUICK else 1)
]


@pytest.mark.parametrize(("algo", "method", "continuous", "seed"), PAIRS)
def test_the_whole_subspace_solves_the_probe(algo, method, continuous, seed):
    env, table = (
        partial(Cue, continuous),
        {"name": algo, "learning_rate": 0.02 if algo in ("reinforce", "a2c") else 0.005},
    )
    table |= {"num_envs": 32} if algo == "reinforce" else {"num_envs": 8, "rollout_steps": 16}
    policy = ps.train(env, method=method, steps=24_000, seed=seed, **SMALL | {"algo": table})
    scores = [ps.evaluate(policy.at(point), env).mean for point in policy.domain.spread(5).T]
    assert min(scores) > 0.8 and ps.evaluate(policy, env).mean > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("method", ["single", "span"])
@pytest.mark.parametrize("algo", ["reinforce", "a2c", "ppo-kl"])
def test_defaults_reach_475_on_cartpole(algo, method):
    seeds = range(5 if algo == "reinforce" else 3)  # its runs differ the most
    policies = [
        ps.train("CartPole-v1", algo=algo, method=method, seed=s, progress=False) for s in seeds
    ]
    assert np.mean([ps.evaluate(policy, "CartPole-v1", 100).mean for policy in policies]) >= 475


@pytest.mark.parametrize(
    ("name", "solved"),
    [("CartPole-v1", 495), ("Acrobot-v1", -90), ("Pendulum-v1", -175), ("Maze-v0", 0.9)],
)
def test_defaults_solve_the_task(name, solved, seed):
    assert ps.evaluate(ps.train(name, seed=seed, progress=False), name, 200).mean >= solved
