"""A user's own method, algorithm or strategy, whose text settings may be passwords."""

from collections.abc import Mapping
from typing import Any

from polyspan.redaction import stored


def without_text(table: Mapping[str, Any]) -> dict[str, Any]:
    """A plug-in's table as it may be shared. A user's own is named `module:Object`."""
    if ":" not in table["name"]:
        return dict(table)
    return {key: value if key == "name" else stored(value) for key, value in table.items()}


def shared_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The same for the algorithm and the method in a table of training settings."""
    return {**settings, **{key: without_text(settings[key]) for key in ("algo", "method")}}


def users_own(*plug_ins: object) -> list[object]:
    return [each for each in plug_ins if not type(each).__module__.startswith("polyspan.")]
