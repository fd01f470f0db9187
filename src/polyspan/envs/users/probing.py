"""A few seeded steps of an environment, and whether two such traces show the same behaviour."""

import itertools
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.users.masks import allowed_actions
from polyspan.envs.vec_env import VecEnv
from polyspan.policy.spaces import Space
from polyspan.seeds import reset_seeds, stream

Trace = dict[str, list[float]]
MAX_EPISODES = 10
FAST_SECONDS = 200e-6  # for one step
TOLERANCE = 1e-6  # relative; another processor may round float32 differently
JUMP = 1000  # rounding errors grow by less than this factor in one step


class Probed(NamedTuple):
    trace: Trace  # of the first environment
    steps: int  # of all environments
    seconds: float  # the median for one step of one environment, with our own work around it


def probe(envs: VecEnv, steps: int, if_fast: int = 0) -> Probed:
    """Run unused environments in turn on fixed seeds and actions, each for at most `steps`.

    An environment is reset only at its start and after an episode has ended. A fast one may
    take up to `if_fast` steps to finish its first episode.
    """
    count, turns, most = envs.num_envs, np.eye(envs.num_envs, dtype=bool), max(steps, if_fast)
    seeds = [reset_seeds(index, "probing", MAX_EPISODES) for index in range(count)]
    actions = np.stack([random_actions(envs.action_space, most, i) for i in range(count)], axis=2)
    observations, outcomes, ended = [], [], [True] * count
    times: list[float] = []
    for clock, index in itertools.product(range(most), range(count)):
        in_first_episode = not ended[index] and len(seeds[index]) == MAX_EPISODES - 1
        if clock >= steps and not (in_first_episode and min(times[:steps]) < FAST_SECONDS):
            break
        if ended[index] and not seeds[index]:
            break
        seen = [envs.reset(np.array([index]), [seeds[index].pop()])] if ended[index] else []
        action = allowed_actions(envs.action_space, actions[:, clock], envs.masks())
        start = time.perf_counter()
        step = envs.step(action, turns[index])
        times.append(time.perf_counter() - start)
        ended[index] = step.terminated[index] or step.truncated[index]
        if index == 0:
            observations += [summary(each) for each in (*seen, step.observations[:, :1])]
            outcomes.append((step.rewards[0], step.terminated[0] + 2 * step.truncated[0]))
        if not math.isfinite(step.rewards[index] + observations[-1][0]):
            break
    trace = trace_of(np.concatenate(observations), *np.array(outcomes).T)
    return Probed(trace, len(times), float(np.median(times)))


def random_actions(space: Space, count: int, seed: int = 0) -> Array:
    """Actions (width, count) inside the bounds.

    They reach 100 from the action nearest zero, or only 1 in a direction that has no bound.
    """
    reach = np.where(np.isfinite(space.bounds), 100, 1) * np.array([-1, 1])[:, None, None]
    low, high = (space.nearest_zero + reach).clip(*space.bounds)
    actions = stream(seed, "probing").uniform(low.T, high.T, (count, space.width)).T
    return np.where(space.continuous[:, None], actions, actions.round())


@np.errstate(invalid="ignore")
def summary(observations: Array) -> Array:
    """One number for each column. The arcsinh keeps a large input from hiding the others."""
    weights = np.sqrt(np.arange(len(observations), 2 * len(observations)))
    return (weights[:, None] * np.arcsinh(observations, dtype=float)).sum(axis=0)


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


def distance(one: Trace, other: Trace) -> float:
    """The sum of the differences between two traces, within their common length."""
    return sum(abs(a - b) for name in one for a, b in zip(one[name], other[name], strict=False))


def _typical(values: Array) -> float:
    """The size against which a value near zero is judged."""
    return float(np.median(np.abs(values))) + 1e-300 if values.size else 1.0
