"""Between Gymnasium's spaces and ours."""

from typing import Any

import numpy as np
from gymnasium import spaces

from polyspan.errors import InputError
from polyspan.policy.spaces import CONTAINERS, LEAVES, MAX_DEPTH, Space

MAX_WIDTH = 1_000_000


def from_gymnasium(space: Any, role: str) -> Space:
    """Describe the space of an `observation` or an `action`, or refuse it by name."""
    width = _width(space, role, 0)
    if not width:
        raise InputError(f"the {role} space {space} is empty")
    if width > MAX_WIDTH:
        raise InputError(
            f"the {role} space has {width:,} numbers, above the limit of {MAX_WIDTH:,}: a rollout "
            f"of 4,096 steps alone would take about {width * 4096 * 8 / 1e9:,.0f} GB. Scale a "
            "picture down, or give the policy a few features"
        )
    return _described(space)


def _width(space: Any, role: str, depth: int) -> int:
    if depth > MAX_DEPTH:
        raise InputError(f"the {role} space is nested more than {MAX_DEPTH} deep")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(_width(part, role, depth + 1) for part in _parts(space).values())
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return int(np.prod(space.shape or ()))
    if type(space).__module__.partition(".")[0] == "gym":
        raise InputError(
            f"the {role} space {type(space).__name__} comes from the old package gym; build it "
            "with gymnasium.spaces"
        )
    raise InputError(
        f"the {role} space {type(space).__name__} is not supported; "
        f"valid: {', '.join(LEAVES + CONTAINERS)}"
    )


def _parts(space: Any) -> dict[Any, Any]:
    return dict(space.spaces if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def _described(space: Any) -> Space:
    match space:
        case spaces.Box():
            return Space.leaf("Box", space.low, space.high, space.dtype)
        case spaces.Discrete():
            last = int(space.start) + int(space.n) - 1
            return Space.leaf("Discrete", space.start, last, space.dtype)
        case spaces.MultiDiscrete():
            last_ones = space.start.astype(np.int64) + space.nvec.astype(np.int64) - 1
            return Space.leaf("MultiDiscrete", space.start, last_ones, space.dtype)
        case spaces.MultiBinary():
            return Space.leaf("MultiBinary", np.zeros(space.shape), 1, space.dtype)
    parts = {key: _described(part) for key, part in _parts(space).items()}
    if not all(isinstance(key, str | int) for key in parts):
        raise InputError(f"the keys of a Dict space must be text or whole numbers: {list(parts)}")
    return Space.container("Dict" if isinstance(space, spaces.Dict) else "Tuple", parts)


def to_gymnasium(space: Space) -> spaces.Space[Any]:
    if space.kind in CONTAINERS:
        parts = [to_gymnasium(part) for part in space.parts]
        if space.kind == "Tuple":
            return spaces.Tuple(parts)
        return spaces.Dict(list(zip(space.keys, parts, strict=True)))  # type: ignore[arg-type]
    low, high = np.reshape(space.low, space.shape), np.reshape(space.high, space.shape)
    dtype: Any = np.dtype(space.dtype).type
    match space.kind:
        case "Box":
            if np.issubdtype(dtype, np.floating):
                low, high = low.astype(dtype), high.astype(dtype)
            elif np.issubdtype(dtype, np.integer):  # as a float, the largest int64 has rounded up
                exact = np.vectorize(lambda x: min(int(x), np.iinfo(dtype).max), otypes=[dtype])
                low, high = exact(low), exact(high)
            return spaces.Box(low, high, space.shape, dtype)
        case "Discrete":
            return spaces.Discrete(int(high - low) + 1, start=int(low), dtype=dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(high - low + 1, dtype, start=low)
    return spaces.MultiBinary(space.shape[0] if len(space.shape) == 1 else space.shape)
