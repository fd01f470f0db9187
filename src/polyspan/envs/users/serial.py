"""Gymnasium environments stepped one after another in this process."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.users.spaces import from_gymnasium
from polyspan.envs.vec_env import Step, VecEnv
from polyspan.errors import InputError

Factory = Callable[[], Any]
NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.bool_}
OUTCOMES = ("reward", "terminated flag", "truncated flag")
UNLISTED = ("OrderEnforcing", "PassiveEnvChecker", "Redrawn")  # wrappers that no user chose
WRONG_STEP = "the environment's step must return (observation, reward, terminated, truncated, info)"


class SerialVecEnv(VecEnv):
    """Starts with one lane. `owned` says whether closing the batch closes that environment."""

    def __init__(self, env: gymnasium.Env[Any, Any], *, owned: bool) -> None:
        self.envs, self.num_envs, self.closing = [env], 1, ExitStack()
        with ExitStack() as stack:
            if owned:
                stack.callback(env.close)
            _check_interface(env)
            self.observation_space = from_gymnasium(env.observation_space, "observation")
            self.action_space = from_gymnasium(env.action_space, "action")
            self.wrappers, self.limit = wrappers_of(env), time_limit(env)
            self.layers = layers_of(env)
            self.closing = stack.pop_all()

    @classmethod
    def opened(cls, factories: Sequence[Factory]) -> "SerialVecEnv":
        return cls(made(factories[0]), owned=True)._grown(factories[1:])

    def _grown(self, factories: Sequence[Factory]) -> "SerialVecEnv":
        """Open one more environment with each. If one fails, all are closed."""
        first = self.envs[0]
        with self.closing as stack:
            cores = {id(first.unwrapped)}
            for factory in factories:
                env = made(factory)
                if id(env.unwrapped) in cores:
                    raise InputError(
                        "the function returned the same environment twice; make a new one at each "
                        "call, or pass the environment itself"
                    )
                cores.add(id(env.unwrapped))
                stack.callback(env.close)
                self.envs.append(env)
                if (env.observation_space, env.action_space) != (
                    first.observation_space,
                    first.action_space,
                ):
                    raise InputError("the function made environments with different spaces")
            self.closing = stack.pop_all()
        self.num_envs = len(self.envs)
        return self

    def reset(self, lanes: Array, seeds: Sequence[int] | None = None) -> Array:
        rows = np.empty((len(lanes), self.observation_space.width))
        for row, lane in enumerate(lanes.tolist()):
            result = self.envs[lane].reset(seed=None if seeds is None else seeds[row])
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise InputError("the environment's reset must return (observation, info)")
            rows[row] = self._flat(result[0])
        return rows.T

    def step(self, actions: Array, active: Array) -> Step:
        values = self.action_space.items(self.action_space.unflatten(actions))
        rows = np.zeros((self.num_envs, self.observation_space.width))
        outcomes: list[Any] = [(0, 0, 0)] * self.num_envs
        infos = np.full((len(self.watched), self.num_envs), np.nan) if self.watched else None
        for lane in np.flatnonzero(active).tolist():
            try:
                result = self.envs[lane].step(values[lane])
            except ValueError as error:  # a wrapper unpacks the result before we see it
                if "(expected 5, got 4)" not in str(error):
                    raise
                raise InputError(WRONG_STEP) from error
            if not isinstance(result, (tuple, list)) or len(result) != 5:
                raise InputError(WRONG_STEP)
            # Copy at once: environments reuse their buffers, even across instances.
            rows[lane], outcomes[lane] = self._flat(result[0]), result[1:4]
            if not NUMBERS.issuperset(map(type, outcomes[lane])):
                outcomes[lane] = tuple(map(_number, outcomes[lane], OUTCOMES))
            if infos is not None:
                infos[:, lane] = info_numbers(result[4], self.watched)
        rewards, terminated, truncated = np.array(outcomes, float).T
        return Step(rows.T, rewards, terminated != 0, truncated != 0, active.copy(), infos)

    def close(self) -> None:
        self.closing.close()

    def _flat(self, observation: Any) -> Array:
        try:
            return self.observation_space.flatten(observation)
        except InputError as error:
            raise InputError(f"the environment gave a wrong observation: {error}") from None


def _check_interface(env: gymnasium.Env[Any, Any]) -> None:
    for name in ("observation_space", "action_space"):
        if not hasattr(env, name):
            raise InputError(f"the environment has no {name}")
    wrapped = {"options": None} if env is not env.unwrapped else {}
    try:
        inspect.signature(env.unwrapped.reset).bind(seed=0, **wrapped)
    except TypeError:
        raise InputError("the environment needs reset(self, *, seed=None, options=None)") from None


def _number(value: Any, what: str) -> Any:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "fiub":
        raise InputError(f"the environment's {what} must be one number, not {value!r:.80}")
    return array.item()


def info_numbers(info: Any, keys: tuple[str, ...]) -> list[float]:
    """The numbers under `keys` in one step's `info`, with NaN for those that it lacks."""
    found = info if isinstance(info, Mapping) else {}
    return [np.nan if found.get(k) is None else _number(found[k], f"info[{k!r}]") for k in keys]


def made(factory: Factory) -> gymnasium.Env[Any, Any]:
    env = factory()
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"the function must return a gymnasium.Env, not {type(env).__name__}")
    return env


def _layers(env: Any) -> list[Any]:
    """The wrappers around an environment, innermost first."""
    wraps = isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
    return [*_layers(env.env), env] if wraps else []


def layers_of(env: Any) -> list[Any]:
    """An environment and its wrappers, innermost first, also inside a `SyncVectorEnv`."""
    core = env.unwrapped
    inner = layers_of(core.envs[0]) if isinstance(core, gymnasium.vector.SyncVectorEnv) else [core]
    return [*inner, *(w for w in _layers(env) if type(w).__name__ not in UNLISTED)]


def wrappers_of(env: Any) -> tuple[str, ...]:
    names = (type(layer).__name__ for layer in _layers(env))
    return tuple(name for name in names if name not in UNLISTED)


def time_limit(env: Any) -> int | None:
    # `env.spec` would copy the environment's arguments, and is missing without `gymnasium.make`.
    limits = [
        w._max_episode_steps for w in _layers(env) if isinstance(w, gymnasium.wrappers.TimeLimit)
    ]
    return min(limits, default=None)
