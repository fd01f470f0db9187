"""SAC: known answers, subspaces, fine-tuning, resuming and what it refuses."""

from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from probes import SMALL, Cue, Steady, weights
from test_resume import interrupted, outcome, resumed

import polyspan as ps
from polyspan.training.run import checkpoint

slow = pytest.mark.slow
# One shape for most runs, so that they share their compiled programs. The buffer wraps around.
ALGO = ps.SAC(batch_size=32, buffer_size=400, learning_rate=5e-3, gamma=0.8, tau=0.1, n_steps=2)
NETWORK = ps.MLP(actor=(16,), critic=(32, 32), activation="relu", log_std=0)
SAC = {"algo": ALGO, "network": NETWORK, "progress": False}
SINGLE = SAC | {"method": "single"}
CUE = partial(Cue, continuous=True)


class Dial(Steady):
    """`Steady`, with a continuous action that changes nothing."""

    action_space = spaces.Box(-1, 1, (1,))


class Far(Cue):
    """The cue is a small change of a large number, and its pay is tiny."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self):
        super().__init__(continuous=True, pay=1e-6)

    def reset(self, **options):
        observation, info = super().reset(**options)
        return observation.astype(float) + 1e5, info

    def step(self, action):
        observation, *rest = super().step(action)
        return observation.astype(float) + 1e5, *rest


class Weak(gym.ActionWrapper):
    def action(self, action):
        return 0.6 * action


def weak_cue():
    return Weak(CUE())


@pytest.mark.parametrize(("env", "pay"), [(CUE, 1), (Far, 1e-6)])
def test_it_solves_the_probe_in_any_units_and_its_file_acts_alike(env, pay, seed, tmp_path):
    policy = ps.train(env, steps=3000, seed=seed, **SINGLE)
    assert policy.squashed and policy.history.steps == 3000
    policy.save(tmp_path / "policy.safetensors")
    score = ps.evaluate(tmp_path / "policy.safetensors", env).mean
    assert score == ps.evaluate(policy, env).mean > 0.9 * pay


@pytest.mark.parametrize("terminal", [False, True])
def test_the_critics_bootstrap_at_a_time_limit_and_not_at_a_terminal_state(terminal):
    policy = ps.train(partial(Dial, 1, terminal), steps=4000, **SINGLE)
    last = {name: values[-1] for name, values in policy.history.metrics.items()}
    bonus = ALGO.gamma * last["temperature"] * last["entropy"]
    expected = 1 if terminal else (1 + bonus) / (1 - ALGO.gamma)
    assert last["value"] == pytest.approx(expected, rel=0.01)
    # Where the action does not matter, it is as good as uniform on [-1, 1], and α falls.
    assert last["entropy"] == pytest.approx(np.log(2), abs=0.1)
    assert last["temperature"] < ALGO.temperature / 10


def test_the_temperature_holds_the_entropy_at_its_target():
    entropy = ps.train(CUE, steps=6000, **SINGLE).history.metrics["entropy"]
    assert entropy[-20:].mean() == pytest.approx(ALGO.target_entropy, abs=0.15)


def test_the_actor_waits_for_the_critics():
    def after(steps):
        given = SINGLE | {"steps": 10**6, "callback": lambda row: row["steps"] >= steps}
        return weights(ps.train(CUE, **given))

    np.testing.assert_array_equal(after(64), after(ALGO.warm_up - 64))
    assert not np.array_equal(after(64), after(ALGO.warm_up + 64))


@slow
@pytest.mark.parametrize("method", ["span", "lop", "cop", "bop"])
def test_the_whole_subspace_solves_the_probe(method, seed):
    policy = ps.train(CUE, method=method, steps=6000, seed=seed, **SAC)
    scores = [ps.evaluate(policy.at(point), CUE).mean for point in policy.domain.spread(5).T]
    assert min(scores) > 0.7 and ps.evaluate(policy, CUE).mean > 0.9


def test_it_grows_an_anchor_and_the_old_one_acts_as_before(seed):
    policy = ps.train(CUE, steps=3000, seed=seed, **SINGLE)
    grown = ps.grow(policy, weak_cue, steps=4000, seed=seed, progress=False)
    assert "temperature" in grown.history.metrics
    assert ps.evaluate(policy, weak_cue).mean < 0.7 and ps.evaluate(grown, weak_cue).mean > 0.9
    assert ps.evaluate(grown.at([1, 0]), CUE).mean == pytest.approx(ps.evaluate(policy, CUE).mean)


@slow
@pytest.mark.parametrize(("first", "then"), [("ppo", "sac"), ("sac", "ppo")])
def test_either_learner_grows_the_other_ones_policy(first, then, seed):
    algos, steps = {"sac": ALGO, "ppo": SMALL["algo"]}, {"sac": 5000, "ppo": 30_000}
    policy = ps.train(CUE, steps=steps[first], seed=seed, **SINGLE | {"algo": algos[first]})
    given = {"algo": algos[then], "steps": steps[then], "seed": seed, "progress": False}
    grown = ps.grow(policy, weak_cue, **given)
    assert grown.squashed == (first == "sac")
    assert ps.evaluate(grown, weak_cue).mean > 0.9 < ps.evaluate(grown.at([1, 0]), CUE).mean


HOPPER = ps.task("Hopper-v5", gravity=(0.5, 2), faults=[ps.DelayedActuators(ps.Range(0, 2))])
SEES_MORE = replace(NETWORK, history=2, critic_extras=("parameters",))


@pytest.mark.parametrize(
    ("env", "given", "after"),
    [
        ("Pendulum-v1", SINGLE | {"steps": 1500}, 12),
        pytest.param("Pendulum-v1", SAC | {"method": "lop", "episodes": 8}, 3, marks=slow),
        pytest.param(
            "Pendulum-v1", SAC | {"method": ps.Span(share=0.5), "steps": 1500}, 15, marks=slow
        ),
        pytest.param(HOPPER, SINGLE | {"network": SEES_MORE, "steps": 1500}, 12, marks=slow),
    ],
)
def test_a_resumed_run_ends_bit_for_bit_like_a_whole_one(env, given, after, tmp_path):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    ps.train(env, out=whole, **given)
    interrupted(env, after, out=cut, **given | {"checkpoint_seconds": 60})
    interrupted(env, 2, out=cut, resume=True, **given)
    resumed(env, cut)
    np.testing.assert_equal(outcome(cut), outcome(whole))


def test_your_own_environment_resumes_with_its_replay_buffer(tmp_path):
    def replayed():
        state = checkpoint.read(tmp_path / "checkpoint.safetensors").state
        return state["train.learner.replay.rows"][: state["train.learner.replay.count"]]

    interrupted(CUE, 3, steps=1000, out=tmp_path, **SINGLE)
    before = replayed()
    interrupted(CUE, 2, steps=1000, out=tmp_path, resume=True, **SINGLE)
    assert (len(before), len(replayed())) == (3 * 64, 5 * 64)
    np.testing.assert_array_equal(replayed()[: len(before)], before)


def with_spaces(observation_space=Dial.observation_space, action_space=Dial.action_space):
    env = Dial()
    env.observation_space, env.action_space = observation_space, action_space
    return env


MIXED = spaces.Tuple([Dial.action_space, spaces.Discrete(2)])
PICTURE, WIDE = spaces.Box(0, 255, (12, 12, 3), np.uint8), spaces.Box(-1, 1, (5000,))


@pytest.mark.parametrize(
    ("make", "given", "message"),
    [
        (Steady, {}, "sac needs continuous actions, but the action space is Discrete"),
        (partial(with_spaces, action_space=MIXED), {}, "sac needs continuous actions"),
        (partial(with_spaces, action_space=spaces.Box(0, np.inf, (1,))), {}, "finite bounds"),
        (partial(with_spaces, PICTURE), {}, "cannot learn from pictures"),
        (Dial, {"network": {"memory": "gru"}}, "cannot train a GRU"),
        *((Dial, {"method": m}, f"{m} needs each member") for m in ("ensemble", "diayn", "lc")),
        (Dial, {"algo": {"name": "sac", "entropy_bonus": 0.1}}, "unknown sac setting"),
        (
            partial(with_spaces, WIDE),
            {"algo": {"name": "sac", "buffer_size": 10**9}, "steps": 10**9},
            "Lower algo.buffer_size",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_any_step(make, given, message):
    env = make()
    with pytest.raises(ps.InputError, match=message):
        ps.train(env, **{"algo": "sac", "progress": False} | given)
    assert env.steps == 0


@slow
def test_defaults_solve_pendulum(seed):
    policy = ps.train("Pendulum-v1", algo="sac", seed=seed, progress=False)
    assert ps.evaluate(policy, "Pendulum-v1", 200).mean >= -175


@slow
def test_fine_tuning_does_not_spoil_a_good_policy(seed):
    """With nothing to restrain it, the pendulum ends up spinning, for a return near -1,000."""
    heavy, given = ps.task("Pendulum-v1", mass=1.5), {"seed": seed, "progress": False}
    policy = ps.train("Pendulum-v1", algo="sac", method="single", steps=10_000, **given)
    tuned = ps.train(heavy, start=policy, steps=2000, **given)
    assert ps.evaluate(tuned, heavy, 100).mean > ps.evaluate(policy, heavy, 100).mean - 100
