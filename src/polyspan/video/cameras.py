"""Finding what can draw the first environment of a vector env, without changing it."""

import functools
import inspect
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.as_gymnasium import TaskEnv
from polyspan.envs.classic.equations import EquationsVecEnv
from polyspan.envs.mujoco.gymnasium_family import is_mujoco_env
from polyspan.envs.tasks import Task
from polyspan.envs.users.factories import named_object
from polyspan.envs.users.serial import SerialVecEnv
from polyspan.envs.users.vector import GymnasiumVecEnv
from polyspan.envs.vec_env import VecEnv
from polyspan.envs.wrapper import VecEnvWrapper
from polyspan.errors import InputError, MissingExtraError
from polyspan.video.classic import SCENES

MODE = "rgb_array"
PICTURE = "whole numbers from 0 to 255 in the shape (height, width, 3)"
NO_RENDER = (
    "the environment has no render(), so there is nothing to film; give it one that returns "
    f'{PICTURE}, and the attribute render_mode = "{MODE}"'
)
USUAL_RATE = 30
POSE = ("qpos", "mocap_pos", "mocap_quat")


class Camera(NamedTuple):
    frame: Callable[[], Array]  # (height, width, 3) bytes
    rate: float  # steps a second


def open_for_video(task: Task) -> VecEnv:
    """One environment. A user's is asked to render, where it is ours to make."""
    source = task.source
    if not task.family and isinstance(source, str):
        source = named_object(source)
    if task.family or not (isinstance(source, str) or _takes_mode(source)):
        return task.open(1)
    # An id or `**kwargs` does not show whether the mode is accepted. If it is not, the environment
    # may render unasked. An error with another cause comes again from the second attempt.
    with suppress(InputError, TypeError), warnings.catch_warnings():
        # Gymnasium would warn about a mode that the user never asked for.
        warnings.filterwarnings("ignore", module="gymnasium.envs.registration")
        return replace(task, kwargs={**task.kwargs, "render_mode": MODE}).open(1)
    return task.open(1)


def camera_of(envs: VecEnv) -> Camera:
    if isinstance(envs, VecEnvWrapper):
        return camera_of(envs.inner)  # the world as it is, not as the sensors say
    if isinstance(envs, EquationsVecEnv):
        if envs.equations.id not in SCENES:
            raise InputError(
                f"nothing can draw {envs.equations.id}; film a Gymnasium environment with the "
                "same spaces and a render()"
            )
        scene, rate = SCENES[envs.equations.id]
        return Camera(lambda: scene(envs.state[:, 0], envs.factors).frame(), rate)
    if isinstance(envs, SerialVecEnv):
        return _of_env(envs.envs[0])
    if isinstance(envs, GymnasiumVecEnv):
        return _rendering(envs.env, lambda frames: frames[0] if frames is not None else None)
    from polyspan.envs.mujoco.simulator import RobotVecEnv

    assert isinstance(envs, RobotVecEnv)
    physics = envs.physics
    rows, columns = physics.rows, physics.layout.columns
    return _sketching(physics.model, lambda name: rows[0, columns[name]], physics.layout.dt)


def _takes_mode(source: Any) -> bool:
    try:
        inspect.signature(source).bind_partial(render_mode=MODE)
    except (TypeError, ValueError):
        return False
    return True


def _of_env(env: gymnasium.Env[Any, Any]) -> Camera:
    core: Any = env.unwrapped
    if isinstance(core, TaskEnv):
        return camera_of(core.envs)
    if _is_a(core, "polyspan.envs.maze.world", "MazeEnv"):
        return Camera(lambda: core.get_frame(tile_size=48), core.metadata["render_fps"])
    if is_mujoco_env(env) and not _has_opengl():
        return _sketching(core.model, lambda name: getattr(core.data, name), core.dt)
    return _rendering(env, lambda frame: frame)


def _is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` that imports no optional dependency."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _has_opengl() -> bool:
    """Only a guess, since trying can end the process."""
    headless = os.environ.get("MUJOCO_GL") in ("egl", "osmesa")
    return headless or sys.platform != "linux" or bool(os.environ.get("DISPLAY"))


def _sketching(model: Any, field: Callable[[str], Array], dt: float) -> Camera:
    """`field` gives the current value of a field of `MjData`, by its name."""
    from polyspan.video.sketch import Sketch

    sketch = functools.cache(lambda: Sketch(model))  # not yet: a reset may reshape the model
    return Camera(lambda: sketch().frame({name: field(name) for name in POSE}), 1 / dt)


def _rendering(env: Any, first: Callable[[Any], Any]) -> Camera:
    if env.render_mode != MODE:
        if type(env.unwrapped).render is gymnasium.Env.render:
            raise InputError(NO_RENDER)
        raise InputError(
            f"the environment's render_mode is {env.render_mode!r}; make it with "
            f'render_mode="{MODE}", which its constructor must take and keep in self.render_mode'
        )

    def frame() -> Array:
        try:
            picture = np.asarray(first(env.render()))
        except NotImplementedError:
            raise InputError(NO_RENDER) from None
        except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
            raise MissingExtraError(f"the environment cannot render: {error}") from error
        except Exception as error:  # OpenGL fails in many ways
            if not is_mujoco_env(env):
                raise
            raise InputError(
                f"MuJoCo cannot render ({error!r:.100}); unset MUJOCO_GL and DISPLAY for a "
                "drawing that needs no OpenGL"
            ) from error
        if picture.dtype.kind not in "iu" or picture.shape[2:] not in ((3,), (4,)):
            raise InputError(
                f"the environment's render() must return {PICTURE}, "
                f"not {picture.dtype} in the shape {picture.shape}"
            )
        return picture[:, :, :3].astype(np.uint8)

    return Camera(frame, env.metadata.get("render_fps") or USUAL_RATE)
