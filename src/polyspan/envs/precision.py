"""Whether a user's `Equations` survive being compiled, which runs them in float32."""

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.catalogue import FAMILIES
from polyspan.envs.classic.equations import Equations
from polyspan.envs.description import Description
from polyspan.envs.ranges import middles
from polyspan.errors import InputError
from polyspan.seeds import stream

NUM_ENVS, STEPS = 64, 16
TOLERANCE = 0.05  # the share of a signal that rounding may change
FLOAT64_ROUNDING = 1e-15  # a value that varies by less than this share of its size is constant


@np.errstate(all="ignore")
def check_float32(task: Description) -> None:
    """Refuse equations whose observations or steps would be lost in float32's rounding.

    They are run on the same states and actions in both precisions, so this also finds a large
    offset that `step` or `observe` uses only in passing.
    """
    equations = task.family
    if not isinstance(equations, Equations) or equations is FAMILIES.get(equations.id):
        return
    physics = task.physics_at(middles(task.ranges))
    states, actions = _random_transitions(equations, physics)
    if not states.size:
        return

    def run(dtype: type) -> tuple[Array, Array]:
        state, factors = states.astype(dtype), {n: dtype(value) for n, value in physics.items()}
        after = equations.step(np, state, actions.astype(dtype), factors)[0].astype(dtype)
        return equations.observe(np, state).astype(dtype), after - state

    (seen, moves), (rounded_seen, rounded_moves) = run(np.float64), run(np.float32)
    # Medians, since rounding may now and then put a state on the other side of a jump.
    error, std = np.median(np.abs(rounded_seen - seen), axis=1), seen.std(axis=1)
    varying = std > FLOAT64_ROUNDING * np.abs(seen).max(axis=1)
    for row in np.flatnonzero(varying & (error > TOLERANCE * std)):
        what = f"observation {row} is about {seen[row].mean():.3g} and varies by {std[row]:.2g}"
        raise _refusal(equations, what)

    error, move = np.median(np.abs(rounded_moves - moves), axis=1), np.abs(moves).mean(axis=1)
    matters = error * equations.limit > TOLERANCE * states.std(axis=1)
    for row in np.flatnonzero(matters & (move > 0) & (error > TOLERANCE * move)):
        what = f"state {row} is about {states[row].mean():.3g} and moves by {move[row]:.2g} a step"
        raise _refusal(equations, what)


def _random_transitions(equations: Equations, physics: dict[str, float]) -> tuple[Array, Array]:
    """The states that random actions visit in the first steps of episodes, and those actions."""
    rng, space = stream(0, "precision"), equations.action_space
    near_zero = np.array([space.nearest_zero - 1, space.nearest_zero + 1])
    low, high = np.where(np.isfinite(space.bounds), space.bounds, near_zero)
    factors = {name: np.float64(value) for name, value in physics.items()}
    state = equations.starts(rng.random((equations.state_size, NUM_ENVS)))
    running, states, actions = np.ones(NUM_ENVS, bool), [], []
    for _ in range(min(STEPS, equations.limit)):
        action = rng.uniform(low, high, (space.width, NUM_ENVS))
        action = np.where(space.continuous[:, None], action, action.round())
        after, _, terminated = equations.step(np, state, action, factors)
        running &= np.isfinite(after).all(axis=0)  # training reports a NaN in its own words
        states.append(state[:, running])
        actions.append(action[:, running])
        state, running = after, running & ~terminated
    return np.hstack(states), np.hstack(actions)


def _refusal(equations: Equations, what: str) -> InputError:
    return InputError(
        f"{equations.id}: {what}, which is lost in rounding, since training compiles Equations in "
        "float32. Subtract the large offset, so that states and observations are near zero"
    )
