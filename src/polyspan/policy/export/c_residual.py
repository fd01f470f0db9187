"""The C statements that a residual policy has before and after those of its correction."""

from collections.abc import Iterator

from polyspan.policy.export.c_syntax import Storage, clipped, loop, number
from polyspan.policy.export.float32 import inner_bounds
from polyspan.policy.export.residual import limit_terms
from polyspan.policy.policy import Policy


def join_inputs(policy: Policy, storage: Storage) -> Iterator[str]:
    """`joined` gets the observation, then the controller's action inside its bounds."""
    if not policy.residual:
        return
    first, width = policy.observation_space.width, policy.action_space.width
    storage.array("joined", first + width)
    yield loop("i", 0, first, "joined[i] = observation[i];")
    check = "float x = controller_action[i];", "valid &= isfinite(x) != 0;"
    yield loop("i", 0, width, *check, _inside(policy, storage), f"joined[{first} + i] = x;")


def add_correction(policy: Policy, storage: Storage) -> Iterator[str]:
    """`action` holds the correction, and gets the sum. See `residual` for the limit."""
    if not policy.residual:
        return
    reach, epsilon = limit_terms(policy.residual.bound, "float32")
    yield loop(
        "i",
        0,
        policy.action_space.width,
        f"float x = joined[{policy.observation_space.width} + i];",
        "/* The limit is a little inside the bound, so that the rounded sum keeps to the bound. */",
        f"float limit = {storage.table('reach', reach)}[i] - {number(epsilon)} * fabsf(x);",
        "limit = limit > 0.0f ? limit : 0.0f;",
        clipped("action[i]", "-limit", "limit"),
        "x += action[i];",
        _inside(policy, storage),
        "action[i] = x;",
    )


def _inside(policy: Policy, storage: Storage) -> str:
    low, high = inner_bounds(*policy.action_space.bounds)
    names = storage.table("action_low", low), storage.table("action_high", high)
    return clipped("x", *(f"{name}[i]" for name in names))
