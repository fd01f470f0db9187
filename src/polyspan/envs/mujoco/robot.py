"""A task on a MuJoCo model. MuJoCo is imported only when the model is first needed."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.family import Parameter
from polyspan.envs.mujoco.data import RobotData
from polyspan.envs.mujoco.family import MujocoFamily, Segments, is_xml_text
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError, import_extra
from polyspan.policy.spaces import Space
from polyspan.settings import with_valid_keys

if TYPE_CHECKING:
    import mujoco

    from polyspan.envs.mujoco.engine import Engine


class Robot(MujocoFamily):
    """Your own MuJoCo model as a task: subclass this, name the `model` and write a `reward`.

    The methods work on all environments at once. An array has a row for each of its numbers and
    a column for each environment, as in `Equations`. The actions are the model's controls.

    Attributes:
        model: The path of an MJCF file, or its text.
        substeps: The model's time steps in one step of the task.
        limit: The steps after which an episode is cut.
        start_spread: Each position and velocity starts uniformly within ± this of its rest value.
        parts: Factors on the mass and radius of groups of geoms, such as `{"foot": ("*_foot",)}`.
        weights: Numbers that the reward reads from `data.weights`. Each gets a factor.
        variants: Named changes, such as `{"icy": Variant({"friction": 0.2})}`.
    """

    model: str | Path
    substeps = 1
    limit = 1000
    start_spread = 0.01
    parts: Mapping[str, tuple[str, ...]] = {}
    weights: Mapping[str, float] = {}
    _fields_lag = False  # whether fields such as `xpos` are from before the last substep
    _checked = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.id = vars(cls).get("id", cls.__name__)

    @abstractmethod
    def reward(self, data: RobotData, action: Array) -> Array:
        """The reward (envs,) for the step in which `action` led to `data`."""

    def observe(self, data: RobotData) -> Array:
        """The observations (numbers, envs). By default, the whole state."""
        return data.state

    def terminated(self, data: RobotData) -> Array:
        """Which episodes have ended (envs,). By default, none do before the `limit`."""
        return np.zeros(data.qpos.shape[1], bool)

    def start(self, data: "mujoco.MjData", rng: np.random.Generator) -> None:
        """Set the start of one episode in `data`, which is at rest in the model's pose."""
        import mujoco

        spread, model = self.start_spread, data.model
        mujoco.mj_integratePos(model, data.qpos, rng.uniform(-spread, spread, model.nv), 1)
        data.qvel += rng.uniform(-spread, spread, model.nv)

    def with_model(self, model: str | Path) -> Self:
        """This task on another model, without the variants that it has no parameters for."""
        if not isinstance(model, str | Path):
            raise InputError(f"model must be the path of a MuJoCo model, not {model!r}")
        robot = copy.copy(self)
        robot.model = model if is_xml_text(model) else Path(model).expanduser().absolute()
        names = robot.parameters.keys()
        robot.variants = {k: v for k, v in self.variants.items() if v.factors.keys() <= names}
        robot._checked = True
        return robot

    @cached_property
    def _engine(self) -> "Engine":
        import_extra("mujoco", "mujoco")
        from polyspan.envs.mujoco.engine import Engine

        try:
            return Engine(self)
        except InputError as error:
            raise InputError(f"{self.id}: {error}") from None

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        return self._engine.parameters

    @property
    def spaces(self) -> tuple[Space, Space]:
        return self._engine.observation_space, self._engine.action_space

    @property
    def dt(self) -> float:
        return self._engine.layout.dt

    @property
    def rest_state(self) -> Array:
        return self._engine.rest_state.copy()

    def open(self, factors: Mapping[str, Array], variant: str | None, num_envs: int) -> VecEnv:
        engine = self._engine  # first, since it reports a missing MuJoCo
        from polyspan.envs.mujoco.simulator import RobotVecEnv

        return RobotVecEnv(engine, factors, num_envs)

    def observe_states(self, states: Array) -> Array:
        return self._engine.observe_states(states)

    def to_xml(self, values: Mapping[str, float]) -> str:
        values = with_valid_keys(values, self.parameters, f"{self.id} parameter")
        from polyspan.envs.mujoco.writing import model_xml

        return model_xml(self.model, self._engine.editor.changed(self._engine.model, values))

    def _run(self, values: Mapping[str, float], states: Array, actions: Array) -> Segments:
        return self._engine.replay(values, states, actions)
