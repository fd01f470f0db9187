"""From whatever the user gives as a policy or a controller to something that can run."""

import inspect
import os
from pathlib import Path
from typing import Any, TypeAlias

from polyspan.errors import InputError
from polyspan.policy.agent import Agent, PolicyAgent
from polyspan.policy.endings import FORMATS, ONNX
from polyspan.policy.file import OBJECT_NAME
from polyspan.policy.policy import Policy, load
from polyspan.settings import import_object

# A policy, a policy file or a run folder; a function of the observation, or an object with
# `predict`; the name of one as `module:object`; or an ONNX file.
AnyController: TypeAlias = Any
USUAL_METHODS = ("act", "update", "compute", "control", "step")  # that give a controller's action


def as_agent(given: AnyController) -> Policy | Agent:
    """A `Policy` for a policy, its file or its run folder, and an `Agent` for any controller."""
    name = None
    if is_object_name(given):
        name, given = given, import_object(given)
    elif isinstance(given, str):
        _check_not_a_module(given)
    if _is_factory(given):
        given = given()
    if isinstance(given, Policy | Agent):
        return given
    if isinstance(given, str | os.PathLike):
        if Path(given).suffix.lower() != ONNX:
            return load(given)
        from polyspan.policy.onnx_controller import OnnxController

        return OnnxController(Path(given).expanduser())
    _check_callable(given, name)
    from polyspan.policy.user_controller import UserController

    return UserController(given, name)


def is_object_name(given: object) -> bool:
    """Whether it is `module:object`, and not a file whose name has a colon."""
    if not (isinstance(given, str) and OBJECT_NAME.fullmatch(given)):
        return False
    return not (Path(given).exists() or given.lower().endswith((ONNX, ".safetensors")))


def runs_side_by_side(agent: Policy | Agent) -> bool:
    return (PolicyAgent(agent) if isinstance(agent, Policy) else agent).side_by_side


def _check_not_a_module(given: str) -> None:
    """Refuse `pid.py`, `pid` and `pid.PID`, where `pid:PID` was meant."""
    if given.endswith(".py"):
        raise InputError(f"name the controller in that file too, as in {Path(given).stem}:NAME")
    module, dot, name = given.partition(".")
    if not module.isidentifier() or not Path(f"{module}.py").is_file() or Path(given).exists():
        return
    is_file_name = f".{name.lower()}" in (*FORMATS, ".zip", ".pt", ".pth")
    if not dot or (name.isidentifier() and not is_file_name):
        raise InputError(
            f"there is no policy file at {given}; for a controller in {module}.py, write "
            f"{module}:{name or 'NAME'}"
        )


def _is_factory(given: Any) -> bool:
    """Whether it is a class, or a function with no parameters, which could not be a controller."""
    if inspect.isclass(given):
        if not _accepts(given, 0):
            raise InputError(
                f"the class {given.__name__} needs arguments; give an object of it, or a function "
                "with no parameters that makes one. A command takes either as module:name"
            )
        return True
    return inspect.isfunction(given) and not _accepts(given, 1) and _accepts(given, 0)


def _check_callable(given: Any, name: str | None) -> None:
    from polyspan.policy.user_controller import function_of, name_of

    function, what = function_of(given), name or name_of(given)
    if not callable(function):
        hint = ""
        if getattr(given, "policy", None) is not None:
            hint = "; use its `.policy`"
        elif hasattr(given, "observation_space") and hasattr(given, "step"):
            hint = "; the controller comes first, and the environment second"
        elif method := next((x for x in USUAL_METHODS if callable(getattr(given, x, None))), None):
            hint = f"; give its method, as in controller.{method}, or give its class a `__call__`"
        raise InputError(
            "expected a Policy, a policy file, a run folder, an ONNX file, a function of the "
            f"observation or an object with `predict`, not {what}{hint}"
        )
    if function is given and not _accepts(function, 1) and not _takes_a_mask(function):
        raise InputError(
            f"a controller is called with the observation alone, but {what} takes "
            f"{inspect.signature(function)}; wrap it in a function of the observation, or in a "
            "class with `__call__` and `reset` if it has state"
        )
    if callable(reset := getattr(given, "reset", None)) and not _accepts(reset, 0):
        raise InputError(
            f"a controller's `reset` is called with no arguments, but that of {what} takes "
            f"{inspect.signature(reset)}"
        )


def _takes_a_mask(function: Any) -> bool:
    from polyspan.policy.user_controller import MASK_NAMES

    return any(_accepts(function, 1, **{name: None}) for name in MASK_NAMES)


def _accepts(function: Any, count: int, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count, **keywords)
    except TypeError:
        return False
    except ValueError:  # a compiled function may have no signature
        return True
    return True
