"""Many environments of one robot, stepped together."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import mujoco
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.mujoco.data import RobotData
from polyspan.envs.mujoco.engine import Engine
from polyspan.envs.vec_env import Simulator, Snapshot


class RobotVecEnv(Simulator):
    def __init__(self, engine: Engine, values: Mapping[str, Array], num_envs: int) -> None:
        """Each of `values` is a number, or an array (num_envs,)."""
        super().__init__(num_envs)
        self.engine, self.limit = engine, engine.robot.limit
        self.observation_space, self.action_space = engine.observation_space, engine.action_space
        shared = not any(np.ndim(value) for value in values.values())
        self.physics = engine.physics(values if shared else {}, num_envs)
        self.weights = {term: np.full(num_envs, w) for term, w in engine.weights(values).items()}
        self.latest: RobotData | None = None  # the data of the last step, while it is current
        if not shared:
            table = {name: np.broadcast_to(value, num_envs) for name, value in values.items()}
            for env in range(num_envs):
                self.set_system(env, {name: column[env] for name, column in table.items()})

    def set_system(self, index: int, values: Mapping[str, float]) -> None:
        editor = self.engine.editor
        editor.apply(self._working_model, values)
        self.physics.set_model(index, self._working_model, editor.stock)
        for term, weight in self.engine.weights(values).items():
            self.weights[term][index] = weight

    def start(self, envs: Array, rngs: Sequence[np.random.Generator]) -> Array:
        self.engine.start(self.physics, envs, rngs)
        self.latest = None
        weights = {term: each[envs] for term, each in self.weights.items()}
        return self.engine.observe(self.physics.read(weights, envs))

    def advance(self, actions: Array, active: Array) -> tuple[Array, Array, Array]:
        before = self.latest or self.physics.read(self.weights)
        self.latest, rewards = self.engine.step(self.physics, before, actions, active)
        return self.engine.observe(self.latest), rewards, self.latest.terminated

    def snapshot(self) -> Snapshot:
        """MuJoCo's integration state is all that a step depends on, its warm start included."""
        return super().snapshot() | {"physics.integration": self.physics.rows.copy()}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self.physics.rows[:], self.latest = snapshot["physics.integration"], None
        self.physics.forward()

    def close(self) -> None:
        self.latest = None
        vars(self).pop("physics", None)  # its threads end with the last reference to it

    @cached_property
    def _working_model(self) -> mujoco.MjModel:
        return self.engine.editor.changed(self.engine.model, {})


class LocomotionVecEnv(RobotVecEnv):
    """It also stores the `x` from which the next step's progress is measured.

    For a free body, that comes from its frame, which lags the state by part of a step.
    """

    def snapshot(self) -> Snapshot:
        frames = self.physics.derived.get("xpos")
        x = self.physics.states[:, 0] if frames is None else frames[:, 1, 0]
        return super().snapshot() | {"x": x.copy()}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        if (frames := self.physics.derived.get("xpos")) is not None:
            frames[:, 1, 0] = snapshot["x"]
