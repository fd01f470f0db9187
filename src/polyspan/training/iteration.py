"""One iteration of training: collect a rollout, then learn from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from polyspan.arrays import Array
from polyspan.training.collect.base import Collector, Remaining
from polyspan.training.collect.compiled import Setup, collect
from polyspan.training.collect.scaling import Scaling
from polyspan.training.compiling import compiled
from polyspan.training.learn.learner import LearnerState, LearningRates, learn, learn_on_two_cores
from polyspan.training.learn.sgd import Metrics
from polyspan.training.networks import Builder
from polyspan.training.transitions import Transitions


class TrainState(NamedTuple):
    """All that one iteration hands to the next. Its paths are the names in a checkpoint."""

    learner: Any  # in the learner's own form; its `actor.parameters` are what the method trains
    scaling: Scaling
    episodes: Any  # those under way, in the collector's own form


class Inputs(NamedTuple):
    """What an iteration takes beside the state: its random numbers, and its place in the schedule.

    They are drawn in NumPy. A generator inside the programs would be most of what is compiled.
    """

    draws: Any
    remaining: Remaining
    minibatches: Any  # their indices, or the generator from which `learn` draws them
    rates: LearningRates
    progress: Array  # from 0 to 1


class Outcomes(NamedTuple):
    """What the episode statistics need of one or more rollouts. Each array is (steps, envs)."""

    rewards: Array
    terminated: Array
    truncated: Array
    valid: Array

    @classmethod
    def of(cls, rollout: Transitions) -> "Outcomes":
        return cls(rollout.rewards, rollout.terminated, rollout.truncated, rollout.valid)


class Learner(ABC):
    """How rollouts become a better actor. The on-policy algorithms share one; SAC has its own."""

    def __init__(self, collector: Collector) -> None:
        self.collector, self.model = collector, collector.model

    @abstractmethod
    def start(self, builder: Builder) -> Any:
        """The learner's part of the first `TrainState`."""

    @abstractmethod
    def weights(self, state: Any) -> Any:
        """The arrays of that part which must stay finite."""

    @abstractmethod
    def iterate(
        self, thread: Executor, state: TrainState, inputs: Inputs
    ) -> tuple[TrainState, Transitions, Metrics]:
        """Collect a rollout and learn. A second program can be started from `thread`."""


class OnPolicy(Learner):
    def start(self, builder: Builder) -> LearnerState:
        return LearnerState.start(self.model, builder)

    def weights(self, state: LearnerState) -> Any:
        return state.actor.parameters, state.critic and state.critic.network.parameters

    def iterate(
        self, thread: Executor, state: TrainState, inputs: Inputs
    ) -> tuple[TrainState, Transitions, Metrics]:
        learn = partial(learn_on_two_cores, self.model, thread)
        return iteration(self.collector.collect, learn, state, inputs)


def iteration(
    collect: Callable[..., tuple[Scaling, Any, Transitions]],
    learn: Callable[..., tuple[LearnerState, Metrics]],
    state: TrainState,
    inputs: Inputs,
) -> tuple[TrainState, Transitions, Metrics]:
    """It is pure, unless `collect` steps environments on the host."""
    parameters = state.learner.actor.parameters
    scaling, episodes, rollout = collect(
        parameters, state.scaling, state.episodes, inputs.draws, inputs.remaining
    )
    learner, metrics = learn(state.learner, rollout, inputs.minibatches, inputs.rates)
    return TrainState(learner, scaling, episodes), rollout, metrics


@compiled
def iterations(
    setup: Setup, state: TrainState, inputs: Inputs, first: Array, stop: Array
) -> tuple[TrainState, Transitions, Metrics, Outcomes]:
    """Iterations `first` to `stop` of the stacked `inputs`, in one program.

    Return the last one's state, rollout and metrics, and the stacked outcomes of all.
    """
    # Under `jit`, finding the shapes and building the loop share one trace.
    one = jax.jit(partial(iteration, partial(collect, setup), partial(learn, setup.model)))

    def run(index: Array, state: TrainState) -> tuple[TrainState, Transitions, Metrics]:
        return one(state, jax.tree.map(lambda stacked: stacked[index], inputs))

    def body(index: Array, carry: Any) -> Any:
        state, _, _, outcomes = carry
        state, rollout, metrics = run(index, state)
        outcomes = jax.tree.map(lambda x, y: x.at[index].set(y), outcomes, Outcomes.of(rollout))
        return state, rollout, metrics, outcomes

    _, rollout, metrics = jax.tree.map(jnp.zeros_like, jax.eval_shape(run, first, state))
    count = len(inputs.rates.actor)
    outcomes = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), Outcomes.of(rollout))
    return jax.lax.fori_loop(first, stop, body, (state, rollout, metrics, outcomes))
