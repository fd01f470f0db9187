"""Handing jobs to a pool, so that few workers compile each program."""

import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

from polyspan.studies.folder import StudyFolder
from polyspan.studies.jobs import Job
from polyspan.studies.pool import Pool
from polyspan.studies.work.base import Result
from polyspan.studies.worker import Outcome, run_work

ATTEMPTS = 2  # for a job whose worker dies, which may be no fault of the job's


class Backlog:
    """The jobs that can start, by the program that they compile. Scoring goes under None."""

    def __init__(self) -> None:
        self.ready: dict[str | None, deque[Job]] = {}
        self.held: dict[int, str] = {}  # the program that each slot ran last
        self.compiled: set[str | None] = set()  # the programs that are in the compile cache

    def add(self, job: Job) -> None:
        self.ready.setdefault(job.program, deque()).append(job)

    def take(self, slot: int) -> Job:
        """The job that needs the least compiling. Training is longest, so it goes first."""

        def rank(program: str | None) -> int:
            if program is None:
                return 3
            if program == self.held.get(slot):
                return 0
            if program not in taken:
                return 1
            return 2 if program in self.compiled else 4  # or another slot is compiling it now

        taken = set(self.held.values())
        program = min(self.ready, key=rank)
        if program is not None:
            self.held[slot] = program
        job = self.ready[program].popleft()
        if not self.ready[program]:
            del self.ready[program]
        return job


def run_jobs(jobs: Iterable[Job], pool: Pool, folder: StudyFolder) -> Iterator[tuple[Job, Outcome]]:
    """Run and store `jobs`, and yield each as it ends. One that needs a failed job never starts."""
    distinct = {job.key: job for job in jobs}
    backlog, blocked = Backlog(), defaultdict[str, list[Job]](list)

    def release(jobs: Iterable[Job]) -> Iterator[tuple[Job, Outcome]]:
        for job in jobs:
            if failures := [each.failure for each in job.identities if each.failure]:
                yield job, Outcome(None, None, *failures[0])
            else:
                backlog.add(job)

    def policy_of(job: Job) -> bytes | None:
        return folder.policy_path(job.needs).read_bytes() if job.needs else None

    def results_for(job: Job) -> list[Result]:
        results = [result for each in job.reads if (result := folder.result(each))]
        assert len(results) == len(job.reads), "a result was removed while the study ran"
        return results

    def unblocked_by(key: str) -> Iterator[Job]:
        for job in blocked.pop(key, ()):
            awaited[job.key].remove(key)
            if not awaited[job.key]:
                yield job

    awaited = {
        key: {each for each in job.waits_for if each in distinct} for key, job in distinct.items()
    }
    for job in distinct.values():
        for key in awaited[job.key]:
            blocked[key].append(job)
    yield from release([job for job in distinct.values() if not awaited[job.key]])
    free, deaths = deque(range(pool.slots)), Counter[str]()
    running: dict[Future[Outcome], tuple[int, Job]] = {}
    while backlog.ready or running:
        while backlog.ready and free:
            job = backlog.take(slot := free.popleft())
            running[pool.submit(slot, job.order(results_for(job)), policy_of(job))] = slot, job
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            slot, job = running.pop(future)
            free.appendleft(slot)  # before any slot that has not started a worker yet
            if death := future.exception():
                deaths[job.key] += 1
                if deaths[job.key] < ATTEMPTS:
                    backlog.add(job)
                else:
                    yield job, Outcome(error="its worker died twice", traceback=str(death))
                continue
            outcome = future.result()
            if outcome.other_environment and pool.is_local:
                warnings.warn(f"Jobs run in this process, since {outcome.error}.", stacklevel=1)
                outcome = run_work(job.work.after(results_for(job)), job.identities, policy_of(job))
            if outcome.result is not None:
                folder.store(job, outcome.result, outcome.policy)
                backlog.compiled.add(job.program)
                yield from release(unblocked_by(job.key))
            yield job, outcome._replace(policy=None)  # it is on disk, and need not fill the memory
