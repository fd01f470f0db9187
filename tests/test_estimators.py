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
from polyspan.policy.step import PolicyStep
from polyspan.training.algorithms.base import NewPolicy
from polyspan.training.compiling import product
from polyspan.training.config import resolve
from polyspan.training.iteration import Outcomes
from polyspan.training.learn.actor import actor_loss
from polyspan.training.learn.advantages import advantages
from polyspan.training.learn.critic import Critic
from polyspan.training.learn.samples import estimate
from polyspan.training.learn.sgd import shuffle
from polyspan.training.model import Model
from polyspan.training.networks import Builder
from polyspan.training.run.episodes import EpisodeStatistics, Tally
from polyspan.training.transitions import Samples, Transitions

COIN = Distribution((), (2,))
SEEDS = st.integers(0, 2**32)


def model_of(algo, method):
    return Model("tanh", COIN, algo, method, PolicyStep(3, COIN))


@given(SEEDS, st.floats(0, 1), st.floats(0, 1))
def test_gae_is_the_discounted_sum_of_td_errors_within_an_episode(seed, gamma, gae_lambda):
    rng = np.random.default_rng(seed)
    rewards, values, next_values = rng.normal(size=(3, 9, 2)).astype(np.float32)
    terminated, truncated = rng.random((2, 9, 2)) < 0.2
    valid = rng.random((9, 2)) < 0.9
    rollout = Transitions(*[None] * 5, rewards, terminated, truncated, valid)
    expected = np.zeros((9, 2))
    for start, env in np.ndindex(9, 2):
        for t in range(start, 9):
            if not valid[t, env]:
                break
            later = 0 if terminated[t, env] else next_values[t, env]
            error = rewards[t, env] + gamma * later - values[t, env]
            expected[start, env] += (gamma * gae_lambda) ** (t - start) * error
            if terminated[t, env] or truncated[t, env]:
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
    rollout = Transitions(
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
    model = model_of(algo, ps.Single())
    actor = Actor((Layer(logits.T[None], np.zeros((1, 2))),), np.zeros((1, 0)))
    samples = estimate(model, actor, None, rollout)[0].minibatch()
    gradient = jax.grad(lambda a: actor_loss(model, None, a, samples)[0])(actor)
    exact = jax.grad(objective)(logits)
    assert np.abs(exact).min() > 0.01
    np.testing.assert_allclose(-gradient.layers[0].weight[0].T, exact, atol=1e-5)


def compared(ratio, advantage):
    """One sample of an action whose chance was 0.4 and is now `ratio` times that."""
    old, new = (jnp.log(jnp.array([[1 - p], [p]])) for p in (0.4, 0.4 * ratio))
    one = jnp.ones(1)
    return NewPolicy(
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
    model, rng = model_of(ps.PPO(), ps.Single()), np.random.default_rng(0)
    builder = Builder(ps.MLP(), 3, COIN, rng)
    critic = Critic.start(model, builder)
    fit = critic.network._replace(parameters=builder.layers((3, 8, 1)))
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
    st.integers(1, 9),
    st.integers(1, 9),
    st.integers(2, 5),
    st.sampled_from([ps.Ensemble(anchors=2), ps.LoP()]),
)
def test_an_epoch_shows_every_sample_and_keeps_it_in_its_group(
    num_envs, steps, minibatches, method
):
    model = model_of(ps.PPO(num_envs=num_envs, epochs=2, minibatches=minibatches), method)
    order, groups = shuffle(model, np.random.default_rng(0), num_envs * steps), model.groups or 1
    for epoch in np.split(order, 2):
        assert set(epoch.ravel()) == set(range(num_envs * steps))
    blocks = order.reshape(len(order), groups, -1) // (num_envs * steps // groups)
    assert (blocks == np.arange(groups)[:, None]).all()


@given(SEEDS, st.integers(1, 6))
def test_the_statistics_list_whole_episodes_in_order(seed, steps):
    rng = np.random.default_rng(seed)
    rewards, ended, valid = (
        rng.normal(size=(4 * steps, 3)),
        rng.random((4 * steps, 3)) < 0.3,
        rng.random((4 * steps, 3)) < 0.9,
    )
    skip = [False, True, False]
    open_, expected, outcomes = [[], [], []], [], Outcomes(rewards, ended, ended & False, valid)
    at_once, in_parts, tally = EpisodeStatistics(), EpisodeStatistics(), Tally.start(np.array(skip))
    at_once.add(tally, outcomes, 0, False)
    for first in range(0, 4 * steps, steps):
        part = Outcomes(*(x[first : first + steps] for x in outcomes))
        tally = in_parts.add(tally, part, valid[:first].sum(), False)
    assert in_parts.columns == at_once.columns  # to the last bit
    for t, env in zip(*np.nonzero(valid), strict=True):
        open_[env].append(rewards[t, env])
        if ended[t, env]:
            if not skip[env]:
                expected.append((sum(open_[env]), len(open_[env]), valid[: t + 1].sum()))
            open_[env], skip[env] = [], False
    got = list(zip(*(at_once.columns[k] for k in ("returns", "lengths", "ended_at")), strict=True))
    np.testing.assert_allclose(got, expected, atol=1e-9)
