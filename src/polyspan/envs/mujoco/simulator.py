"""The starts, observations, rewards and ends that all the locomotion tasks share."""

from collections.abc import Mapping, Sequence

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.mujoco.model import compile_model
from polyspan.envs.mujoco.physics import Physics
from polyspan.envs.mujoco.robot import Robot
from polyspan.envs.vec_env import Simulator, Snapshot
from polyspan.policy.spaces import Space


class Locomotion(Simulator):
    limit = 1000

    def __init__(self, robot: Robot, factors: Mapping[str, Array], lanes: int) -> None:
        super().__init__(lanes)
        systems = np.column_stack(list(factors.values())).tolist()
        models = [compile_model(robot, dict(zip(factors, each, strict=True))) for each in systems]
        model = models[0]
        self.robot, self.nq, self.nv = robot, model.nq, model.nv
        self.dt = model.opt.timestep * robot.substeps
        self.weights = {term: weight * factors[term] for term, weight in robot.weights.items()}
        self.feels_contacts = "contact_cost" in self.weights
        self.physics = Physics(models, lanes, self.feels_contacts)
        self.x = np.zeros(lanes)

        self.low, self.high = np.full((2, self.nq + self.nv), [[-np.inf], [np.inf]])
        for where, low, high in robot.healthy:
            self.low[where], self.high[where] = low, high

        self.sensors = self.nq + self.nv - robot.hidden
        self.width = self.sensors + 6 * (model.nbody - 1) * self.feels_contacts
        self.observation_space = Space.box(np.full(self.width, -np.inf), np.inf, np.float64)
        self.action_space = Space.box(*model.actuator_ctrlrange.T)

    def start(self, lanes: Array, rngs: Sequence[np.random.Generator]) -> Array:
        physics, spread = self.physics, self.robot.start_noise
        physics.clear(lanes)
        for lane, rng in zip(lanes.tolist(), rngs, strict=True):
            state = physics.states[lane]
            state[: self.nq] += rng.uniform(-spread, spread, self.nq)
            if self.robot.normal_start_velocity:
                state[self.nq :] = spread * rng.standard_normal(self.nv)
            else:
                state[self.nq :] = rng.uniform(-spread, spread, self.nv)
        states = physics.states[lanes]
        self.x[lanes] = states[:, 0]
        return self._observe(states)

    def advance(self, actions: Array, active: Array) -> tuple[Array, Array, Array]:
        physics, weights = self.physics, self.weights
        physics.controls[:] = actions.T
        unstable = physics.step(active, self.robot.substeps)
        moved = active if unstable is None else active & ~unstable
        observations = self._observe(physics.states)

        # Sums run along rows, where their rounding cannot depend on the number of lanes.
        x = np.where(moved, physics.x, self.x)
        rewards = (x - self.x) * (weights["forward_reward"] / self.dt)
        rewards -= weights["control_cost"] * np.square(physics.controls).sum(axis=1)
        self.x = x
        if self.feels_contacts:
            forces = physics.contact_forces(moved).clip(-1.0, 1.0)
            observations[self.sensors :] = forces.T
            rewards -= weights["contact_cost"] * np.square(forces).sum(axis=1)
        if self.robot.healthy:
            healthy = ((self.low < physics.states) & (physics.states < self.high)).all(axis=1)
            rewards += weights["healthy_reward"] * healthy
            terminated = ~healthy
        else:
            terminated = np.zeros(self.num_envs, bool)

        if unstable is not None:
            rewards[unstable] = np.nan
        return observations, rewards, terminated

    def snapshot(self) -> Snapshot:
        own = {"physics.integration": self.physics.integration.copy(), "x": self.x.copy()}
        return super().snapshot() | own

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self.physics.integration, self.x[:] = snapshot["physics.integration"], snapshot["x"]

    def close(self) -> None:
        vars(self).pop("physics", None)  # its threads end with the last reference to it

    def _observe(self, states: Array) -> Array:
        """Observations whose contact forces, if the task has them, are still zero."""
        observations = np.zeros((self.width, len(states)))
        observations[: self.sensors] = states[:, self.robot.hidden :].T
        fastest = self.robot.max_seen_velocity
        if fastest < np.inf:
            velocities = observations[self.sensors - self.nv : self.sensors]
            velocities.clip(-fastest, fastest, out=velocities)
        return observations
