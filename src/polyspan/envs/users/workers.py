"""Gymnasium environments stepped in worker processes.

loky starts each worker as a new interpreter that never runs the user's script, and cloudpickle
carries the lambdas and classes that were defined in that script or in a notebook.
"""

import contextlib
import os
import signal
import traceback
from collections.abc import Sequence
from multiprocessing import Pipe
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
from loky.backend import get_context

from polyspan.arrays import Array
from polyspan.envs.batch import Batch, Step, check_spaces
from polyspan.envs.users.serial import Factory, SerialBatch
from polyspan.errors import InputError, SimulationError

ANSWER_SECONDS = 300.0
CLOSE_SECONDS = 5.0


class WorkerBatch(Batch):
    """Each worker holds a `SerialBatch` of consecutive lanes, like the closed batch `model`."""

    def __init__(self, factories: Sequence[Factory], model: Batch, workers: int) -> None:
        self.lanes, self.limit, self.wrappers = len(factories), model.limit, model.wrappers
        self.observation_space, self.action_space = model.observation_space, model.action_space
        edges = np.linspace(0, self.lanes, workers + 1).astype(int).tolist()
        self.shares = [slice(*edges[i : i + 2]) for i in range(workers)]
        self.workers: list[_Worker] = []
        try:
            for share in self.shares:
                self.workers.append(_Worker(cloudpickle.dumps(factories[share])))
            for worker in self.workers:
                check_spaces(self, worker.answer(), "one instance's", "another's")
        except BaseException:
            self.close()
            raise

    def reset(self, lanes: Array, seeds: Sequence[int] | None = None) -> Array:
        asked = []
        for worker, share in zip(self.workers, self.shares, strict=True):
            own = np.flatnonzero((lanes >= share.start) & (lanes < share.stop))
            if own.size:
                own_seeds = None if seeds is None else [seeds[i] for i in own.tolist()]
                worker.ask(("reset", (lanes[own] - share.start).tolist(), own_seeds))
                asked.append((worker, own))
        observations = np.empty((self.observation_space.width, len(lanes)))
        for worker, own in asked:
            observations[:, own] = np.frombuffer(worker.answer()).reshape(-1, len(own))
        return observations

    def step(self, actions: Array, active: Array) -> Step:
        # Arrays travel as bytes: pickling them as arrays would cost more than the pipe does.
        orders = np.concatenate([actions, active[None]], dtype=float)
        for worker, share in zip(self.workers, self.shares, strict=True):
            worker.ask(("step", orders[:, share].tobytes()))
        width = self.observation_space.width
        rows = np.empty((width + 3 + len(self.watched), self.lanes))
        for worker, share in zip(self.workers, self.shares, strict=True):
            rows[:, share] = np.frombuffer(worker.answer()).reshape(len(rows), -1)
        ends, infos = rows[width + 1 : width + 3] != 0, rows[width + 3 :] if self.watched else None
        return Step(rows[:width], rows[width], ends[0], ends[1], active.copy(), infos)

    def watch(self, keys: tuple[str, ...]) -> None:
        super().watch(keys)
        for worker in self.workers:
            worker.ask(("watch", keys))
            worker.answer()

    def close(self) -> None:
        for worker in self.workers:
            worker.pipe.close()  # which tells the worker to close its environments
        for worker in self.workers:
            worker.process.join(CLOSE_SECONDS)
            if worker.process.is_alive():
                os.kill(worker.process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
                worker.process.join()


class _Worker:
    def __init__(self, factories: bytes) -> None:
        self.pipe, theirs = Pipe()
        self.process = get_context("loky").Process(target=_serve, args=(theirs, factories))
        self.process.start()
        theirs.close()

    def ask(self, request: tuple[Any, ...]) -> None:
        with contextlib.suppress(OSError):  # `answer` reports a worker that has died
            self.pipe.send(request)

    def answer(self) -> Any:
        try:
            if not self.pipe.poll(ANSWER_SECONDS):
                raise SimulationError(
                    f"an environment hangs: its worker gave no answer in {ANSWER_SECONDS:g} s. "
                    "If it is only slow, workers=0 steps it in this process with no time limit"
                )
            answer = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(CLOSE_SECONDS)
            code = self.process.exitcode
            raise SimulationError(
                f"an environment's worker died with the exit code {code}"
            ) from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def _serve(pipe: Any, factories: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    try:
        with SerialBatch.opened(cloudpickle.loads(factories)) as batch:
            answer: object = SimpleNamespace(
                observation_space=batch.observation_space, action_space=batch.action_space
            )
            while request := _exchange(pipe, answer):
                if request[0] == "reset":
                    answer = batch.reset(np.array(request[1]), request[2]).tobytes()
                elif request[0] == "watch":
                    batch.watch(request[1])
                else:
                    orders = np.frombuffer(request[1]).reshape(-1, batch.lanes)
                    step = batch.step(orders[:-1], orders[-1] != 0)
                    infos = [step.infos] if batch.watched else []
                    answer = np.concatenate([step.observations, step[1:4], *infos]).tobytes()
    except InputError as error:
        _exchange(pipe, error)
    except Exception:
        _exchange(pipe, SimulationError(f"an environment failed:\n{traceback.format_exc()}"))


def _exchange(pipe: Any, answer: object) -> Any:
    """Send an answer and return the next request, or None once the parent has hung up."""
    try:
        pipe.send(answer)
        return pipe.recv()
    except (EOFError, OSError):
        return None
