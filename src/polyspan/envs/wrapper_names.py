"""What the name of a wrapper says about it. Importing this does not import Gymnasium."""

import sys
from collections.abc import Sequence
from typing import Any

# Gymnasium's wrappers that leave observations and actions alone, or whose change shows in a space.
NEVER_NEEDED = {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset", "RecordEpisodeStatistics"),
    *("RenderCollection", "RecordVideo", "HumanRendering", "AddWhiteNoise", "ObstructView"),
    *("TransformReward", "ClipReward", "NormalizeReward", "VectorizeTransformReward"),
    *("ArrayConversion", "JaxToNumpy", "JaxToTorch", "NumpyToTorch", "DictInfoToList"),
    *("FlattenObservation", "FilterObservation", "ReshapeObservation", "DtypeObservation"),
    *("FrameStackObservation", "TimeAwareObservation", "DiscretizeObservation"),
    *("ClipAction", "RescaleAction", "DiscretizeAction"),
    "Monitor",  # Stable-Baselines3's episode log
}


def changing_by_name(names: Sequence[str]) -> list[dict[str, Any]]:
    """The wrappers that may change observations or actions, when only their names are known."""
    return [
        {"name": name, "sets_bounds": name == "RescaleObservation"}
        for name in names
        if name not in NEVER_NEEDED and not _changes_nothing(name)
    ]


def subclasses(kind: type) -> list[type]:
    """Those of every depth that this process has defined."""
    children: list[type] = type.__subclasses__(kind)
    return [each for child in children for each in (child, *subclasses(child))]


def _changes_nothing(name: str) -> bool:
    """Whether the wrapper classes of this name only pass observations and actions on."""
    if (gymnasium := sys.modules.get("gymnasium")) is None:
        return False
    passing = (gymnasium.Wrapper.step, gymnasium.RewardWrapper.step)
    kinds: list[Any] = [each for each in subclasses(gymnasium.Wrapper) if each.__name__ == name]
    return bool(kinds) and all(kind.step in passing for kind in kinds)
