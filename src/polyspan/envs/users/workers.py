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
from polyspan.envs.users.serial import Factory, SerialVecEnv
from polyspan.envs.users.vigil import Vigil
from polyspan.envs.vec_env import Step, VecEnv, check_spaces
from polyspan.errors import InputError, SimulationError

ANSWER_SECONDS = 300.0
CLOSE_SECONDS = 5.0

Request = tuple[Any, ...]


class WorkerVecEnv(VecEnv):
    """Each worker holds a `SerialVecEnv` of consecutive lanes, like the closed batch `model`.

    With `joining`, this process is the first of the `workers`.
    """

    def __init__(
        self, factories: Sequence[Factory], model: VecEnv, workers: int, joining: bool
    ) -> None:
        self.num_envs, self.limit, self.wrappers = len(factories), model.limit, model.wrappers
        self.observation_space, self.action_space = model.observation_space, model.action_space
        edges = np.linspace(0, self.num_envs, workers + 1).astype(int).tolist()
        self.shares = [slice(*edges[i : i + 2]) for i in range(workers)]
        self.workers: list[_Worker | _Here] = []
        try:
            for share in self.shares[1:] if joining else self.shares:
                self.workers.append(_Worker(cloudpickle.dumps(factories[share]), joining))
            if joining:
                self.workers.insert(0, _Here(SerialVecEnv.opened(factories[self.shares[0]])))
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
        rows = np.empty((width + 3 + len(self.watched), self.num_envs))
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
        with contextlib.ExitStack() as later:  # so that all close at once, even if one fails
            for worker in reversed(self.workers):
                later.callback(worker.close)
                worker.hang_up()


class _Here:
    """The share of this process. It works only when its answer is due, once all have been asked."""

    def __init__(self, batch: SerialVecEnv) -> None:
        self.batch, self.close = batch, batch.close
        self.request: Request = ("spaces",)

    def ask(self, request: Request) -> None:
        self.request = request

    def answer(self) -> Any:
        return _answer(self.batch, self.request)

    def hang_up(self) -> None:
        """Nobody waits for a request here."""


class _Worker:
    def __init__(self, factories: bytes, alert: bool) -> None:
        """If `alert`, it and this process each have a core, and stay awake for one another."""
        self.pipe, theirs = Pipe()
        self.vigil = Vigil(self.pipe, alert)
        self.process = get_context("loky").Process(target=_serve, args=(theirs, factories, alert))
        self.process.start()
        theirs.close()

    def ask(self, request: Request) -> None:
        with contextlib.suppress(OSError):  # `answer` reports a worker that has died
            self.pipe.send(request)

    def answer(self) -> Any:
        try:
            if not (self.vigil.keep() or self.pipe.poll(ANSWER_SECONDS)):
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

    def hang_up(self) -> None:
        self.pipe.close()  # which tells the worker to close its environments

    def close(self) -> None:
        self.process.join(CLOSE_SECONDS)
        if self.process.is_alive():
            os.kill(self.process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            self.process.join()


def _answer(batch: SerialVecEnv, request: Request) -> object:
    match request:
        case "step", data:
            orders = np.frombuffer(data).reshape(-1, batch.num_envs)
            step = batch.step(orders[:-1], orders[-1] != 0)
            infos = [step.infos] if batch.watched else []
            return np.concatenate([step.observations, step[1:4], *infos]).tobytes()
        case "reset", lanes, seeds:
            return batch.reset(np.array(lanes), seeds).tobytes()
        case "watch", keys:
            batch.watch(keys)
            return None
    return SimpleNamespace(
        observation_space=batch.observation_space, action_space=batch.action_space
    )


def _serve(pipe: Any, factories: bytes, alert: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    try:
        with SerialVecEnv.opened(cloudpickle.loads(factories)) as batch:
            request: Request = ("spaces",)
            vigil = Vigil(pipe, alert)
            while request:
                request = _exchange(pipe, _answer(batch, request), vigil)
    except InputError as error:
        _exchange(pipe, error)
    except Exception:
        _exchange(pipe, SimulationError(f"an environment failed:\n{traceback.format_exc()}"))


def _exchange(pipe: Any, answer: object, vigil: Vigil | None = None) -> Any:
    """Send an answer and return the next request, or None once the parent has hung up."""
    try:
        pipe.send(answer)
        if vigil:
            vigil.keep()
        return pipe.recv()
    except (EOFError, OSError):
        return None
