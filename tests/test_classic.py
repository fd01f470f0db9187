"""The classic tasks, against Gymnasium's own."""

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from probes import SMALL

import polyspan as ps
from polyspan.envs.classic import FAMILIES
from polyspan.envs.tasks import FAMILIES as ALL

IDS = [family.id for family in FAMILIES]
FACTORS = [(family.id, name) for family in FAMILIES for name in family.factors]
VARIANTS = [(family.id, name) for family in FAMILIES for name in (None, *family.variants)]


def reference(task):
    """Gymnasium's environment, with its attributes set to the same physics."""
    env, f = gym.make(task.source), task.physics
    core = env.unwrapped
    if task.source == "CartPole-v1":
        core.gravity, core.force_mag = 9.8 * f["gravity"], 10 * f["force"]
        core.masscart, core.masspole = f["cart_mass"], 0.1 * f["pole_mass"]
        core.length = 0.5 * f["pole_length"]
        core.total_mass = core.masscart + core.masspole
        core.polemass_length = core.masspole * core.length
    elif task.source == "Pendulum-v1":
        core.g, core.m, core.l = 10 * f["gravity"], f["mass"], f["length"]
    else:
        core.LINK_MASS_1 = core.LINK_MASS_2 = f["link_mass"]
        core.LINK_LENGTH_1 = core.LINK_LENGTH_2 = f["link_length"]
        core.LINK_COM_POS_1 = core.LINK_COM_POS_2 = f["link_length"] / 2
        core.LINK_MOI, core.AVAIL_TORQUE = f["inertia"], [-f["torque"], 0, f["torque"]]
    return env


def trajectory(env, steps=8):
    env.action_space.seed(0)
    env.reset(seed=0)
    return np.array([env.step(env.action_space.sample())[0] for _ in range(steps)])


def assert_steps_like_gymnasium(task):
    ours, theirs = task.make(), reference(task)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    np.testing.assert_allclose(ours.reset(seed=3)[0], theirs.reset(seed=3)[0], atol=1e-6)
    theirs.action_space.seed(1)
    ends, transitions = 0, []
    for _ in range(520):
        before, action = np.array(theirs.unwrapped.state, float), theirs.action_space.sample()
        if task.source == "Acrobot-v1":  # pump, so that it also reaches the bar
            action = 2 * int(before[3] > 0)
        ours.envs.state[:, 0] = before
        got, want = ours.step(action), theirs.step(action)
        np.testing.assert_allclose(got[0], want[0], atol=1e-5)
        assert got[1:4] == (pytest.approx(want[1], abs=1e-6), *want[2:4])
        transitions.append((before, np.ravel(action), *want[:2]))
        if want[2] or want[3]:
            ends += 1
            ours.reset(), theirs.reset()
    assert ends

    states, actions, observations, rewards = (
        jnp.float32(np.transpose(x)) for x in zip(*transitions, strict=True)
    )
    after, paid, _ = task.family.step(jnp, states, actions, task.physics)
    np.testing.assert_allclose(task.family.observe(jnp, after), observations, atol=2e-3)
    np.testing.assert_allclose(paid, rewards, atol=1e-3)


@pytest.mark.parametrize(("name", "variant"), VARIANTS)
def test_each_variant_steps_like_gymnasium(name, variant):
    assert_steps_like_gymnasium(ps.task(name, variant=variant))


@pytest.mark.parametrize("name", IDS)
def test_all_factors_at_once_step_like_gymnasium(name):
    factors = {factor: 1.1 + 0.1 * i for i, factor in enumerate(ALL[name].factors)}
    if name == "Acrobot-v1":
        del factors["gravity"]  # a constant in Gymnasium's code
    assert_steps_like_gymnasium(ps.task(name, **factors))


def test_acrobot_at_four_times_gravity_falls_twice_as_fast():
    from polyspan.envs.classic.acrobot import _rates

    state = np.array([[0.3], [0.2], [0], [0]])
    stock, heavy = (_rates(np, state, 0, ps.task("Acrobot-v1", gravity=g).physics) for g in (1, 4))
    np.testing.assert_allclose(heavy[2:], 4 * stock[2:])


@pytest.mark.parametrize(("name", "factor"), FACTORS)
def test_each_factor_changes_the_trajectory_without_compounding_or_leaking(name, factor):
    stock, changed = trajectory(ps.task(name).make()), ps.task(name, **{factor: 1.5}).make()
    first = trajectory(changed)
    assert np.abs(first - stock).max() > 1e-4
    np.testing.assert_array_equal(trajectory(changed), first)
    np.testing.assert_array_equal(trajectory(ps.task(name).make()), stock)


@pytest.mark.parametrize(
    "name", [n if n == "Pendulum-v1" else pytest.param(n, marks=pytest.mark.slow) for n in IDS]
)
def test_each_factor_reaches_an_already_compiled_rollout(name, updates):
    for factors in ({}, *({factor: 1.5} for factor in ALL[name].factors), {}):
        ps.train(ps.task(name, **factors), method="single", steps=128, **SMALL)
    stock, *changed, again = (update.rollout.next_inputs[:5] for update in updates)
    np.testing.assert_array_equal(again, stock)
    assert all(np.abs(other - stock).max() > 1e-4 for other in changed)


@pytest.mark.filterwarnings("ignore::UserWarning")  # advice on the shape of Gymnasium's own spaces
@pytest.mark.parametrize("name", ALL)
def test_made_environments_pass_check_env(name):
    for variant in (None, *list(ALL[name].variants)[-1:]):
        env = ps.task(name, variant=variant).make()
        check_env(env, skip_render_check=True)
        assert env.observation_space.contains(env.reset()[0])


def test_the_benchmark_has_fifty_variants():
    counts = [len(family.variants) for family in ALL.values()]
    assert (counts[:3], sum(counts)) == ([6, 4, 3], 50)


def test_factors_multiply_a_variant():
    task = ps.task(ps.task("pendulum-v1", variant="MASS-x1.5", length=2), mass=2, length=2)
    assert task.physics == {"gravity": 1, "mass": 3, "length": 4}
    assert ps.Task.from_json(task.to_json()) == task


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mas": 2}, "did you mean 'mass'.*valid: gravity, mass, length"),
        ({"variant": "heavy"}, "valid: mass-x1.5, length-x0.5, length-x1.5"),
        ({"mass": 0}, "mass must be above 0"),
        ({"gravity": -1}, "gravity must be at least 0"),
        ({"mass": float("nan")}, "finite"),
        ({"mass": "2"}, "number"),
        ({"mass": 2, "kwargs": {"g": 5}}, "cannot be combined"),
    ],
)
def test_wrong_changes_are_refused(arguments, message):
    with pytest.raises(ps.InputError, match=message):
        ps.task("Pendulum-v1", **arguments)
