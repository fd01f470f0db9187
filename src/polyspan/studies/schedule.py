"""Handing jobs to a pool, so that few workers compile each program."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

from polyspan.studies.folder import StudyFolder
from polyspan.studies.jobs import Job
from polyspan.studies.pool import Pool
from polyspan.studies.worker import Outcome

ATTEMPTS = 2  # for a job whose worker dies, which may be no fault of the job's


class Backlog:
    """The jobs that can start, by the program that they compile. Scoring goes under None."""

    def __init__(self) -> None:
        self.ready: dict[Hashable, deque[Job]] = {}
        self.held: dict[int, Hashable] = {}  # the program that each slot compiled last

    def add(self, job: Job) -> None:
        program = (job.name.task, job.name.method) if job.name.kind == "train" else None
        self.ready.setdefault(program, deque()).append(job)

    def take(self, slot: int) -> Job:
        """The slot's own program, else one that nobody has, else scoring, else another's."""

        def cost(program: Hashable) -> int:
            if program is None:
                return 2
            return 0 if program == self.held.get(slot) else 3 if program in taken else 1

        taken = set(self.held.values())
        program = min(self.ready, key=cost)
        if program is not None:
            self.held[slot] = program
        job = self.ready[program].popleft()
        if not self.ready[program]:
            del self.ready[program]
        return job


def run_jobs(jobs: Iterable[Job], pool: Pool, folder: StudyFolder) -> Iterator[tuple[Job, Outcome]]:
    """Run and store `jobs`, and yield each as it ends. One whose policy failed never starts."""
    distinct = {job.key: job for job in jobs}
    backlog, blocked = Backlog(), defaultdict(list)
    for job in distinct.values():
        if job.needs and job.needs.key in distinct:
            blocked[job.needs.key].append(job)
        else:
            backlog.add(job)
    free, deaths = deque(range(pool.slots)), Counter[str]()
    running: dict[Future[Outcome], tuple[int, Job]] = {}
    while backlog.ready or running:
        while backlog.ready and free:
            job = backlog.take(slot := free.popleft())
            policy = folder.policy_path(job.needs).read_bytes() if job.needs else None
            running[pool.submit(slot, job.order(), policy)] = slot, job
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
            if outcome.result is not None:
                folder.store(job, outcome.result, outcome.policy)
                for waiting in blocked.pop(job.key, ()):
                    backlog.add(waiting)
            yield job, outcome._replace(policy=None)  # it is on disk, and need not fill the memory
