"""The training loop of one policy: iterate, count, log and keep, until the budget is spent."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from polyspan.errors import SimulationError
from polyspan.training.dispatch import Report, dispatcher
from polyspan.training.job import Job, LoopState
from polyspan.training.result import sample_size
from polyspan.training.run.logger import Logger


def train_policy(
    job: Job,
    state: LoopState,
    logger: Logger,
    keep: Callable[[LoopState], None],
    checkpoint_due: Callable[[], bool],
) -> LoopState:
    """`keep` is given each state that is known to be sound, once the logger has caught up."""
    unlogged: list[tuple[LoopState, Report, bool]] = []

    def log_and_keep() -> None:
        # Reading metrics blocks until the update finishes, so we read them one iteration late.
        if unlogged:
            state, report, row_due = unlogged.pop()
            _check_weights(job, state, logger)
            if row_due or logger.callback:
                logger.log(report.metrics | job.distances(state), row_due)
            keep(state)

    with ThreadPoolExecutor(1) as thread:
        iterations = dispatcher(job.learner, job.schedule, job.settings.seed, thread)
        logger.steps += job.take_unseen_steps()
        try:
            while not logger.stopped and (logger.spent < job.until or not logger.rows + unlogged):
                # One program may run many iterations, up to the next row or callback.
                until = 0 if logger.callback else logger.next_row_at - job.began
                spent = logger.spent - job.began
                train, report = iterations.run(state.train, int(state.iteration), spent, until)
                log_and_keep()

                _check_rollout(job, train.scaling.moments, report, logger)
                tally = logger.count(
                    state.tally, report.outcomes, job.role.new_anchor and logger.marks_anchors
                )
                logger.steps += job.take_unseen_steps()
                row_due = logger.spent >= min(logger.next_row_at, job.until)
                samples = state.samples
                if row_due and report.outcomes.valid.any():
                    sample = report.rollout.subsample(sample_size(job.model.step))
                    samples = (sample, *samples[:-1])
                    if not job.role.new_anchor:
                        diagnostics, distribution = logger.diagnostics, job.model.distribution
                        diagnostics.check_actions(distribution, sample, job.is_residual)
                state = LoopState(train, state.iteration + report.iterations, tally, samples)
                unlogged.append((state, report, row_due))
                if logger.callback or checkpoint_due() or iterations.waits:
                    log_and_keep()
        finally:  # the last iteration before a failure is the one most wanted
            log_and_keep()
    return state


def _check_rollout(job: Job, moments: object, report: Report, logger: Logger) -> None:
    if not _is_finite((moments, report.outcomes.rewards)):
        raise SimulationError(
            f"{job.task} gave a NaN or an infinity between the steps {logger.steps:,} and "
            f"{logger.steps + report.outcomes.valid.sum():,} of training"
        )


def _check_weights(job: Job, state: LoopState, logger: Logger) -> None:
    if not _is_finite(job.learner.weights(state.train.learner)):
        raise SimulationError(
            f"the weights are not finite after {logger.steps:,} steps; lower the learning rate"
        )


def _is_finite(tree: object) -> bool:
    return all(np.isfinite(np.asarray(array)).all() for array in jax.tree.leaves(tree))
