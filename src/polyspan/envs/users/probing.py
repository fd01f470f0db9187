"""A few seeded steps of an environment, and whether two such traces show the same behaviour."""

import time
from collections.abc import Sequence

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.vec_env import VecEnv
from polyspan.policy.spaces import Space
from polyspan.seeds import reset_seeds, stream

Trace = dict[str, list[float]]
MAX_EPISODES = 8
TOLERANCE = 1e-6  # relative; another processor may round float32 differently
JUMP = 1000  # rounding errors grow by less than this factor in one step


def probe(envs: VecEnv, steps: int) -> tuple[Trace, float]:
    """Run one unused environment on fixed seeds and actions, for at most `steps`.

    It is reset only at the start and after an episode has ended. Return its trace, and the median
    time of a step in seconds.
    """
    first, active = np.zeros(1, int), np.ones(1, bool)
    actions = random_actions(envs.action_space, steps)
    seeds = reset_seeds(0, "probing", MAX_EPISODES)
    observations, outcomes, times, ended = [], [], [], True
    for action in actions.T:
        if ended and not seeds:
            break
        if ended:
            observations.append(summary(envs.reset(first, [seeds.pop()])))
        start = time.perf_counter()
        step = envs.step(action[:, None], active)
        times.append(time.perf_counter() - start)
        observations.append(summary(step.observations))
        outcomes.append((step.rewards[0], step.terminated[0] + 2 * step.truncated[0]))
        if step.broken()[0]:
            break
        ended = step.terminated[0] or step.truncated[0]
    return trace_of(np.concatenate(observations), *np.array(outcomes).T), float(np.median(times))


def random_actions(space: Space, count: int) -> Array:
    """Actions (width, count) inside the bounds, and within 100 of zero where those allow it."""
    low, high = (space.nearest_zero + np.array([[[-1]], [[1]]]) * 100).clip(*space.bounds)
    low, high = np.where(np.isfinite(space.bounds), [low, high], space.nearest_zero)
    high = np.where(np.isinf(space.bounds[1]), high + 1, high)
    low = np.where(np.isinf(space.bounds[0]), low - 1, low)
    actions = stream(0, "probing").uniform(low.T, high.T, (count, space.width)).T
    return np.where(space.continuous[:, None], actions, actions.round())


@np.errstate(invalid="ignore")
def summary(observations: Array) -> Array:
    """One number for each column. The arcsinh keeps a large input from hiding the others."""
    weights = np.linspace(1, 2, len(observations)) ** 0.5
    return (weights[:, None] * np.arcsinh(observations)).sum(axis=0)


def trace_of(observations: Array, rewards: Array, ends: Array) -> Trace:
    series = {"observations": observations, "rewards": rewards, "episode ends": ends}
    return {
        name: np.nan_to_num(np.ravel(values).astype(float)).clip(-1e300, 1e300).tolist()
        for name, values in series.items()
    }


def differ(one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether two series part abruptly within their common length.

    In a chaotic system, rounding errors also part them in the end, but gradually.
    """
    length = min(len(one), len(other))
    both = np.array([one[:length], other[:length]])
    errors = np.abs(both[0] - both[1]) / (np.abs(both).mean(axis=0) + _typical(both))
    if not (errors > TOLERANCE).any():
        return False
    first = int(np.argmax(errors > TOLERANCE))
    return bool(errors[first] > JUMP * errors[:first].max(initial=0) or first < 8)


def _typical(values: Array) -> float:
    """The size against which a value near zero is judged."""
    return float(np.median(np.abs(values))) + 1e-300 if values.size else 1.0
