"""Parameters for a Gymnasium `MujocoEnv`. Gymnasium steps it, with its own reward."""

import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.family import Parameter
from polyspan.envs.mujoco.family import MujocoFamily, Segments
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError
from polyspan.policy.spaces import Space
from polyspan.settings import with_valid_keys

if TYPE_CHECKING:
    from polyspan.envs.mujoco.editing import Editor
    from polyspan.envs.mujoco.gymnasium_replay import Replayer

# The editor of each environment that has been changed. It remembers the stock values.
_EDITORS: "weakref.WeakKeyDictionary[Any, Editor]" = weakref.WeakKeyDictionary()


def is_mujoco_env(env: Any) -> bool:
    """It imports nothing: a `MujocoEnv` can exist only once its module has been imported."""
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")
    return isinstance(getattr(env, "unwrapped", None), getattr(module, "MujocoEnv", ()))


def mujoco_env_family(make: Callable[[], Any], name: str) -> "MujocoEnvFamily | None":
    """The family of the environments that `make` returns, if they are `MujocoEnv`s."""
    with closing(make()) as env:
        return MujocoEnvFamily(make, name, env) if is_mujoco_env(env) else None


def change_model(env: Any, values: Mapping[str, float]) -> None:
    """Give the model of `env`, which we made, these values and the stock ones for the rest."""
    _editor(env).apply(env.unwrapped.model, values)


def changed_env(make: Callable[..., Any], values: Mapping[str, float], /, **kwargs: Any) -> Any:
    env = make(**kwargs)
    try:
        change_model(env, values)
    except BaseException:
        env.close()
        raise
    return env


def _editor(env: Any) -> "Editor":
    from polyspan.envs.mujoco.editing import Editor

    core = env.unwrapped
    if core not in _EDITORS:
        _EDITORS[core] = Editor(core.model, type(core).__name__)
    return _EDITORS[core]


class MujocoEnvFamily(MujocoFamily):
    def __init__(self, make: Callable[[], Any], name: str, env: Any) -> None:
        """`env` is one that `make` has just returned."""
        self.make, self.id = make, name
        editor, model = _editor(env), env.unwrapped.model
        env.reset(seed=0)
        if env.unwrapped.model is not model:
            raise InputError(f"{name} loads a new model at each reset, which would undo a factor")
        # Its own reset would overwrite a parameter of anything that it randomises.
        self._parameters = editor.untouched_parameters(model)

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        return self._parameters

    @property
    def spaces(self) -> tuple[Space, Space]:
        return self._replayer.observation_space, self._replayer.action_space

    @cached_property
    def dt(self) -> float:
        change_model(self._replayer.env, {})
        return self._replayer.step_seconds()

    @property
    def rest_state(self) -> Array:
        return self._replayer.rest_state.copy()

    @cached_property
    def state_size(self) -> int:
        """It is 0 if the environment or a wrapper keeps a state of its own, beside MuJoCo's."""
        return len(self.rest_state) if self._replayer.is_faithful() else 0

    def open(self, factors: Mapping[str, Array], variant: str | None, num_envs: int) -> VecEnv:
        from polyspan.envs.users.serial import SerialVecEnv

        table = {name: np.broadcast_to(value, num_envs) for name, value in factors.items()}
        systems = ({name: column[env] for name, column in table.items()} for env in range(num_envs))
        return SerialVecEnv([partial(changed_env, self.make, each) for each in systems])

    def observe_states(self, states: Array) -> Array:
        change_model(self._replayer.env, {})
        return self._replayer.observe_states(states)

    def to_xml(self, values: Mapping[str, float]) -> str:
        from polyspan.envs.mujoco.writing import model_xml

        values = with_valid_keys(values, self.parameters, f"{self.id} parameter")
        with closing(changed_env(self.make, values)) as env:
            return model_xml(env.unwrapped.fullpath, env.unwrapped.model)

    def _run(self, values: Mapping[str, float], states: Array, actions: Array) -> Segments:
        change_model(self._replayer.env, values)
        return self._replayer.replay(states, actions)

    @cached_property
    def _replayer(self) -> "Replayer":
        from polyspan.envs.mujoco.gymnasium_replay import Replayer

        env = changed_env(self.make, {})
        weakref.finalize(self, env.close)
        return Replayer(env)
