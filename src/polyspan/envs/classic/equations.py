"""A task given by its equations, and the vector env that steps them in NumPy."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.envs.family import Family, Replay, Variant
from polyspan.envs.vec_env import Simulator, Snapshot, VecEnv
from polyspan.policy.spaces import Space


class Equations(Family):
    """The base class of a task that is written as equations, and is compiled with the policy.

    Its methods are pure functions over `xp`, which is `jax.numpy` in training and `numpy`
    elsewhere. A state, an action or an observation has a row for each of its numbers, and a column
    for each env.

    Attributes:
        factors: The name of each multiplier on the physics, and a text on what it multiplies.
        variants: Named changes.
        observation_space: A box.
        action_space: The space of the actions.
        limit: The steps after which an episode is cut.
        start_spread: Each number of the state starts uniformly within ± this.
        dt: Optional: the seconds in a step, so that `calibrate` can resample a log.
    """

    factors: Mapping[str, str] = {}
    variants: Mapping[str, Variant] = {}
    observation_space: Space
    action_space: Space
    limit: int
    start_spread: tuple[float, ...]
    dt: float

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.id = vars(cls).get("id", cls.__name__)

    @abstractmethod
    def step(
        self, xp: Namespace, state: Array, action: Array, factors: Mapping[str, Array]
    ) -> tuple[Array, Array, Array]:
        """Return the next state, the reward and whether the episode terminated."""

    def observe(self, xp: Namespace, state: Array) -> Array:
        """The observation of a state. By default, the state itself."""
        return state

    def starts(self, uniform: Array) -> Array:
        """Start states from draws in [0, 1), with the state on the last axis but one."""
        return (2 * uniform - 1) * np.array(self.start_spread, uniform.dtype)[:, None]

    def open(self, factors: Mapping[str, Array], variant: str | None, num_envs: int) -> VecEnv:
        return EquationsVecEnv(self, factors, num_envs)

    @property
    def state_size(self) -> int:
        return len(self.start_spread)

    def state_of(self, observations: Array) -> Array | None:
        """The inverse of `observe`, in NumPy. With None, `calibrate` solves for the states."""
        return observations if type(self).observe is Equations.observe else None

    @np.errstate(all="ignore")
    def observe_states(self, states: Array) -> Array:
        return self.observe(np, states)

    @np.errstate(all="ignore")
    def replay(self, systems: Mapping[str, Array], states: Array, actions: Array) -> Replay:
        size, segments = states.shape[-2:]
        steps, width = actions.shape[-3], self.observation_space.width
        shapes = (np.shape(values) for values in systems.values())
        (count,) = np.broadcast_shapes((1,), states.shape[:-2], actions.shape[:-3], *shapes)

        def columns(values: Array) -> Array:
            """(rows, N) or (S, rows, N) as (rows, S·N), with a column for each pair."""
            rows = values.shape[-2]
            each = np.broadcast_to(values, (count, rows, segments)).swapaxes(0, 1)
            return np.array(each, float, order="C").reshape(rows, count * segments)

        factors: dict[str, Array] = {k: np.float64(v.stock) for k, v in self.parameters.items()}
        for name, values in systems.items():
            factors[name] = np.full(count, values, float).repeat(segments)
        state = columns(states)
        observations = np.empty((steps, width, count * segments))
        rewards = np.empty((steps, count * segments))
        for t in range(steps):
            state, rewards[t], _ = self.step(np, state, columns(actions[..., t, :, :]), factors)
            observations[t] = self.observe(np, state)
        results = (
            observations.reshape(steps, width, count, segments),
            rewards.reshape(steps, count, segments),
            state.reshape(size, count, segments),
        )
        return Replay(*(np.moveaxis(np.where(np.isinf(x), np.nan, x), -2, 0) for x in results))


class EquationsVecEnv(Simulator):
    def __init__(self, equations: Equations, factors: Mapping[str, Array], num_envs: int) -> None:
        super().__init__(num_envs)
        self.equations, self.limit = equations, equations.limit
        self.factors: dict[str, Array] = {k: np.asarray(v, float)[()] for k, v in factors.items()}
        self.observation_space = equations.observation_space
        self.action_space = equations.action_space
        self.state = np.zeros((equations.state_size, num_envs))

    def set_system(self, index: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.factors[name] = np.full(self.num_envs, self.factors[name])
            self.factors[name][index] = value

    def start(self, indices: Array, rngs: Sequence[np.random.Generator]) -> Array:
        uniform = np.array([rng.random(len(self.state)) for rng in rngs]).T
        self.state[:, indices] = self.equations.starts(uniform)
        return self.equations.observe(np, self.state[:, indices])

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
