"""Advantages, gradients and losses against their closed forms."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polyspan as ps
from polyspan.policy.distribution import Distribution
from polyspan.policy.network import Actor, Layer
from polyspan.training.advantages import advantages
from polyspan.training.algorithms.base import Comparison
from polyspan.training.compiling import product
from polyspan.training.config import resolve
from polyspan.training.critic import Critic
from polyspan.training.descent import shuffle
from polyspan.training.learner import actor_loss, estimate
from polyspan.training.ledger import Ledger
from polyspan.training.model import Model
from polyspan.training.networks import Builder
from polyspan.training.rollout import Rollout, Samples

COIN = Distribution((), (2,))
SEEDS = st.integers(0, 2**32)


@given(SEEDS, st.floats(0, 1), st.floats(0, 1))
def test_gae_is_the_discounted_sum_of_td_errors_within_an_episode(seed, gamma, gae_lambda):
    rng = np.random.default_rng(seed)
    rewards, values, next_values = rng.normal(size=(3, 9, 2)).astype(np.float32)
    terminated, truncated = rng.random((2, 9, 2)) < 0.2
    valid = rng.random((9, 2)) < 0.9
    rollout = Rollout(*[None] * 5, rewards, terminated, truncated, valid)
    expected = np.zeros((9, 2))
    for start, lane in np.ndindex(9, 2):
        for t in range(start, 9):
            if not valid[t, lane]:
                break
            later = 0 if terminated[t, lane] else next_values[t, lane]
            error = rewards[t, lane] + gamma * later - values[t, lane]
            expected[start, lane] += (gamma * gae_lambda) ** (t - start) * error
            if terminated[t, lane] or truncated[t, lane]:
                break
    got = jax.jit(advantages)(rollout, values, next_values, gamma, gae_lambda)
    np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("gamma", [1.0, 0.98, 0.5])
def test_reinforce_has_the_exact_gradient_of_a_tabular_task_as_its_mean(gamma):
    """Two states, two actions and three steps. Every episode is listed, with its probability."""
    moves = np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.6, 0.4], [0.2, 0.8]]])  # [s, a, s']
    pay, logits = np.array([[0.0, -1.0], [3.0, 0.5]]), np.array([[0.2, -0.4], [1.0, 0.3]])

    def objective(table):
        """Σₜ E[Qₜ(sₜ, aₜ)] with the states and Q held fixed; at γ = 1 its gradient is ∇J."""
        policy, fixed = jax.nn.softmax(table), jax.nn.softmax(logits)
        q = [pay]
        for _ in range(2):
            q.insert(0, pay + gamma * moves @ (fixed * q[0]).sum(1))
        total, visits = 0, np.array([1.0, 0.0])
        for q_t in q:
            total += visits @ (policy * (pay if gamma == 1 else q_t)).sum(1)
            visits = jnp.einsum("s,sa,sat->t", visits, policy if gamma == 1 else fixed, moves)
        return total

    paths = np.array(list(itertools.product([0], *[[0, 1]] * 5))).T
    states, actions = paths[::2], paths[1::2]
    chances = np.prod(np.array(jax.nn.softmax(logits))[states, actions], axis=0)
    chances *= np.prod(moves[states[:-1], actions[:-1], states[1:]], axis=0)
    inputs = np.eye(2)[states].swapaxes(1, 2)
    last = np.arange(3)[:, None].repeat(32, axis=1) == 2
    # The estimate is linear in the rewards, so weighting them by the chances takes its mean.
    rewards, outputs = pay[states, actions] * chances, logits[states].swapaxes(1, 2)
    rollout = Rollout(
        inputs,
        inputs,
        np.ones((3, 1, 32)),
        outputs,
        1.0 * actions[:, None],
        rewards,
        last & False,
        last,
        last | True,
    )

    changes = {"algo": {"gamma": gamma, "num_envs": 32}}
    algo = resolve(ps.task("CartPole-v1"), changes, preset="textbook").algo
    model = Model(algo, ps.Single(), "relu", COIN)
    actor = Actor((Layer(logits.T[None], np.zeros((1, 2))),), np.zeros((1, 0)))
    samples, _ = estimate(model, actor, None, rollout)
    gradient = jax.grad(lambda a: actor_loss(model, None, a, samples)[0])(actor)
    exact = jax.grad(objective)(logits)
    assert np.abs(exact).min() > 0.01
    np.testing.assert_allclose(-gradient.layers[0].weight[0].T, exact, atol=1e-5)


def compared(ratio, advantage):
    """One sample of an action whose chance was 0.4 and is now `ratio` times that."""
    old, new = (jnp.log(jnp.array([[1 - p], [p]])) for p in (0.4, 0.4 * ratio))
    one = jnp.ones(1)
    return Comparison(
        COIN, Samples(None, None, old, one[None], old[1], advantage * one, one, one), new
    )


@pytest.mark.parametrize(
    ("ratio", "advantage", "gain"),
    [(1.1, 2, 2.2), (1.5, 2, 2.4), (0.5, 2, 1), (0.5, -2, -1.6), (1.5, -2, -3)],
)
def test_ppo_clips_only_what_would_gain(ratio, advantage, gain):
    assert -ps.PPO().loss(compared(ratio, advantage), None)[0] == pytest.approx(gain, rel=1e-5)


def test_ppo_kl_pays_for_the_kl_and_raises_its_price_above_the_target():
    algo, kl = ps.PPOKL(target_kl=0.01), 0.6 * np.log(0.6 / 0.4) + 0.4 * np.log(0.4 / 0.6)
    assert algo.loss(compared(1.5, 2), 3.0)[0] == pytest.approx(3 * kl - 3, rel=1e-5)
    prices = [float(algo.after_update(1.0, {"kl": kl})) for kl in (0.1, 0.01, 0.001)]
    assert prices == [2, 1, 0.5]


@pytest.mark.parametrize("rows", [1, 3])
def test_our_product_has_the_gradient_of_a_product(rows, monkeypatch):
    monkeypatch.setattr("polyspan.training.compiling.ONE_ROW_IS_SLOW", True)
    weight, x = np.random.default_rng(0).normal(size=(2, 2, 3, 3))
    weight = weight[:, :rows]
    ours, plain = (
        jax.grad(lambda w, x, f=f: jnp.sin(f(w, x)).sum(), (0, 1))(weight, x)
        for f in (product, jnp.matmul)
    )
    for got, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_rescaling_the_critic_changes_no_value():
    model, rng = Model(ps.PPO(), ps.Single(), "tanh", COIN), np.random.default_rng(0)
    builder = Builder(ps.MLP(), 3, COIN, rng)
    critic = Critic.start(model, builder)
    fit = critic.fit._replace(parameters=builder.layers((3, 8, 1)))
    critic, inputs, ones = (
        Critic(fit, jnp.array([5.0, 2, 3])),
        rng.normal(size=(3, 4)),
        jnp.ones((1, 4)),
    )
    moved = critic.rescaled(Samples(*[None] * 6, jnp.array([90.0, 10, 40, 70]), ones[0]))
    assert moved.moments[0] == pytest.approx(5 + (52.5 - 5) / 4)
    np.testing.assert_allclose(
        moved.values(model, inputs, ones), critic.values(model, inputs, ones), rtol=1e-5
    )


@given(
    st.integers(1, 9), st.integers(1, 9), st.integers(2, 5), st.sampled_from([ps.Span(), ps.LoP()])
)
def test_an_epoch_shows_every_sample_and_keeps_it_in_its_group(lanes, steps, minibatches, method):
    model = Model(ps.PPO(num_envs=lanes, epochs=2, minibatches=minibatches), method, "tanh", COIN)
    order, groups = shuffle(model, np.random.default_rng(0), lanes * steps), model.groups or 1
    for epoch in np.split(order, 2):
        assert set(epoch.ravel()) == set(range(lanes * steps))
    blocks = order.reshape(len(order), groups, -1) // (lanes * steps // groups)
    assert (blocks == np.arange(groups)[:, None]).all()


@given(SEEDS, st.integers(1, 6))
def test_the_ledger_lists_whole_episodes_in_order(seed, steps):
    rng = np.random.default_rng(seed)
    rewards, ended, valid = (
        rng.normal(size=(4 * steps, 3)),
        rng.random((4 * steps, 3)) < 0.3,
        rng.random((4 * steps, 3)) < 0.9,
    )
    skip = [False, True, False]
    ledger, open_, expected = Ledger(np.array(skip)), [[], [], []], []
    eager = Ledger(np.array(skip))
    for chunk in zip(*(np.split(x, 4) for x in (rewards, ended, valid)), strict=True):
        ledger.add(*chunk, stressed=np.zeros(3, bool))
        eager.add(*chunk, stressed=np.zeros(3, bool))
        eager.recent(1)
    assert eager.episodes == ledger.episodes  # to the last bit, whenever they were booked
    for t, lane in zip(*np.nonzero(valid), strict=True):
        open_[lane].append(rewards[t, lane])
        if ended[t, lane]:
            if not skip[lane]:
                expected.append((sum(open_[lane]), len(open_[lane]), valid[: t + 1].sum()))
            open_[lane], skip[lane] = [], False
    assert ledger.steps == valid.sum()
    got = list(zip(*ledger.episodes[:3], strict=True))
    np.testing.assert_allclose(got, expected, atol=1e-9)
