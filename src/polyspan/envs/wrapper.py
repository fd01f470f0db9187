"""The base of a vector env that stands in front of another."""

from collections.abc import Sequence
from typing import Any

from polyspan.arrays import Array
from polyspan.envs.vec_env import Snapshot, Statistics, Step, VecEnv


class VecEnvWrapper(VecEnv):
    """Passes everything on to `inner`."""

    def __init__(self, inner: VecEnv) -> None:
        self.inner = inner
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.num_envs, self.limit, self.wrappers = inner.num_envs, inner.limit, inner.wrappers
        self.layers, self.watched = inner.layers, inner.watched
        self.in_lockstep, self.seeds_each_env = inner.in_lockstep, inner.seeds_each_env
        self.unseen_steps, self.restorable = inner.unseen_steps, inner.restorable

    def reset(self, indices: Array, seeds: Sequence[int] | None = None) -> Array:
        observations = self.inner.reset(indices, seeds)
        self.unseen_steps = self.inner.unseen_steps
        return observations

    def step(self, actions: Array, active: Array) -> Step:
        step = self.inner.step(actions, active)
        self.unseen_steps = self.inner.unseen_steps
        return step

    def watch(self, keys: tuple[str, ...]) -> None:
        super().watch(keys)
        self.inner.watch(keys)

    def masks(self) -> Array | None:
        return self.inner.masks()

    def provide(self, names: Sequence[str]) -> int:
        return self.inner.provide(names)

    def extras(self) -> Array:
        return self.inner.extras()

    def changing_wrappers(self) -> list[dict[str, Any]]:
        return self.inner.changing_wrappers()

    def running_statistics(self) -> list[list[Statistics]]:
        return self.inner.running_statistics()

    def freeze_statistics(self, statistics: Sequence[Statistics]) -> None:
        self.inner.freeze_statistics(statistics)

    def snapshot(self) -> Snapshot:
        return self.inner.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        self.inner.restore(snapshot)

    def close(self) -> None:
        self.inner.close()
