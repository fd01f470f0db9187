"""A task given by its equations, and the batch that steps them in NumPy."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.envs.family import Family, Variant
from polyspan.envs.vec_env import Simulator, Snapshot, VecEnv
from polyspan.policy.spaces import Space


class Equations(Family):
    """Training compiles these equations; adapting and evaluating run them as they are.

    So they are pure functions over `xp`, which is `jax.numpy` or `numpy`. A state, an action or an
    observation has a row for each of its numbers, and a column for each lane.
    """

    factors: Mapping[str, str] = {}
    variants: Mapping[str, Variant] = {}
    observation_space: Space
    action_space: Space
    limit: int  # the steps after which an episode is cut
    start_spread: tuple[float, ...]  # each state variable starts uniformly within ± this

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.id = vars(cls).get("id", cls.__name__)

    @abstractmethod
    def step(
        self, xp: Namespace, state: Array, action: Array, factors: Mapping[str, Array]
    ) -> tuple[Array, Array, Array]:
        """Return the next state, the reward and whether the episode terminated."""

    def observe(self, xp: Namespace, state: Array) -> Array:
        return state

    def starts(self, uniform: Array) -> Array:
        """Start states from draws in [0, 1), with the state on the last axis but one."""
        return (2 * uniform - 1) * np.array(self.start_spread, uniform.dtype)[:, None]

    def open(self, factors: Mapping[str, Array], variant: str | None, lanes: int) -> VecEnv:
        return EquationsVecEnv(self, factors, lanes)


class EquationsVecEnv(Simulator):
    def __init__(self, equations: Equations, factors: Mapping[str, Array], lanes: int) -> None:
        super().__init__(lanes)
        self.equations, self.limit = equations, equations.limit
        self.factors = {name: np.float64(value) for name, value in factors.items()}
        self.observation_space = equations.observation_space
        self.action_space = equations.action_space
        self.state = np.zeros((len(equations.start_spread), lanes))

    def start(self, lanes: Array, rngs: Sequence[np.random.Generator]) -> Array:
        uniform = np.array([rng.random(len(self.state)) for rng in rngs]).T
        self.state[:, lanes] = self.equations.starts(uniform)
        return self.equations.observe(np, self.state[:, lanes])

    def snapshot(self) -> Snapshot:
        return super().snapshot() | {"state": self.state.copy()}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self.state[:] = snapshot["state"]

    @np.errstate(all="ignore")  # extreme physics may overflow; the caller reports the NaN
    def advance(self, actions: Array, active: Array) -> tuple[Array, Array, Array]:
        state, rewards, terminated = self.equations.step(np, self.state, actions, self.factors)
        self.state = np.where(active, state, self.state)
        return self.equations.observe(np, state), rewards, terminated
