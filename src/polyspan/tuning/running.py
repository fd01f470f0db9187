"""Running the trials of a search, and then the trainings that confirm its winner."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

from polyspan.envs.tasks import Task
from polyspan.errors import PolyspanError
from polyspan.seeds import stream
from polyspan.settings import fields_of
from polyspan.studies.folder import StudyFolder
from polyspan.studies.jobs import Job, JobMaker, Name
from polyspan.studies.pool import Pool
from polyspan.studies.running import announce, open_pool
from polyspan.studies.schedule import run_jobs
from polyspan.studies.sources import Sources
from polyspan.studies.work.base import Result
from polyspan.studies.worker import Outcome
from polyspan.training.config import Settings
from polyspan.tuning.result import SETTINGS, TRIALS, described_values, outcome_of
from polyspan.tuning.space import SearchSpace
from polyspan.tuning.work import ScoredTraining, Trial


class TrialJob(Job):
    """Its result says which values it tried, and stays true whichever trials led to them."""

    @property
    def fingerprint(self) -> dict[str, str]:
        return {**self.settings, **self.code}

    @cached_property
    def program(self) -> None:
        """Each trial compiles programs of its own, so none waits for another's."""


class Runner:
    """Only what the `folder` lacks is run, and the workers start only if there is any."""

    def __init__(
        self,
        task: Task,
        defaults: Settings,
        folder: StudyFolder,
        closing: ExitStack,
        *,
        episodes: int,
        workers: int | None,
        ray: str | None,
        progress: bool,
    ) -> None:
        self.task, self.defaults, self.folder, self.closing = task, defaults, folder, closing
        self.episodes, self.workers, self.ray, self.progress = episodes, workers, ray, progress
        self.maker = JobMaker(Sources(), folder.stored_name)

    @cached_property
    def pool(self) -> Pool:
        pool = open_pool(self.workers, self.ray, self.maker.sources)
        self.closing.callback(pool.close)
        for name in (SETTINGS, TRIALS):  # if we are killed, they must not pass for this search's
            (self.folder.path / name).unlink(missing_ok=True)
        return pool

    def search(self, space: SearchSpace, trials: int, prune: bool) -> list[Result]:
        """Each trial trains with a seed of its own, and all are scored on the same start states."""
        jobs: list[Job] = []
        for number in range(trials):
            settings = replace(self.defaults, seed=self._seed("trials", number))
            scoring = self.episodes, self._seed("scoring trials")
            work = Trial(self.task, settings, *scoring, space, number, prune)
            jobs.append(TrialJob(**fields_of(self._job(f"trial {number}", work))))
        # A trial that raised an error is tried again, since the cause may be gone.
        missing = {job.key for job in jobs if self._state(job) in (None, "failed")}
        if self.progress and (
            changes := self.folder.changes(j for j in jobs if not self._state(j))
        ):
            announce(changes)
        if missing:
            self._say(f"Searching {', '.join(space)}. {len(missing)} of {trials} trials to run.")
            # A trial learns from the same earlier ones however long each takes, so that a search
            # repeats. Leaving out the last few keeps the workers busy beside a slow trial.
            unseen = 2 * (self.pool.slots - 1)
            jobs = [
                replace(job, reads=tuple(jobs[: max(0, number - unseen)]))
                for number, job in enumerate(jobs)
            ]
        while missing:  # the trials after one whose worker died start in the next pass
            for job, result in self._run_trials([job for job in jobs if job.key in missing]):
                missing.remove(job.key)
                values = described_values(result["values"])
                self._say(f"{job.name.method.capitalize()}: {outcome_of(result)} ({values})")
        return self._results(jobs)

    def confirm(self, rivals: Mapping[str, Settings], seeds: int) -> list[list[Result]]:
        """Train each rival on the same fresh seeds, and score it on fresh start states."""
        rows = [
            [
                self._job(
                    f"{label}, training {index}",
                    ScoredTraining(
                        self.task,
                        replace(settings, seed=self._seed("confirming", index)),
                        self.episodes,
                        self._seed("scoring confirmations", index),
                    ),
                )
                for index in range(seeds)
            ]
            for label, settings in rivals.items()
        ]
        if missing := [job for row in rows for job in row if not self._state(job)]:
            self._say(f"Training {' and '.join(rivals)} on {seeds} fresh seeds.")
            for job, outcome in run_jobs(missing, self.pool, self.folder):
                if outcome.result is None:
                    raise _failure(job, outcome)
                self._say(f"{job.name.method.capitalize()}: {outcome_of(outcome.result)}")
        return [self._results(row) for row in rows]

    def _run_trials(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Result]]:
        for job, outcome in run_jobs(jobs, self.pool, self.folder):
            if (result := outcome.result) is None:
                trial: Any = job.work
                if not trial.number:
                    raise _failure(job, outcome)
                result = trial.after(self._results(job.reads)).failed(outcome.error)
                self.folder.store(job, result, None)
            yield job, result

    def _job(self, label: str, work: ScoredTraining) -> Job:
        name = Name("train", str(self.task), label, work.settings.seed)
        return self.maker.job(name, work, self.defaults.steps)

    def _seed(self, purpose: str, index: int = 0) -> int:
        """Far beyond the small seeds that users choose, so that theirs are fresh too."""
        return int(stream(self.defaults.seed, f"tuning: {purpose}", index).integers(2**40, 2**53))

    def _state(self, job: Job) -> str | None:
        return (self.folder.result(job) or {}).get("state")

    def _results(self, jobs: Sequence[Job]) -> list[Result]:
        results = [result for job in jobs if (result := self.folder.result(job))]
        if len(results) < len(jobs):
            raise PolyspanError(f"a result in {self.folder.path} was removed while the search ran")
        return results

    def _say(self, line: str) -> None:
        if self.progress:
            print(line, file=sys.stderr, flush=True)


def _failure(job: Job, outcome: Outcome) -> PolyspanError:
    error = PolyspanError(f"{job.name.method} failed: {outcome.error}")
    error.add_note(outcome.traceback)
    return error
