"""Episodes at many points and on many variants, in one vector environment.

Stepping `Equations` costs little more for a thousand environments than for one, so the time of a
job is set by how many times it has to run episodes one after another.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyspan.envs.classic.equations import Equations
from polyspan.envs.episodes import Episode, run_episodes
from polyspan.envs.tasks import Task
from polyspan.policy.policy import Policy
from polyspan.studies.work.base import on_variant

MOST_ENVS = 2048


class Request(NamedTuple):
    """An episode for each seed, on one variant and at one point."""

    variant: str
    point: tuple[float, ...]
    seeds: tuple[int, ...]


def are_equations(variants: Mapping[str, Task]) -> bool:
    return all(isinstance(task.family, Equations) and not task.varies for task in variants.values())


def run_side_by_side(
    policy: Policy, variants: Mapping[str, Task], requests: Iterable[Request], sample: bool
) -> dict[Request, list[Episode]]:
    """Run each distinct request once. All must have the same number of seeds."""
    # Variants can share a vector environment if they differ only in their factors.
    kinds = [(task.family, task.all_faults) for task in variants.values()]
    group_of = dict(zip(variants, map(kinds.index, kinds), strict=True))
    groups = defaultdict(list)
    for request in dict.fromkeys(requests):
        groups[group_of[request.variant]].append(request)
    episodes: dict[Request, list[Episode]] = {}
    for group in groups.values():
        size = max(1, MOST_ENVS // len(group[0].seeds))
        for first in range(0, len(group), size):
            episodes |= _run(policy, variants, group[first : first + size], sample)
    return episodes


def _run(
    policy: Policy, variants: Mapping[str, Task], requests: list[Request], sample: bool
) -> dict[Request, list[Episode]]:
    systems = tuple(variants[each.variant] for each in requests for _ in each.seeds)
    seeds = [seed for each in requests for seed in each.seeds]
    points = np.transpose([each.point for each in requests])  # each has a block of the seeds
    names = " or ".join(dict.fromkeys(each.variant for each in requests))
    with on_variant(names), replace(systems[0], systems=systems).open(len(seeds)) as envs:
        episodes = iter(run_episodes(envs, policy, seeds, points=points, sample=sample))
    return {each: [next(episodes) for _ in each.seeds] for each in requests}
