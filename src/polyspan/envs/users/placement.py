"""Deciding how many instances of a user's environment to open, and in which processes.

The decision rests on a few steps of spare instances. Those are then dropped, since they may
remember the steps. As many steps are taken whatever is decided, so a run does not depend on it.
"""

import logging
import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from polyspan.cores import usable_cores
from polyspan.envs.users.generators import SWAP_SECONDS
from polyspan.envs.users.interface import ONE_INSTANCE, Factory, made_again
from polyspan.envs.users.probing import Trace, differ, distance, probe
from polyspan.envs.users.serial import SerialVecEnv
from polyspan.envs.users.transfer import UNPICKLABLE, pack
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError, PolyspanError

STEPS = 6  # of a spare instance
CONFIRMATIONS = 4  # a random environment seldom passes for a shared simulator this many more times
ROUND_TRIP_SECONDS = 60e-6  # what each further process adds to a step of all environments
BYTE_SECONDS = 0.7e-9  # for an observation to come from a worker
START_SECONDS = 0.5  # what workers must save over the whole run
# If a step of all environments takes less than this, this process steps a share of them, so that
# no core falls asleep. Slower ones all go to workers, where a hang or a crash can be caught.
LIGHT_SECONDS = 1.5e-3
SHARED = "instances of the environment disturb one another, so they share a simulator or a global"

log = logging.getLogger("polyspan")


def open_placed(sources: list[Factory], num_envs: int, steps: int, workers: int | None) -> VecEnv:
    """Open environments for work of `steps`, from one factory or from one for each."""
    factories = sources * (num_envs // len(sources))
    spares = _Spares(factories)
    transfer = BYTE_SECONDS * spares.model.observation_space.width * spares.model.dtype().nbytes
    processes = workers
    if processes is None:
        processes = _processes(spares.seconds - transfer, num_envs, steps)
    apart = workers is not None and workers >= num_envs
    # A worker will run STEPS of its own. Without one, the pair runs them.
    beside = spares.trace_beside(STEPS if processes else STEPS * 3 // 2, apart)
    repeats = not any(differ(spares.alone[name], beside[name]) for name in beside)
    envs = None
    if not repeats and spares.disturb(beside, apart):
        remedy = f"If they share it only within a process, workers={num_envs} keeps them apart"
        if apart or len(sources) > 1:
            raise InputError(f"{SHARED}; {ONE_INSTANCE}" + f". {remedy}" * (not apart))
        log.warning("Only one instance is used: %s. %s.", SHARED, remedy)
        factories = factories[:1]
    elif processes:
        joining = workers is None and spares.seconds * num_envs < LIGHT_SECONDS
        try:
            envs = spares.checked_workers(min(processes, num_envs), joining, repeats)
        except PolyspanError as error:
            if workers is not None:
                raise
            cause = str(error).strip().rpartition("\n")[2]
            log.warning("The environment stays in this process: %s", cause)
    envs = envs or SerialVecEnv([partial(made_again, each) for each in factories])
    envs.unseen_steps = spares.steps
    return envs


class _Timed:
    """Stands for an environment, and keeps the seconds that each of its steps took."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.times: list[float] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def step(self, action: Any) -> Any:
        start = time.perf_counter()
        result = self.env.step(action)
        self.times.append(time.perf_counter() - start)
        return result


class _Spares:
    """Runs spare instances, and counts their steps. The first runs alone, and is timed."""

    def __init__(self, factories: Sequence[Factory]) -> None:
        self.factories = factories
        with SerialVecEnv(factories[:1]) as self.model:
            # Only the environment is timed: our checks make its first steps several times slower.
            self.timed = _Timed(self.model.envs[0])
            self.model.envs[0] = cast(Any, self.timed)
            self.alone, self.steps, _ = probe(self.model, STEPS)

    @property
    def seconds(self) -> float:
        """Those of one step. The first few are left out, since the caches are cold."""
        later = self.timed.times[len(self.timed.times) // 2 :]
        return statistics.median_low(later) + SWAP_SECONDS * self.model.generators.uses_python

    def trace_beside(self, steps: int, apart: bool) -> Trace:
        """The trace of one instance while a second one runs too, if `apart` in another process."""
        if not apart:
            return self._trace(self._here(2), steps)
        envs = self._workers(self.factories[:2], 2, joining=True)
        return self._trace(envs, steps, envs.open)

    def disturb(self, beside: Trace, apart: bool) -> bool:
        """Whether a second instance changes the first far more than chance does, time and again."""
        for _ in range(CONFIRMATIONS):
            one, other = (self._trace(self._here(1), STEPS) for _ in range(2))
            if distance(beside, one) <= 10 * distance(one, other):
                return False
            beside = self.trace_beside(STEPS, apart)
        return True

    def checked_workers(self, processes: int, joining: bool, repeats: bool) -> VecEnv:
        """If the environment `repeats`, it must do in a worker what it did here."""
        envs = self._workers(self.factories, processes, joining)
        try:
            theirs, steps, _ = envs.open(STEPS)
            self.steps += steps
            if repeats and any(differ(self.alone[name], theirs[name]) for name in theirs):
                raise InputError(
                    "in a worker, the same seeds and actions give other results than here, so the "
                    "environment depends on something that only this process has. Set that up in "
                    "the function that makes the environment, or pass workers=0"
                )
        except BaseException:
            envs.close()
            raise
        return envs

    def _here(self, count: int) -> VecEnv:
        return SerialVecEnv([partial(made_again, each) for each in self.factories[:count]])

    def _workers(self, factories: Sequence[Factory], processes: int, joining: bool) -> Any:
        from polyspan.envs.users.workers import WorkerVecEnv  # importing loky takes a while

        factories = [partial(made_again, each) for each in factories]
        try:
            packed = pack(factories)
        except UNPICKLABLE as error:
            raise InputError(f"the environment cannot be sent to a worker: {error}") from error
        return WorkerVecEnv(factories, packed, self.model, processes, joining)

    def _trace(self, envs: VecEnv, steps: int, start: Callable[[], None] = lambda: None) -> Trace:
        with envs:
            start()
            trace, taken, _ = probe(envs, steps)
        self.steps += taken
        return trace


def _processes(seconds: float, num_envs: int, steps: int) -> int:
    """How many processes save the most time, or 0 if workers do not pay."""

    def saved(count: int) -> float:
        """In one step of all environments. The largest share sets the pace."""
        share = math.ceil(num_envs / count)
        return seconds * (num_envs - share) - ROUND_TRIP_SECONDS * (count - 1)

    best = max(range(1, min(usable_cores(), num_envs) + 1), key=saved)
    return best if saved(best) * steps / num_envs > START_SECONDS else 0
