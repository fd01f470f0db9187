"""The learner: a rollout goes in, and better anchors come out.

Once the advantages are known, the actor's and the critic's updates are independent. They are
two programs, started from two threads, so that they run on two cores; the critic's may still be
running while the next rollout is collected.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array
from polyspan.policy.network import Actor
from polyspan.training.advantages import advantages
from polyspan.training.algorithms.base import Comparison
from polyspan.training.compiling import compiled
from polyspan.training.critic import Critic, fit_critic
from polyspan.training.descent import Fit, Metrics, descend, shuffle
from polyspan.training.model import Model
from polyspan.training.networks import Builder
from polyspan.training.rollout import Rollout, Samples


class Learner:
    saved = ("fit", "algo_state", "actor", "critic")

    def __init__(self, model: Model, builder: Builder, thread: ThreadPoolExecutor) -> None:
        self.model, self.thread = model, thread
        parameters = model.method.init(builder)
        self.actor: Actor = model.method.actor(parameters)
        self.fit = Fit.start(model, parameters)
        self.algo_state = model.algo.init()
        self._metrics: Metrics = {}
        self.critic = Critic.start(model, builder) if model.algo.has_critic else None

    @property
    def critic(self) -> Critic | None:
        return self._critic.result()[0]

    @critic.setter
    def critic(self, critic: Critic | None) -> None:
        self._critic: Future[tuple[Critic | None, Metrics]] = Future()
        self._critic.set_result((critic, {}))

    def update(self, rollout: Rollout, rate: float, rng: np.random.Generator) -> None:
        model, step_size = self.model, np.float32(rate)
        order, critic = shuffle(model, rng, rollout.valid.size), self.critic
        samples, estimated = estimate(model, self.fit.parameters, critic, rollout)
        if critic:
            self._critic = self.thread.submit(fit_critic, model, critic, samples, order, step_size)
        self.fit, self.algo_state, self.actor, fitted = fit_actor(
            model, self.fit, self.algo_state, samples, order, step_size
        )
        self._metrics = estimated | fitted

    def restart(self) -> None:
        self.fit = Fit.start(self.model, self.fit.parameters)

    def metrics(self) -> dict[str, float]:
        """Those of the last update. This waits for it to finish."""
        return {k: float(v) for k, v in (self._metrics | self._critic.result()[1]).items()}


@compiled
def estimate(
    model: Model, parameters: Any, critic: Critic | None, rollout: Rollout
) -> tuple[Samples, Metrics]:
    algo, (steps, lanes) = model.algo, rollout.rewards.shape

    def by_step(columns: Array) -> Array:
        return columns.reshape(lanes, steps).T

    flat = jax.tree.map(_columns, rollout)
    bonus = model.method.bonus(model, parameters, flat)
    if bonus is not None:
        rollout = rollout._replace(rewards=rollout.rewards + by_step(bonus))
    values = next_values = jnp.zeros_like(flat.rewards)
    if critic:
        values = critic.values(model, flat.inputs, flat.points)
        next_values = critic.values(model, flat.next_inputs, flat.points)
    gains = _columns(
        advantages(rollout, by_step(values), by_step(next_values), algo.gamma, algo.gae_lambda)
    )

    log_probabilities = model.distribution.log_probability(jnp, flat.outputs, flat.actions)
    valid = flat.valid.astype(gains.dtype)
    samples = Samples(
        flat.inputs,
        flat.points,
        flat.outputs,
        flat.actions,
        log_probabilities,
        gains,
        gains + values,
        valid,
    )

    def variance(x: Array) -> Array:
        return samples.mean((x - samples.mean(x)) ** 2) + 1e-24

    metrics = {}
    if critic:
        metrics["value"] = samples.mean(values)
        metrics["explained_variance"] = 1 - variance(gains) / variance(samples.targets)
    if algo.normalise_advantages:
        samples = samples._replace(
            advantages=(gains - samples.mean(gains)) / variance(gains) ** 0.5
        )
    return samples, metrics


def _columns(array: Array) -> Array:
    """From (steps, ..., lanes) to (..., samples), lane after lane."""
    return jnp.moveaxis(array, 0, -1).reshape(*array.shape[1:-1], array.shape[0] * array.shape[-1])


def actor_loss(model: Model, state: Any, parameters: Any, batch: Samples) -> tuple[Array, Metrics]:
    algo, distribution = model.algo, model.distribution
    act = model.acting(jnp, model.method.actor(parameters), batch.points)
    outputs = act(batch.inputs, batch.points)
    policy_loss, metrics = algo.loss(Comparison(distribution, batch, outputs), state)
    entropy = batch.mean(distribution.entropy(jnp, outputs))
    penalty, own = model.method.penalty(model, parameters, batch, outputs)
    loss = policy_loss + penalty
    if algo.entropy_bonus:
        loss -= algo.entropy_bonus * entropy
    if algo.bound_penalty and any(distribution.bounded):
        loss += algo.bound_penalty * batch.mean(distribution.overshoot(jnp, outputs))
    return loss, {"policy_loss": policy_loss, "entropy": entropy, **metrics, **own}


@compiled
def fit_actor(
    model: Model, fit: Fit, state: Any, samples: Samples, order: Array, rate: Array
) -> tuple[Fit, Any, Actor, Metrics]:
    loss = partial(actor_loss, model, state)
    fit, metrics = descend(model, loss, fit, samples, order, rate)
    return fit, model.algo.after_update(state, metrics), model.method.actor(fit.parameters), metrics
