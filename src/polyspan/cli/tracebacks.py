"""An error in the user's own code, without the frames that led there."""

import sys
import traceback
from pathlib import Path
from types import FrameType


def users_part(error: BaseException) -> str | None:
    """The traceback from where the user's code begins, or None if it never got there."""
    entry = error.__traceback__
    while entry and not _is_users(entry.tb_frame):
        entry = entry.tb_next
    if entry:
        return "".join(traceback.format_exception(type(error), error, entry)).rstrip()
    first = error.__context__  # `gymnasium.make` raises a constructor's TypeError anew
    return users_part(first) if isinstance(first, type(error)) else None


def _is_users(frame: FrameType) -> bool:
    """Code that is not installed, or an environment, which may be."""
    import gymnasium  # here, since every command imports this module

    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if package == "polyspan" or package in sys.stdlib_module_names:
        return False
    file = frame.f_globals.get("__file__")
    if file and not {"site-packages", "dist-packages"} & set(Path(file).parts):
        return True
    owner = frame.f_locals.get("self")
    return isinstance(owner, gymnasium.Env) and not isinstance(owner, gymnasium.Wrapper)
