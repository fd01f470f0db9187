"""A task's equations, faults and ranges as pure functions, for the compiled collector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.envs.classic.equations import Equations
from polyspan.envs.faults import Fault
from polyspan.envs.faulty import actuate, sensed
from polyspan.envs.ranges import Range
from polyspan.envs.tasks import Task
from polyspan.policy.coding import Decoder
from polyspan.policy.spaces import Space

Noise = tuple[Array | None, ...]  # for each fault


class Start(NamedTuple):
    state: Array  # (state size, envs)
    system: Array  # (ranges, envs): the factors that vary, then the faults' settings that do


class EnvState(NamedTuple):
    state: Array
    system: Array
    queues: tuple[Array, ...]  # (delay, action width, envs): each fault's actions on their way


def can_compile(task: Task) -> bool:
    return isinstance(task.family, Equations) and all(f.compilable for f in task.all_faults)


@dataclass(frozen=True)
class Dynamics:
    equations: Equations
    faults: tuple[Fault, ...]
    varying: tuple[str, ...]  # the names of the factors that have ranges
    large_bounds: bool  # for the `Decoder`

    @classmethod
    def of(cls, task: Task, large_bounds: bool) -> "Dynamics":
        assert isinstance(task.family, Equations)
        varying = tuple(name for name, value in task.physics.items() if isinstance(value, Range))
        return cls(task.family, task.all_faults, varying, large_bounds)

    @staticmethod
    def values_of(task: Task) -> tuple[list[Range], dict[str, float]]:
        """The ranges in the order of a system's rows, and the factors that do not vary."""
        ranges = [value for value in task.physics.values() if isinstance(value, Range)]
        ranges += [each for fault in task.all_faults for each in fault.ranges.values()]
        return ranges, {k: v for k, v in task.physics.items() if not isinstance(v, Range)}

    def draw(
        self, rng: np.random.Generator, ranges: Sequence[Range], steps: int, num_envs: int
    ) -> tuple[Start, Noise]:
        """A start and the sensors' noise for each of so many steps."""
        shape = (steps, len(self.equations.start_spread), num_envs)
        states = self.equations.starts(rng.random(shape, np.float32)).astype(np.float32)
        systems = rng.random((steps, len(ranges), num_envs), np.float32)
        for row, each in enumerate(ranges):
            systems[:, row] = each.at(systems[:, row])
        noise = tuple(
            rng.standard_normal((steps, space.width, num_envs), np.float32) if fault.noisy else None
            for fault, space in zip(self.faults, self._spaces()[1:], strict=True)
        )
        return Start(states, systems), noise

    def reset(self, xp: Namespace, start: Start) -> EnvState:
        shape = self.equations.action_space.width, start.state.shape[1]
        queues = tuple(xp.zeros((fault.max_lag, *shape), np.float32) for fault in self.faults)
        return EnvState(start.state, start.system, queues)

    def step(
        self, env: EnvState, samples: Array, factors: Mapping[str, Array]
    ) -> tuple[EnvState, Array, Array]:
        """Return the next state, the rewards and which episodes terminated."""
        space, queues = self.equations.action_space, list(env.queues)
        actions = Decoder(space, self.large_bounds)(jnp, samples).astype(jnp.float32)
        # The last fault is the one nearest to the policy.
        for index, fault in reversed(list(enumerate(self._faults_of(env)))):
            queue, actions = actuate(jnp, fault, queues[index], actions, space.bounds)
            queues[index] = queue.astype(jnp.float32)
        factors = {**factors, **{name: env.system[row] for row, name in enumerate(self.varying)}}
        state, rewards, terminated = self.equations.step(jnp, env.state, actions, factors)
        return EnvState(state.astype(jnp.float32), env.system, tuple(queues)), rewards, terminated

    def observe(self, xp: Namespace, env: EnvState, noise: Noise) -> Array:
        observations = self.equations.observe(xp, env.state)
        for fault, space, own in zip(self._faults_of(env), self._spaces(), noise, strict=False):
            observations = sensed(xp, fault, observations, own, space.bounds)
        return observations.astype(np.float32)

    def _faults_of(self, env: EnvState) -> list[Fault]:
        """The faults with each environment's own settings."""
        rows = iter(range(len(self.varying), len(env.system)))
        return [f.at({name: env.system[next(rows)] for name in f.ranges}) for f in self.faults]

    def _spaces(self) -> list[Space]:
        """The observation space before the first fault, and after each."""
        spaces = [self.equations.observation_space]
        for fault in self.faults:
            spaces.append(fault.observation_space(spaces[-1]))
        return spaces
