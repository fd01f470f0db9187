"""One process's share of the environments, and the messages that drive it.

loky starts each worker as a new interpreter that never runs the user's script, and cloudpickle
carries the lambdas and classes that were defined in that script or in a notebook.
"""

import contextlib
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Sequence
from multiprocessing import Pipe
from types import SimpleNamespace
from typing import Any

import numpy as np
from loky.backend import get_context

from polyspan.arrays import Array
from polyspan.envs.users.interface import Factory
from polyspan.envs.users.lifeline import end_with_parent
from polyspan.envs.users.probing import probe
from polyspan.envs.users.serial import SerialVecEnv
from polyspan.envs.users.spin_wait import SpinWait
from polyspan.envs.users.transfer import unpack
from polyspan.envs.vec_env import Step
from polyspan.errors import InputError, SimulationError

ANSWER_SECONDS = 300.0
CLOSE_SECONDS = 5.0

Request = tuple[Any, ...]


class LocalShare:
    """The environments of this process.

    It works only when its answer is due, so that the caller can first set all workers going.
    """

    envs: SerialVecEnv  # after the request "open"

    def __init__(self, factories: Sequence[Factory]) -> None:
        self.factories, self.closing = factories, contextlib.ExitStack()

    def send(self, request: Request) -> None:
        self.request = request

    def receive(self) -> Any:
        match self.request:
            case "step", actions, active:
                mask = np.frombuffer(active, bool)
                step = self.envs.step(np.frombuffer(actions).reshape(-1, len(mask)), mask)
                infos = b"" if step.infos is None else step.infos.tobytes()
                arrays = step.observations.T, step.rewards, step.terminated, step.truncated
                return *map(np.ndarray.tobytes, arrays), infos, *self._masks_and_extras()
            case "reset", indices, seeds:
                observations = self.envs.reset(np.array(indices), seeds)
                return observations.T.tobytes(), *self._masks_and_extras()
            case "call", method, arguments:
                return getattr(self.envs, method)(*arguments)
            case "probe", steps:
                with SerialVecEnv(self.factories[:1]) as spare:
                    return probe(spare, steps)
        share: slice = self.request[1]
        self.envs = SerialVecEnv(self.factories[share], first_index=share.start)
        self.closing.enter_context(self.envs)
        return SimpleNamespace(
            observation_space=self.envs.observation_space, action_space=self.envs.action_space
        )

    def send_step(self, actions: Array, active: Array) -> None:
        self.arguments = actions, active

    def receive_step(self, dtype: Any) -> Step:
        return self.envs.step(*self.arguments)

    def receive_reset(self) -> bytes:
        return self.receive()[0]

    def masks(self) -> Array | None:
        return self.envs.masks()

    def extras(self) -> Array:
        return self.envs.extras()

    def hang_up(self) -> None:
        """Nobody waits for a request here."""

    def close(self) -> None:
        self.closing.close()

    def _masks_and_extras(self) -> tuple[Array | None, Array | None]:
        return self.masks(), self.extras() if self.envs.latest_extras else None


class Worker:
    """A `LocalShare` in another process."""

    def __init__(self, packed: bytes, spins: bool) -> None:
        """If it `spins`, it and this process each have a core, and spin-wait for one another."""
        self.pipe, their_pipe = Pipe()
        lifeline, self.our_end = Pipe(duplex=False)
        self.spin_wait = SpinWait(self.pipe, spins)
        from_main_thread = threading.current_thread() is threading.main_thread()
        arguments = (their_pipe, lifeline, packed, spins, from_main_thread)
        self.process = get_context("loky").Process(target=_serve, args=arguments)
        self.process.start()
        their_pipe.close()
        lifeline.close()
        self.latest: list[Array | None] = [None, None]  # the masks and the extras

    def send(self, request: Request) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a worker that has died
            self.pipe.send_bytes(pickle.dumps(request))

    def receive(self) -> Any:
        try:
            if not (self.spin_wait.spin() or self.pipe.poll(ANSWER_SECONDS)):
                raise SimulationError(
                    f"an environment hangs: its worker gave no answer in {ANSWER_SECONDS:g} s. "
                    "If it is only slow, workers=0 steps it in this process with no time limit"
                )
            answer = pickle.loads(self.pipe.recv_bytes())
        except (EOFError, OSError):  # a closed pipe is EPIPE, or EINVAL on Windows
            self.process.join(CLOSE_SECONDS)
            code = self.process.exitcode
            raise SimulationError(
                f"an environment's worker died with the exit code {code}"
            ) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def send_step(self, actions: Array, active: Array) -> None:
        # Arrays travel as bytes, since pickling them as arrays would cost more than the pipe does.
        self.active = active
        self.send(("step", np.asarray(actions, float).tobytes(), active.tobytes()))

    def receive_step(self, dtype: Any) -> Step:
        observations, rewards, terminated, truncated, infos, *self.latest = self.receive()
        count = len(self.active)
        return Step(
            np.frombuffer(observations, dtype).reshape(count, -1).T,
            np.frombuffer(rewards),
            np.frombuffer(terminated, bool),
            np.frombuffer(truncated, bool),
            self.active,
            np.frombuffer(infos).reshape(-1, count) if infos else None,
        )

    def receive_reset(self) -> bytes:
        observations, *self.latest = self.receive()
        return observations

    def masks(self) -> Array | None:
        """None until one of its environments has been reset, like `extras`."""
        return self.latest[0]

    def extras(self) -> Array | None:
        return self.latest[1]

    def hang_up(self) -> None:
        self.pipe.close()  # which tells the worker to close its environments

    def close(self) -> None:
        self.process.join(CLOSE_SECONDS)
        if self.process.is_alive():
            os.kill(self.process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            self.process.join()
        self.our_end.close()


def _serve(pipe: Any, lifeline: Any, packed: bytes, spins: bool, from_main_thread: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    end_with_parent(lifeline, from_main_thread=from_main_thread)
    spin_wait = SpinWait(pipe, spins)
    try:
        with contextlib.closing(LocalShare(unpack(packed))) as share:
            while request := _next_request(pipe, spin_wait):
                share.send(request)
                _reply(pipe, share.receive())
        return
    except InputError as error:
        _reply(pipe, error)
    except Exception:
        _reply(pipe, SimulationError(f"an environment failed:\n{traceback.format_exc()}"))
    while _next_request(pipe, spin_wait):  # leaving unread requests could discard the reply
        pass


def _next_request(pipe: Any, spin_wait: SpinWait) -> Request | None:
    """None once the parent has hung up."""
    try:
        spin_wait.spin()
        return pickle.loads(pipe.recv_bytes())
    except (EOFError, OSError):
        return None


def _reply(pipe: Any, answer: object) -> None:
    with contextlib.suppress(OSError):  # the parent has hung up, as the next read will show
        pipe.send_bytes(pickle.dumps(answer))
