"""The learner: a rollout goes in, and better anchors come out.

Once the advantages are known, the actor's and the critic's updates are independent. They are
two programs, started from two threads, so that they run on two cores; the critic's may still be
running while the next rollout is collected. With few samples, starting a program costs more than
running it, and all is one program.
"""

from collections.abc import Callable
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
from polyspan.training.compiling import compiled, on_this_device
from polyspan.training.critic import Critic, fit_critic
from polyspan.training.descent import Fit, Metrics, descend, shuffle
from polyspan.training.model import Model
from polyspan.training.networks import Builder
from polyspan.training.packing import Rows
from polyspan.training.rollout import Rollout, Samples

FEW_SAMPLES = 1024  # over all epochs


class Learner:
    saved = ("fit", "algo_state", "actor", "critic")

    def __init__(self, model: Model, builder: Builder, thread: ThreadPoolExecutor) -> None:
        self.model, self.thread = model, thread
        parameters = model.method.init(builder)
        self.actor: Actor = model.method.actor(parameters)
        self.fit = Fit.start(model, parameters)
        self.algo_state = model.algo.init()
        self._metrics: tuple[Metrics, ...] = ()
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
        if critic and rollout.valid.size * model.algo.epochs > FEW_SAMPLES:
            rows, estimated = compiled(prepare)(model, self.fit.parameters, critic, rollout)
            passes, aside = (rows, order, step_size), on_this_device(compiled(fit_critic))
            self._critic = self.thread.submit(aside, model, critic, *passes)
            self.fit, self.algo_state, self.actor, fitted = compiled(fit_actor)(
                model, self.fit, self.algo_state, *passes
            )
            self._metrics = estimated, fitted
        else:
            self.fit, self.algo_state, self.actor, self.critic, self._metrics = compiled(fit_both)(
                model, self.fit, self.algo_state, critic, rollout, order, step_size
            )

    def restart(self) -> None:
        self.fit = Fit.start(self.model, self.fit.parameters)

    def metrics(self) -> Callable[[], dict[str, float]]:
        """A way to read those of the last update, which waits for it to finish."""
        known, critic = self._metrics, self._critic

        def read() -> dict[str, float]:
            parts = (*known, critic.result()[1])
            return {name: np.asarray(x).item() for part in parts for name, x in part.items()}

        return read


def prepare(
    model: Model, parameters: Any, critic: Critic | None, rollout: Rollout
) -> tuple[Rows, Metrics]:
    samples, metrics = estimate(model, parameters, critic, rollout)
    return Rows.of(samples), metrics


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
    rows = jnp.moveaxis(array, -1, 0)
    return rows.reshape(array.shape[0] * array.shape[-1], *array.shape[1:-1]).T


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


def fit_actor(
    model: Model, fit: Fit, state: Any, rows: Rows, order: Array | None, rate: Array
) -> tuple[Fit, Any, Actor, Metrics]:
    loss = partial(actor_loss, model, state)
    fit, metrics = descend(model, loss, fit, rows, order, rate)
    return fit, model.algo.after_update(state, metrics), model.method.actor(fit.parameters), metrics


def fit_both(
    model: Model,
    fit: Fit,
    state: Any,
    critic: Critic | None,
    rollout: Rollout,
    order: Array | None,
    rate: Array,
) -> tuple[Fit, Any, Actor, Critic | None, tuple[Metrics, ...]]:
    rows, estimated = prepare(model, fit.parameters, critic, rollout)
    critic, judged = fit_critic(model, critic, rows, order, rate) if critic else (None, {})
    fit, state, actor, fitted = fit_actor(model, fit, state, rows, order, rate)
    return fit, state, actor, critic, (estimated, fitted, judged)
