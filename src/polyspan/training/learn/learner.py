"""The on-policy learner: a rollout goes in, and a better actor and critic come out."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.training.compiling import compiled, start_in
from polyspan.training.learn.actor import update_actor
from polyspan.training.learn.critic import Critic, update_critic
from polyspan.training.learn.samples import estimate
from polyspan.training.learn.sgd import Metrics, Trainable, shuffle
from polyspan.training.model import Model
from polyspan.training.networks import Builder
from polyspan.training.transitions import Transitions

# Up to this many samples over all epochs, starting a program costs more than running it.
FEW_SAMPLES = 1024


class LearnerState(NamedTuple):
    actor: Trainable  # all that the method trains
    critic: Critic | None
    algo: Any  # the algorithm's own state

    @classmethod
    def start(cls, model: Model, builder: Builder) -> "LearnerState":
        actor = Trainable.start(model.method.init(builder))
        critic = Critic.start(model, builder) if model.algo.has_critic else None
        return cls(actor, critic, model.algo.init())


class LearningRates(NamedTuple):
    actor: Array
    critic: Array


def learn(
    model: Model,
    state: LearnerState,
    rollout: Transitions,
    minibatches: Array | None,
    rates: LearningRates,
    *,
    run: Callable[[Any], Any] = lambda function: function,
    start: Callable[..., Callable[[], Any]] = partial,
) -> tuple[LearnerState, Metrics]:
    """A pure function. `run` and `start` only say how its three parts are executed."""
    actor, critic, algo = state
    dataset, metrics = run(estimate)(model, actor.parameters, critic, rollout)
    if critic:
        updated_critic = start(update_critic, model, critic, dataset, minibatches, rates.critic)
    actor, algo, actor_metrics = run(update_actor)(
        model, actor, algo, dataset, minibatches, rates.actor
    )
    critic, critic_metrics = updated_critic() if critic else (None, {})
    return LearnerState(actor, critic, algo), metrics | actor_metrics | critic_metrics


def is_small(model: Model, samples: int) -> bool:
    return samples * model.algo.epochs <= FEW_SAMPLES


def learn_on_two_cores(
    model: Model,
    thread: Executor,
    state: LearnerState,
    rollout: Transitions,
    rng: np.random.Generator,
    rates: LearningRates,
) -> tuple[LearnerState, Metrics]:
    """`learn`, compiled. Once the advantages are known, the two updates are independent.

    So the critic's runs beside the actor's, and may still run while the next rollout is collected.
    """
    minibatches = shuffle(model, rng, rollout.valid.size)
    if not state.critic or is_small(model, rollout.valid.size):
        return compiled(learn)(model, state, rollout, minibatches, rates)
    beside = partial(start_in, thread)
    return learn(model, state, rollout, minibatches, rates, run=compiled, start=beside)
