"""Acting, mixing and the action distribution."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from policies import built
from probes import random_policy
from scipy import special, stats

import polyspan as ps
from polyspan.policy.coding import Decoder, Encoder
from polyspan.policy.distribution import Distribution
from polyspan.policy.spaces import Space

DOMAINS = [ps.Simplex(1), ps.Simplex(2), ps.Simplex(5), ps.Curve(3), ps.Vertices(3), ps.Cube(3)]
MIXED = Distribution((True, False), (2, 4))


@pytest.mark.parametrize("domain", DOMAINS, ids=str)
@pytest.mark.parametrize("samples", [6, 200])
def test_every_way_of_running_mixes_weights_and_not_outputs(domain, samples):
    policy, rng = random_policy("Pendulum-v1", domain), np.random.default_rng(0)
    inputs, mix = rng.normal(size=(3, samples)), domain.mix(np, domain.draw(rng, samples))
    expected = []
    for x, z in zip(inputs.T, mix.T, strict=True):
        (w1, b1), (w2, b2) = (
            [np.tensordot(z, part, 1) for part in layer] for layer in policy.actor.layers
        )
        expected.append([*(w2 @ np.tanh(w1 @ x + b1) + b2), -0.5])
    by_sample = policy.actor.outputs(np, "tanh", inputs, mix)
    by_block = policy.actor.at(mix).outputs(np, "tanh", inputs.repeat(2, axis=1))[:, ::2]
    np.testing.assert_allclose(by_sample.T, expected, atol=1e-5)
    np.testing.assert_allclose(by_block.T, expected, atol=1e-5)


def test_a_curve_has_the_bezier_weights():
    np.testing.assert_allclose(ps.Curve(3).mix(np, np.array([[0.2]]))[:, 0], [0.64, 0.32, 0.04])


@given(st.sampled_from(DOMAINS), st.integers(1, 12))
def test_spread_points_lie_in_the_domain(domain, count):
    points = domain.spread(count)
    assert points.shape == (domain.size, count) and points.min() >= 0
    np.testing.assert_allclose(domain.mix(np, points).sum(axis=0), 1)
    distinct = min(count, domain.anchors if domain in (ps.Simplex(1), ps.Vertices(3)) else count)
    assert np.unique(points, axis=1).shape[1] == distinct


def test_the_distribution_matches_scipy():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(2, 12, 1)) / 2
    sample = np.array([[0.3], [-1.0], [1], [2]])

    def parts(outputs):
        o = outputs[:, 0]
        return stats.norm(o[:2], np.exp(o[10:])), special.softmax(o[2:4]), special.softmax(o[6:10])

    (normal, first, second), (other, other_first, other_second) = parts(old), parts(new)
    log_p = normal.logpdf([0.3, -1]).sum() + np.log(first[1] * second[2])
    entropy = normal.entropy().sum() + stats.entropy(first) + stats.entropy(second)
    x = np.linspace(-30, 30, 60_001)[:, None]
    kl = (normal.pdf(x) * (normal.logpdf(x) - other.logpdf(x))).sum() / 1000
    kl += stats.entropy(first, other_first) + stats.entropy(second, other_second)
    assert MIXED.log_probability(np, old, sample)[0] == pytest.approx(log_p)
    assert MIXED.entropy(np, old)[0] == pytest.approx(entropy)
    assert MIXED.kl(np, old, new)[0] == pytest.approx(kl, rel=1e-5)

    draws = MIXED.sample(np, old.repeat(50_000, axis=1), MIXED.noise(rng, 1, 50_000)[0])
    np.testing.assert_allclose(draws[:2].mean(axis=1), normal.mean(), atol=0.03)
    np.testing.assert_allclose(draws[:2].std(axis=1), normal.std(), rtol=0.02)
    np.testing.assert_allclose(np.bincount(draws[2].astype(int)) / 50_000, first, atol=0.01)
    np.testing.assert_allclose(np.bincount(draws[3].astype(int)) / 50_000, second, atol=0.01)


def test_a_sample_of_zero_is_mid_range_or_else_nearest_to_zero():
    space = Space.box([100, -1000, 5, -np.inf], [300, np.inf, np.inf, 100])
    assert Decoder(space)(np, np.zeros((4, 1)))[:, 0].tolist() == [200, 0, 5, 0]


@given(st.floats(-300, 300), st.sampled_from([(2.4, 2.5), (-2.5, -2.4), (0, 3), (-3, 3)]))
def test_finite_bounds_of_any_size_are_stretched_to(exponent, shape):
    low, high = np.array(shape) * 10 ** (exponent if shape[0] * shape[1] > 0 else exponent / 9)
    actions = Decoder(Space.box([low], [high], np.float64))(np, np.array([[-1, 0.5, 1]]))
    np.testing.assert_allclose((actions[0] - low) / (high - low), [0, 0.75, 1], atol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint32", "uint64"])
def test_the_limit_of_a_number_type_is_no_bound(dtype):
    limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    for declared in (dtype, np.float64):
        decoder = Decoder(Space.box([limits.min, 0], [limits.max, limits.max], declared))
        assert decoder(np, np.full((2, 1), 3.0)).tolist() == [[3], [3]]
    assert Decoder(Space.box([2**30], [2**31])).distribution.bounded == (True,)


class Tuner(gymnasium.Env):
    """Pays most for the action that lies four fifths of the way between the bounds."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, low=2.4e9, high=2.5e9):
        self.action_space = gymnasium.spaces.Box(low, high, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        share = (action - self.action_space.low) / (self.action_space.high - self.action_space.low)
        return np.zeros(1, np.float32), -abs(share.item() - 0.8), True, False, {}


class Fractions(Tuner):
    observation_space = gymnasium.spaces.Box(0, 1, (1,), np.int64)

    def reset(self, *, seed=None, options=None):
        return np.array([0.7]), {}


@pytest.mark.slow
def test_gigahertz_are_learned_as_small_bounds_are():
    shares = []
    for low, high in ((2.4e9, 2.5e9), (2.4, 2.5)):
        env = ps.task(Tuner, kwargs={"low": low, "high": high})
        policy = ps.train(env, method="single", steps=20_000, progress=False)
        shares.append((policy.act([0.0]).item() - low) / (high - low))
    assert shares[0] == pytest.approx(shares[1], abs=0.01) and shares[0] > 0.6


@pytest.mark.slow
def test_training_refuses_fractions_in_an_integer_box():
    with pytest.raises(ps.PolyspanError, match=r"0\.7.*float32"):
        ps.train(Fractions, method="single", steps=600, progress=False)


def test_a_new_encoder_refuses_fractions_in_an_integer_box_and_a_policy_still_takes_them():
    space = Space.container("Tuple", {0: Space.box([0], 1), 1: Space.box([-3], 3, np.int64)})
    assert Encoder(space)(np.array([[0.5], [-2]])).tolist() == [[0.5], [-2]]
    with pytest.raises(ps.InputError, match=r"fraction -1\.5.*float32"):
        Encoder(space)(np.array([[0.5], [-1.5]]))
    policy = built(space, Space.box([-np.inf], np.inf))
    assert len({policy.act(([0.5], [x])).item() for x in (0, 0.5, 1)}) == 3


def test_act_is_deterministic_and_a_batch_acts_like_its_rows():
    policy, observations = (
        random_policy("Pendulum-v1"),
        np.random.default_rng(0).normal(size=(5, 3)),
    )
    batch = policy.act(observations)
    assert (batch.shape, batch.dtype) == ((5, 1), np.float32)
    np.testing.assert_allclose(batch, [policy.act(row.tolist()) for row in observations], atol=1e-5)
    np.testing.assert_array_equal(policy.predict(observations, None, np.ones(5))[0], batch)
    draws = [policy.act(observations, sample=True, rng=np.random.default_rng(s)) for s in (0, 0, 1)]
    assert np.array_equal(draws[0], draws[1]) and not np.array_equal(draws[0], draws[2])


@pytest.mark.parametrize(
    "observation",
    [
        [1, 2],
        np.zeros((3, 2)),
        np.zeros((1, 1, 3)),
        [0, 0, np.nan],
        [0, 0, np.inf],
        "abc",
        None,
        {},
    ],
)
def test_act_refuses_bad_observations(observation):
    with pytest.raises(ps.InputError):
        random_policy("Pendulum-v1").act(observation)


def test_at_takes_any_point_that_sums_to_one():
    policy = random_policy("Pendulum-v1")
    outside = policy.at([1.5, -0.5, 0])
    assert outside.act([0, 0, 0]) != policy.act([0, 0, 0])
    np.testing.assert_allclose(policy.point, 1 / 3)
    for point in ([1, 1, 1], [0.5, 0.5], [np.nan, 0, 1], "centre"):
        with pytest.raises(ps.InputError, match="point"):
            policy.at(point)


def test_distances_have_their_known_values():
    from dataclasses import replace

    from polyspan.policy.network import Actor, Layer

    policy = random_policy("CartPole-v1", ps.Simplex(2))
    opposite = Layer(np.zeros((2, 2, 4), np.float32), 30 * np.eye(2, dtype=np.float32))
    apart = replace(policy, actor=Actor((opposite,), policy.actor.log_std))
    assert (apart.behaviour_distance(), apart.weight_distance()) == pytest.approx((1, 2**0.5))
    alike = replace(policy, actor=policy.members(np.full((2, 2), 0.5)))
    assert (alike.behaviour_distance(), alike.weight_distance()) == pytest.approx((0, 0), abs=1e-3)
