"""The warnings of a search."""

import itertools
import sys
import traceback
import warnings
from types import FrameType


class SearchWarning(UserWarning):
    """The search is unlikely to help, or did not, or its result needs care."""


def warn(text: str) -> None:
    """The warning points at the user's line, however deep inside polyspan it arises."""
    inside = itertools.takewhile(_is_ours, traceback.walk_stack(sys._getframe()))
    warnings.warn(text, SearchWarning, stacklevel=1 + len(list(inside)))


def _is_ours(call: tuple[FrameType, int]) -> bool:
    return call[0].f_globals.get("__name__", "").startswith("polyspan.")
