"""Gymnasium environments shared out among worker processes."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.users.interface import Factory
from polyspan.envs.users.process import LocalShare, Worker
from polyspan.envs.vec_env import Statistics, Step, VecEnv, check_spaces, observation_dtype
from polyspan.errors import InputError


class WorkerVecEnv(VecEnv):
    """Each process holds a `SerialVecEnv` of consecutive environments."""

    def __init__(
        self,
        factories: Sequence[Factory],
        packed: bytes,
        model: VecEnv,
        processes: int,
        joining: bool,
    ) -> None:
        """Start the workers. `open` then opens the environments.

        Args:
            packed: The `factories`, packed for a worker.
            model: A vector env of the same environment, perhaps closed.
            joining: Whether this process is the first of the `processes`.
        """
        self.num_envs, self.limit, self.wrappers = len(factories), model.limit, model.wrappers
        self.observation_space, self.action_space = model.observation_space, model.action_space
        self.dtype, self.extras_count = observation_dtype(self.observation_space), 0
        edges = np.linspace(0, self.num_envs, processes + 1).astype(int).tolist()
        self.shares = [slice(*edges[i : i + 2]) for i in range(processes)]
        self.owners = np.repeat(np.arange(processes), np.diff(edges)).tolist()
        self.workers: list[Worker | LocalShare] = [LocalShare(factories)] * joining
        try:
            while len(self.workers) < processes:
                self.workers.append(Worker(packed, spins=joining))
        except BaseException:
            self.close()
            raise

    def open(self, probed_steps: int = 0) -> Any:
        """With `probed_steps`, one worker first probes a spare instance. Return what it found."""
        found, last = None, self.workers[-1]
        if probed_steps:
            last.send(("probe", probed_steps))
        for worker, share in zip(self.workers, self.shares, strict=True):
            worker.send(("open", share))
        for worker in self.workers:
            if probed_steps and worker is last:
                found = worker.receive()
            check_spaces(self, worker.receive(), "one instance's", "another's")
        return found

    def reset(self, indices: Array, seeds: Sequence[int] | None = None) -> Array:
        listed = indices.tolist()
        places: dict[int, list[int]] = {}  # for each worker, its places in `indices`
        for place, index in enumerate(listed):
            places.setdefault(self.owners[index], []).append(place)
        for owner, own in places.items():
            local = [listed[place] - self.shares[owner].start for place in own]
            own_seeds = None if seeds is None else [seeds[place] for place in own]
            self.workers[owner].send(("reset", local, own_seeds))
        rows = np.empty((len(listed), self.observation_space.width), self.dtype)
        for owner, own in sorted(places.items()):
            numbers = np.frombuffer(self.workers[owner].receive_reset(), self.dtype)
            rows[own] = numbers.reshape(len(own), -1)
        return rows.T

    def step(self, actions: Array, active: Array) -> Step:
        for worker, share in zip(self.workers, self.shares, strict=True):
            worker.send_step(actions[:, share], active[share])
        parts = [worker.receive_step(self.dtype) for worker in self.workers]
        rows = np.concatenate([part[0].T for part in parts])
        rewards, terminated, truncated = (
            np.concatenate([part[field] for part in parts]) for field in (1, 2, 3)
        )
        infos = np.concatenate([part.infos for part in parts], axis=1) if self.watched else None
        return Step(rows.T, rewards, terminated, truncated, active.copy(), infos)

    def watch(self, keys: tuple[str, ...]) -> None:
        super().watch(keys)
        self._call(self.workers, "watch", keys)

    def masks(self) -> Array | None:
        parts = [worker.masks() for worker in self.workers]
        for part in parts:
            if part is not None:
                return self._joined(np.ones((len(part), self.num_envs), bool), parts)
        return None

    def provide(self, names: Sequence[str]) -> int:
        self.extras_count, *others = self._call(self.workers, "provide", tuple(names))
        if set(others) - {self.extras_count}:
            raise InputError("the critic's extras differ in size from one instance to another")
        return self.extras_count

    def extras(self) -> Array:
        parts = [worker.extras() for worker in self.workers]
        return self._joined(np.zeros((self.extras_count, self.num_envs)), parts)

    def watch_wrappers(self) -> None:
        self._call(self.workers[:1], "watch_wrappers")

    def changing_wrappers(self) -> list[dict[str, Any]]:
        return self._call(self.workers[:1], "changing_wrappers")[0]

    def running_statistics(self) -> list[list[Statistics]]:
        return [env for share in self._call(self.workers, "running_statistics") for env in share]

    def freeze_statistics(self, statistics: Sequence[Statistics]) -> None:
        self._call(self.workers, "freeze_statistics", statistics)

    def close(self) -> None:
        with contextlib.ExitStack() as later:  # so that all close at once, even if one fails
            for worker in reversed(self.workers):
                later.callback(worker.close)
                worker.hang_up()

    def _joined(self, whole: Array, parts: Sequence[Array | None]) -> Array:
        for share, part in zip(self.shares, parts, strict=True):
            if part is not None:
                whole[:, share] = part
        return whole

    @staticmethod
    def _call(workers: Sequence[Worker | LocalShare], method: str, *arguments: Any) -> list[Any]:
        for worker in workers:
            worker.send(("call", method, arguments))
        return [worker.receive() for worker in workers]
