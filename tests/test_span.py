"""`span`, `grow`, fine-tuning and the choice of the default point."""

from dataclasses import replace

import gymnasium as gym
import jax
import numpy as np
import pytest
from probes import SMALL, Cue, Steady, random_policy, weights

import polyspan as ps
from polyspan.policy.domains import Curve
from polyspan.training.subspace.anchors import add_anchor, is_copy
from polyspan.training.subspace.scoring import ERROR_RATE, clear_winner

QUICK = {"algo": replace(SMALL["algo"], gamma=0.0), "progress": False}
SEEN = np.random.default_rng(0).normal(size=(20, 3))


class Thruster(gym.Env):
    """A mass that sees a constant, its place and its speed. It keeps the pushes that it gets."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-10, 10, (1,))

    def __init__(self):
        self.pushes = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = np.array([1, *self.np_random.normal(size=2)], np.float32), 0
        return self.state.copy(), {}

    def step(self, action):
        self.pushes.append(action[0])
        self.state[1:] += 0.1 * self.state[2], 0.1 * action[0]
        self.age += 1
        return self.state.copy(), -abs(float(action[0])), False, self.age == 8, {}


class Aim(ps.Equations):
    """The best action is `gain` times the first observation, less the second."""

    factors = {"gain": "0.4"}
    observation_space, action_space = ps.Space.box([-1, -1], [1, 1]), ps.Space.box([-1], [1])
    limit, start_spread = 2, (1.0, 0.0)

    def step(self, xp, state, action, factors):
        error = action[0] - 0.4 * factors["gain"] * state[0] + state[1]
        return state, -xp.abs(error), state[0] > 9


class Swinging(Aim):
    start_spread = (1.0, 0.5)


@pytest.fixture(scope="module")
def aimed():
    return ps.train(Aim(), method="single", steps=8000, **SMALL | QUICK)


@pytest.mark.parametrize("env", ["Pendulum-v1", Cue])
def test_unadapted_it_is_exactly_the_single_policy_of_nine_tenths_of_the_steps(env):
    span = ps.train(env, steps=2000, seed=3, **SMALL)
    single = ps.train(env, steps=1800, seed=3, method="single", **SMALL)
    jax.tree.map(np.testing.assert_array_equal, span.member, single.member)
    np.testing.assert_array_equal(span.normaliser.mean, single.normaliser.mean)
    assert span.history.steps == 2000 and len(span.origin["anchors"]) == 3
    np.testing.assert_array_equal(span.history.stressed, span.history.ended_at > 1800)


def test_an_environment_object_gets_the_policys_actions_and_nothing_else(updates):
    machine = Thruster()
    policy = ps.train(machine, steps=1000, **SMALL)
    asked = np.concatenate([u.rollout.actions[u.rollout.valid[:, 0]].ravel() for u in updates])
    np.testing.assert_allclose(machine.pushes, 10 * asked.clip(-1, 1), atol=1e-5)
    assert policy.domain.anchors == 2 and not policy.history.stressed.any()


def test_the_first_two_anchors_scale_the_velocity_alone(seed):
    policy = ps.train(Thruster, steps=4000, seed=seed, workers=0, **SMALL)
    lower, higher = policy.actor.layers[0].weight[:2, :, 1:]
    gains = higher / ((lower + higher) / 2)
    np.testing.assert_allclose(gains, np.tile([1, 1.25], (len(gains), 1)), atol=0.03)


def test_with_ranges_the_anchors_go_where_the_policy_does_worst(seed):
    policy = ps.train(ps.task(Aim(), gain=(0.25, 2.4)), steps=24_000, seed=seed, **SMALL | QUICK)
    table = np.array(policy.origin["returns"])
    assert table.shape == (16, 3) and policy.history.steps <= 24_000
    assert policy.origin["anchors"][0] == str(ps.task(Aim(), gain=(0.25, 2.4)))
    assert policy.origin["anchors"][1].endswith("to 2.4)")
    assert table[table[:, 0].argmin(), 1] > 0.6 * table[:, 0].min()
    assert table.max(axis=1).min() > 0.7 * table[:, 0].min()
    assert ps.evaluate(policy, ps.task(Aim(), gain=0.8)).mean > -0.1  # unadapted, on the median


def test_training_then_adapting_raises_the_return_on_changed_physics(seed):
    policy = ps.train(ps.task(Aim(), gain=(0.25, 2.4)), steps=24_000, seed=seed, **SMALL | QUICK)
    changed = ps.task(Aim(), gain=2.2)
    found = ps.adapt(policy, changed, episodes=10)
    assert (
        ps.evaluate(found.policy, changed, 100).mean > 0.4 * ps.evaluate(policy, changed, 100).mean
    )


@pytest.mark.parametrize("domain", [ps.Simplex(3), ps.Vertices(2), ps.Curve(3), ps.Cube(3)])
def test_growing_leaves_the_old_members_as_they_were(domain):
    old = random_policy("Pendulum-v1", domain)
    heavy = ps.task("Pendulum-v1", mass=2)
    grown = ps.grow(old, heavy, steps=500, algo=SMALL["algo"], progress=False)
    assert list(grown.point) == [0] * domain.anchors + [1]
    assert grown.origin["anchors"][-1] == str(heavy) and grown.history.steps <= 500
    for point in domain.spread(4).T:
        same = grown.at([*domain.mix(np, point[:, None])[:, 0], 0])
        np.testing.assert_allclose(same.act(SEEN), old.at(point).act(SEEN), atol=1e-6)


def test_a_grown_anchor_suits_its_task_and_mixes_with_the_old_one(aimed, tmp_path, seed):
    ps.grow(aimed, ps.task(Aim(), gain=2), steps=6000, seed=seed, progress=False).save(
        tmp_path / "p.safetensors"
    )
    grown = ps.load(tmp_path / "p.safetensors")
    for point, gain in (([1, 0], 1), ([0.5, 0.5], 1.5), ([0, 1], 2)):
        assert ps.evaluate(grown.at(point), ps.task(Aim(), gain=gain)).mean > -0.1
    assert ps.evaluate(aimed, ps.task(Aim(), gain=2)).mean < -0.3


def test_growing_never_ends_below_where_it_began(aimed):
    wrecked = ps.grow(aimed, Aim(), steps=4000, algo={"learning_rate": 1}, progress=False)
    np.testing.assert_array_equal(wrecked.act(SEEN[:, :2]), aimed.act(SEEN[:, :2]))


def test_a_sequence_reuses_members_and_forgets_nothing(aimed, seed):
    tasks = [ps.task(Aim(), gain=gain) for gain in (2, 1, 0.1, 2)]
    grown = ps.grow(aimed, tasks, steps=6000, seed=seed, reuse=1, progress=False)
    # With no reuse there would be five. The returns are so near zero that noise can add a fourth.
    assert grown.domain.anchors in (3, 4)
    for task, met in zip(tasks, grown.origin["tasks"], strict=True):
        assert met["task"] == str(task) and ps.evaluate(grown.at(met["point"]), task).mean > -0.1


def test_a_failure_in_a_sequence_keeps_the_earlier_anchors(aimed):
    seen = set()

    def fail_in_the_second_task(row):
        if row["steps"] in seen and row["steps"] > 1000:  # each task counts its steps anew
            raise ZeroDivisionError
        seen.add(row["steps"])

    tasks = [ps.task(Aim(), gain=gain) for gain in (2, 0.1)]
    with pytest.raises(ZeroDivisionError) as caught:
        ps.grow(aimed, tasks, steps=6000, callback=fail_in_the_second_task, progress=False)
    assert caught.value.policy.origin["anchors"][1:] == [str(tasks[0])]


def test_a_task_that_reused_a_point_of_a_curve_keeps_its_member_when_an_anchor_is_added():
    origin = {"tasks": [{"task": "first", "point": [0.25]}]}
    curve = replace(random_policy(Aim(), Curve(3)).at([0.25]), origin=origin)
    grown = add_anchor(curve, curve.at([1]), "second")
    again = grown.at(grown.origin["tasks"][0]["point"])
    np.testing.assert_allclose(again.act(SEEN[:, :2]), curve.act(SEEN[:, :2]), atol=1e-6)


def test_a_new_anchor_is_known_to_be_a_copy_of_an_old_member():
    curve = random_policy(Aim(), Curve(3)).at([0.25])
    for point, copy in (([0.25], True), ([1], True), ([0.6], False)):
        assert is_copy(add_anchor(curve, curve.at(point), "new"), curve) == copy


def test_growing_can_add_a_history(aimed):
    grown = ps.grow(aimed, Aim(), steps=1000, network={"history": 2}, progress=False)
    controller = grown.at([1, 0]).start()
    for observation in SEEN[:4, :2]:
        np.testing.assert_allclose(controller.act(observation), aimed.act(observation), atol=1e-6)


def test_an_input_that_was_constant_is_learned_from_once_it_varies(aimed, seed):
    tuned = ps.train(Swinging(), start=aimed, steps=8000, seed=seed, progress=False)
    grown = ps.grow(aimed, Swinging(), steps=8000, seed=seed, progress=False)
    assert min(ps.evaluate(each, Swinging()).mean for each in (tuned, grown)) > -0.15
    np.testing.assert_array_equal(grown.at([1, 0]).act(SEEN[:, :2]), aimed.act(SEEN[:, :2]))


def test_fine_tuning_starts_at_the_point_and_keeps_the_normaliser(updates, seed):
    start = random_policy(Cue).at([0.2, 0.8, 0])
    tuned = ps.train(Cue, start=start, steps=3000, seed=seed, algo=SMALL["algo"], progress=False)
    assert tuned.origin["start"]["point"] == [0.2, 0.8, 0]
    with pytest.raises(ps.InputError, match=r"network.actor must be .* \(8,\)"):
        ps.train(Cue, start=start, **SMALL)
    jax.tree.map(np.testing.assert_array_equal, updates[0].actor, start.member)
    jax.tree.map(np.testing.assert_array_equal, tuned.normaliser, start.normaliser)
    assert tuned.domain.anchors == 1 and ps.evaluate(tuned, Cue).mean == 1
    with pytest.raises(ps.InputError, match="space"):
        ps.train("CartPole-v1", start=start)


def test_fine_tuning_inherits_the_settings_and_lets_the_critic_learn_first(aimed, updates):
    narrow = replace(aimed, actor=aimed.actor._replace(log_std=np.float32([[-9]])))
    tuned = ps.train(Aim(), start=narrow, steps=8000, algo={"clip": 0.1}, progress=False)
    before, after = aimed.origin["settings"], tuned.origin["settings"]
    assert after["algo"] == before["algo"] | {"clip": 0.1} and after["network"] == before["network"]
    jax.tree.map(np.testing.assert_array_equal, updates[4].actor, updates[0].actor)
    assert updates[4].learner.critic.network.adam.count > 0
    assert updates[0].actor.log_std == pytest.approx(-1.2)
    other = ps.train(Aim(), start=aimed, steps=64, algo="a2c", progress=False)
    assert other.origin["settings"]["algo"]["gamma"] == 0


@pytest.mark.parametrize("noise", ["normal", "exponential", "binomial"])
@pytest.mark.parametrize(("starts", "points"), [(5, 2), (5, 9), (8, 9)])
def test_among_equally_good_members_the_default_point_seldom_moves(noise, starts, points):
    rng, shape = np.random.default_rng(0), (2000, starts, points)
    tables = rng.binomial(1, 0.5, shape) if noise == "binomial" else getattr(rng, noise)(size=shape)
    assert np.mean([clear_winner(1.0 * table, ERROR_RATE) > 0 for table in tables]) <= 0.05


def test_the_default_point_gives_way_to_a_clear_lead():
    starts = np.array([[0.0], [100], [-50], [30], [7]])
    assert clear_winner(np.add(starts, [0, 1, 0.5]), ERROR_RATE) == 1
    assert clear_winner(np.add(starts, [np.nan, 1, 2]), ERROR_RATE) == 2

    class Greedy(Steady):
        action_space = gym.spaces.Box(-1, 1, (1,))

        def step(self, action):
            return np.ones(2, np.float32), float(action[0]), True, False, {}

        def reset(self, **_):
            return np.ones(2, np.float32), {}

    frozen = SMALL | {"algo": replace(SMALL["algo"], learning_rate=1e-9)}
    policy = ps.train(Greedy, method="lop", steps=3000, normalise_observations=False, **frozen)
    assert policy.act([1, 1]) == max(
        policy.at([1 - t, t]).act([1, 1]) for t in np.linspace(0, 1, 9)
    )


def test_choosing_the_point_can_neither_overrun_nor_lose_the_run():
    class Late(Steady):
        def step(self, action):
            if self.steps >= 2920:
                self.misbehave()
            return super().step(action)

    endless, broken = Late(), Late()
    endless.misbehave, broken.misbehave = lambda: setattr(endless, "length", 10**9), lambda: 1 / 0
    given = SMALL | {"method": "lop", "steps": 3000}
    trained = ps.train(endless, **given)
    assert trained.history.steps == endless.steps <= 3000
    with pytest.raises(ZeroDivisionError) as caught:
        ps.train(broken, **given)
    np.testing.assert_array_equal(weights(caught.value.policy), weights(trained))
