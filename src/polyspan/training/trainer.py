"""A run as a series of stages, each of which trains or scores a policy.

The stages share one budget, log and checkpoint. A resumed run goes through the same code again,
and each stage that was finished then returns its stored result at once.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.compatibility import wrapper_effects
from polyspan.envs.episodes import run_episodes
from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.policy.policy import Policy
from polyspan.training.config import Settings
from polyspan.training.environments import Environments
from polyspan.training.job import Job, LoopState, Role
from polyspan.training.loop import train_policy
from polyspan.training.run.checkpoint import Arrays, Checkpoint
from polyspan.training.run.checkpointer import Checkpointer
from polyspan.training.run.logger import Logger, Mark
from polyspan.training.run.trees import named_arrays, rebuilt
from polyspan.training.transitions import Transitions

WRAPPER_SECONDS = 1.0  # between two looks at the wrappers, each of which asks every worker


class Trainer:
    def __init__(
        self,
        settings: Settings,
        origin: Mapping[str, Any],
        environments: Environments,
        logger: Logger,
        checkpointer: Checkpointer,
        resumed: Checkpoint | None = None,
    ) -> None:
        self.settings, self.origin, self.environments = settings, origin, environments
        self.logger, self.checkpointer, self.resumed = logger, checkpointer, resumed
        self.large_bounds = resumed.large_bounds if resumed else True
        self.stages: tuple[Arrays, ...] = ()  # the results so far
        self.began = resumed.began if resumed else 0  # what those stages spent of the budget
        self.so_far: Policy | None = None  # what a failure leaves, once a first policy is trained
        self.limit: int | None = None  # the task's time limit
        if resumed and "wrapper_effects" in resumed.origin:
            self.origin = {**origin, "wrapper_effects": resumed.origin["wrapper_effects"]}
        self._wrappers_noted = -math.inf
        self._unfinished: tuple[Job, LoopState] | None = None

    def train(
        self, task: Task, until: int, role: Role, settings: Settings | None = None
    ) -> tuple[Policy, Transitions]:
        """Train a policy until so much of the budget is spent, and return it with a sample.

        `settings` take the place of the run's own in this stage.
        """
        seed = (self.settings.seed + 2**32 * len(self.stages)) % 2**63
        settings = replace(settings or self.settings, seed=seed)
        envs = self.environments.for_training(task, settings, max(until - self.began, 1))
        self.limit = envs.limit
        job = Job(
            task,
            envs,
            settings,
            role,
            began=self.began,
            until=until,
            large_bounds=self.large_bounds,
        )
        template = job.result(job.first_state())
        trained = rebuilt(template, self._stage(lambda: named_arrays(job.result(self._loop(job)))))
        policy = job.policy(trained)
        if not self.environments.policy:
            self.environments.policy = replace(policy, origin=self.origin)
        self.keep(self.so_far or policy)
        return policy, trained.sample

    def score(self, policy: Policy, task: Task, points: Array, seeds: Sequence[int]) -> Array:
        """The return of an episode for each seed and column of `points`; NaN where one broke.

        A task with `systems` runs each episode on its own one of them.
        """

        def returns() -> Arrays:
            self._finish_episode()
            results, described = [], replace(policy, origin={**self.origin, **policy.origin})
            for part, which in _parts(task, len(seeds), self.settings.algo.num_envs):
                envs = self.environments.for_scoring(part, len(seeds[which]), self.settings)
                options: dict[str, Any] = dict(sample=task.sampled)
                options |= dict(points=points[:, which], cut_at=self.episode_length or math.inf)
                results += run_episodes(envs, described, seeds[which], **options)
                self.logger.steps += envs.unseen_steps
            self.logger.steps += sum(episode.length for episode in results)
            return {"returns": np.array([episode.total for episode in results])}

        return self._stage(returns)["returns"]

    @property
    def episode_length(self) -> int:
        """The length at which scoring cuts an episode to stay in the budget, or 0 if unknown."""
        lengths = np.array(self.logger.episodes.columns["lengths"])
        plain = np.array(self.logger.episodes.columns["stressed"]) == 0
        return self.limit or int(lengths.max(where=plain, initial=0))

    def keep(self, policy: Policy) -> None:
        """From now on, a checkpoint or a failure leaves this policy."""
        self.so_far = policy
        if self.logger.rows and len(self.stages) >= len(
            self.resumed.stages if self.resumed else ()
        ):
            self._keep(lambda: policy, lambda: ({}, {}))

    def with_history(self, policy: Policy, mark: Mark | None = None, **marks: bool) -> Policy:
        """`policy` with the run's origin and history."""
        mark = mark or self.logger.mark()
        origin = {**self.origin, **policy.origin, **marks}
        if not math.isnan(recent := self.logger.recent_return(mark)):
            origin["training_return"] = recent
        return replace(policy, origin=origin, history=self.logger.history(mark))

    def _stage(self, compute: Callable[[], Arrays]) -> Arrays:
        stored = self.resumed.stages[len(self.stages) :] if self.resumed else ()
        self.stages = (*self.stages, stored[0] if stored else compute())
        if not stored:
            self.began, self.resumed = self.logger.spent, None
        return self.stages[-1]

    def _loop(self, job: Job) -> LoopState:
        def keep(state: LoopState) -> None:
            so_far = self.so_far
            if job.envs.wrappers and time.monotonic() > self._wrappers_noted + WRAPPER_SECONDS:
                self._note_wrappers(job)
            self._keep(lambda: so_far or job.policy(job.result(state)), lambda: job.stored(state))

        state = job.first_state()
        if self.resumed and self.resumed.state:
            try:
                state = job.restored(self.resumed.state, self.resumed.simulator)
            except (ValueError, KeyError) as error:
                raise InputError(f"the checkpoint does not fit this run: {error}") from error
            keep(state)
        state = train_policy(job, state, self.logger, keep, self.checkpointer.due)
        self._note_wrappers(job)
        self._unfinished = job, state
        return state

    def _note_wrappers(self, job: Job) -> None:
        """Only the first stage counts, since the later ones freeze the wrappers' statistics."""
        if job.envs.wrappers and not self.stages:
            self.origin = {**self.origin, "wrapper_effects": wrapper_effects(job.envs)}
            self._wrappers_noted = time.monotonic()

    def _keep(self, policy: Callable[[], Policy], stored: Callable[[], tuple[Any, Any]]) -> None:
        mark, stages, began = self.logger.mark(), self.stages, self.began

        def latest() -> tuple[Policy, Checkpoint]:
            result = self.with_history(policy(), mark, unfinished=True)
            assert result.history
            progress = stages, began, *stored(), self.large_bounds
            return result, Checkpoint(self.origin, result.history, *progress)

        self.checkpointer.keep(latest)

    def _finish_episode(self) -> None:
        """An environment object cannot be opened anew, and may forbid a reset in mid-episode."""
        if self._unfinished:
            (job, state), self._unfinished = self._unfinished, None
            self.logger.steps += job.finish_episode(state, self.episode_length)


def _parts(task: Task, episodes: int, num_envs: int) -> list[tuple[Task, slice]]:
    """A user's simulator is never opened more often at once than training opens it."""
    if not task.systems or task.family:
        return [(task, slice(None))]
    slices = (slice(first, first + num_envs) for first in range(0, episodes, num_envs))
    return [(replace(task, systems=task.systems[each]), each) for each in slices]
