"""A batch with one fault between it and the policy."""

from collections.abc import Sequence

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.faults import Fault
from polyspan.envs.vec_env import Snapshot, Step, Streams, VecEnv
from polyspan.seeds import stream


class FaultyVecEnv(VecEnv):
    def __init__(self, inner: VecEnv, fault: Fault, index: int) -> None:
        """`index` tells the noise of several faults apart."""
        fault.check_actions(inner.action_space)
        self.inner, self.fault, self.index = inner, fault, index
        self.observation_space = fault.observation_space(inner.observation_space)
        self.action_space = inner.action_space
        self.num_envs, self.limit, self.wrappers = inner.num_envs, inner.limit, inner.wrappers
        self.in_lockstep, self.seeds_each_env = inner.in_lockstep, inner.seeds_each_env
        self.unseen_steps, self.restorable = inner.unseen_steps, inner.restorable
        self.readable = inner.observation_space.bounds
        self.on_the_way = np.zeros((fault.lag, self.action_space.width, self.num_envs))
        self.rngs = Streams()

    def reset(self, lanes: Array, seeds: Sequence[int] | None = None) -> Array:
        if seeds is not None and self.fault.noisy:
            streams = (stream(seed, "fault", self.index) for seed in seeds)
            self.rngs |= zip(lanes.tolist(), streams, strict=True)
        self.on_the_way[:, :, lanes] = 0
        return self._sensed(self.inner.reset(lanes, seeds), lanes, np.ones(len(lanes), bool))

    def step(self, actions: Array, active: Array) -> Step:
        queue = np.concatenate([self.on_the_way, self.fault.drive(actions)[None]])
        step = self.inner.step(queue[0].clip(*self.action_space.bounds), active)
        self.unseen_steps = self.inner.unseen_steps
        self.on_the_way = np.where(step.valid, queue[1:], self.on_the_way)
        sensed = self._sensed(step.observations, np.arange(self.num_envs), active)
        return step._replace(observations=sensed)

    def watch(self, keys: tuple[str, ...]) -> None:
        super().watch(keys)
        self.inner.watch(keys)

    def snapshot(self) -> Snapshot:
        inner = {f"inner.{name}": value for name, value in self.inner.snapshot().items()}
        return inner | {"on_the_way": self.on_the_way.copy(), "rngs": self.rngs.to_json()}

    def restore(self, snapshot: Snapshot) -> None:
        inner = {k.removeprefix("inner."): v for k, v in snapshot.items() if k.startswith("inner.")}
        self.inner.restore(inner)
        self.on_the_way[:], self.rngs = snapshot["on_the_way"], Streams.from_json(snapshot["rngs"])

    def close(self) -> None:
        self.inner.close()

    def _sensed(self, observations: Array, lanes: Array, active: Array) -> Array:
        noise = np.zeros((len(lanes), self.observation_space.width))
        if self.fault.noisy:
            for column in np.flatnonzero(active):
                self.rngs[lanes[column]].standard_normal(out=noise[column])
        sensed, width = self.fault.sense(observations, noise.T).copy(), len(observations)
        # A faulty sensor saturates at the bounds of the space, like a real one.
        low, high = self.readable
        sensed[:width] = sensed[:width].clip(
            np.fmin(low, observations), np.fmax(high, observations)
        )
        return sensed
