"""The two ways to start iterations: one at a time, or many in one compiled program.

An iteration's random numbers depend only on the seed and on its number, so a run can be resumed
anywhere.
"""

from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np

from polyspan.seeds import stream
from polyspan.training.collect.compiled import CompiledCollector
from polyspan.training.iteration import Inputs, Learner, OnPolicy, Outcomes, TrainState, iterations
from polyspan.training.learn.learner import LearningRates, is_small
from polyspan.training.learn.sgd import Metrics, shuffle
from polyspan.training.schedule import Schedule
from polyspan.training.transitions import Transitions

BLOCK = 32  # iterations whose inputs are drawn together, where one program runs many


class Report(NamedTuple):
    iterations: int  # how many ran
    outcomes: Outcomes  # of them all, in NumPy
    rollout: Transitions  # of the last one, like the metrics
    metrics: Metrics


class OneByOne:
    waits = False  # whether the update has finished by the time that `run` returns

    def __init__(self, learner: Learner, schedule: Schedule, seed: int, thread: Executor) -> None:
        self.learner, self.collector = learner, learner.collector
        self.schedule, self.seed, self.thread = schedule, seed, thread

    def run(
        self, state: TrainState, number: int, spent: int, until: float
    ) -> tuple[TrainState, Report]:
        """Run iteration `number`, and perhaps further ones while less than `until` is spent."""
        rng = stream(self.seed, "iterations", number)
        inputs = self._inputs(rng, number, spent, minibatches=rng)
        state, rollout, metrics = self.learner.iterate(self.thread, state, inputs)
        metrics = self._metrics(number, spent, metrics)
        return state, Report(1, Outcomes(*map(np.asarray, Outcomes.of(rollout))), rollout, metrics)

    def _inputs(
        self, rng: np.random.Generator, number: int, spent: int, minibatches: Any
    ) -> Inputs:
        schedule, progress = self.schedule, self.schedule.progress(spent)
        draws = self.collector.draw(rng, progress)
        rates = LearningRates(*map(np.float32, schedule.rates(number, spent)))
        return Inputs(draws, schedule.remaining(spent), minibatches, rates, np.float32(progress))

    def _metrics(self, number: int, spent: int, learned: Metrics) -> Metrics:
        rate = self.schedule.rates(number, spent).actor
        return {"learning_rate": rate, **learned, **self.collector.metrics()}


class InBlocks(OneByOne):
    """For small iterations on a compiled task, where returning to Python would cost the most."""

    collector: CompiledCollector
    waits = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.blocks: dict[int, Inputs] = {}

    def run(
        self, state: TrainState, number: int, spent: int, until: float
    ) -> tuple[TrainState, Report]:
        size, first = self.schedule.rollout_size, number % BLOCK
        wanted = int(np.ceil((min(until, self.schedule.budget) - spent) / size))
        stop = min(first + max(wanted, 1), BLOCK)
        inputs = self._block(number - first, spent - first * size)
        state, rollout, metrics, stacked = iterations(
            self.collector.setup, state, inputs, np.int32(first), np.int32(stop)
        )
        if stop == BLOCK:  # draw the next block while the program runs
            self._block(number - first + BLOCK, spent + (BLOCK - first) * size)
        later = stop - first - 1
        outcomes = (np.asarray(x)[first:stop].reshape(-1, x.shape[-1]) for x in stacked)
        metrics = self._metrics(number + later, spent + later * size, metrics)
        return state, Report(stop - first, Outcomes(*outcomes), rollout, metrics)

    def _block(self, number: int, spent: int) -> Inputs:
        if number not in self.blocks:
            rng, size = stream(self.seed, "iterations", number), self.schedule.rollout_size
            each = [
                self._inputs(
                    rng, number + i, spent + i * size, shuffle(self.collector.model, rng, size)
                )
                for i in range(BLOCK)
            ]
            self.blocks = {number: jax.tree.map(lambda *parts: np.array(parts), *each)}
        return self.blocks[number]


def dispatcher(learner: Learner, schedule: Schedule, seed: int, thread: Executor) -> OneByOne:
    """A block needs to know beforehand how much of the budget each iteration spends."""
    size = schedule.rollout_size if schedule.in_steps else 0
    in_blocks = (
        isinstance(learner, OnPolicy)
        and isinstance(learner.collector, CompiledCollector)
        and size
        and is_small(learner.model, size)
    )
    return (InBlocks if in_blocks else OneByOne)(learner, schedule, seed, thread)
