"""The errors that polyspan raises on purpose. The command prints each as one line."""

import importlib
from types import ModuleType
from typing import Any


class PolyspanError(Exception):
    """A fault whose message names the cause, so that a traceback would add nothing."""


class InputError(PolyspanError, ValueError):
    """A wrong name, setting, file, observation or environment."""


class TooFewSteps(InputError):
    """Recordings are too short to fit a simulator to."""


class SimulationError(PolyspanError, RuntimeError):
    """An environment or the learner broke down while running."""


class MissingExtraError(PolyspanError, ImportError):
    """An optional dependency is not installed."""


class TrainingWarning(UserWarning):
    """A run shows a sign of failing. The message says which, and what to change."""


class ImitationWarning(UserWarning):
    """The copy of a controller does not act or score as the controller does."""


class Interrupted(KeyboardInterrupt):
    """Training was interrupted. `policy` is the `Policy` so far, with its history."""

    policy: Any


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed; run: pip install {module} "
            f'(or, in a clone of polyspan: pip install ".[{extra}]")'
        ) from error
