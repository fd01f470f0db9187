"""The one episode runner, behind adapting, evaluating and choosing the unadapted point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.vec_env import VecEnv, check_episode_length, check_spaces
from polyspan.policy.policy import Policy
from polyspan.seeds import stream

NOISE_BLOCK = 64  # steps of action noise that an episode draws at once


@dataclass(frozen=True)
class Episode:
    total: float  # the return; NaN if the episode broke
    length: int
    fault: str | None = None  # why it broke
    start: bytes = field(default=b"", repr=False)  # its first observation


def run_episodes(
    batch: VecEnv,
    policy: Policy,
    seeds: Sequence[int],
    *,
    points: Array | None = None,
    sample: bool = False,
    cut_at: float = math.inf,
) -> list[Episode]:
    """Run one episode for each seed, at the policy's point or at its own column of `points`.

    Episodes run in waves, and a wave waits for its longest: a lane that starts over as soon as
    it is free would favour short episodes. `cut_at` ends them after so many steps.
    """
    check_spaces(policy, batch)
    # Where only the first lane heeds its seed, episodes that share a start must all run in it.
    width = batch.num_envs if batch.seeds_each_env or len(set(seeds)) == len(seeds) else 1
    episodes = []
    for first in range(0, len(seeds), width):
        wave = slice(first, first + width)
        at = None if points is None else points[:, wave]
        episodes += _wave(batch, policy, seeds[wave], at, sample, cut_at)
    return episodes


def _wave(
    batch: VecEnv,
    policy: Policy,
    seeds: Sequence[int],
    points: Array | None,
    sample: bool,
    cut_at: float,
) -> list[Episode]:
    count, distribution = len(seeds), policy.decoder.distribution
    rngs = [stream(seed, "actions") for seed in seeds] if sample else []
    observations = batch.reset(np.arange(count), seeds)
    broken = ~np.isfinite(observations).all(axis=0)
    starts = [column.tobytes() for column in observations.T]
    active = np.zeros(batch.num_envs, bool)
    active[:count] = ~broken
    totals, lengths = np.zeros(count), np.zeros(count, int)
    actions, noise = np.zeros((batch.action_space.width, batch.num_envs)), None
    resting = batch.observation_space.nearest_zero  # what ended lanes show the policy
    members, clock = policy.member if points is None else policy.members(points), 0
    while active.any() and clock < cut_at:
        check_episode_length(batch, clock)
        if sample and clock % NOISE_BLOCK == 0:
            block = np.concatenate([distribution.noise(rng, NOISE_BLOCK, 1) for rng in rngs], 2)
        if sample:
            noise = block[clock % NOISE_BLOCK]
        running = active[:count]
        seen = np.where(running, observations, resting)
        actions[:, :count] = policy.flat_actions(members, seen, noise)
        step = batch.step(actions, active)
        observations = step.observations[:, :count]
        failed = step.broken()
        totals += np.where(running & ~failed[:count], step.rewards[:count], 0)
        lengths += running
        broken |= failed[:count] & running
        active = active & ~(step.terminated | step.truncated | failed)
        clock += 1
    fault = "a NaN, an infinity or an unstable simulation at step {}"
    ends = zip(totals.tolist(), lengths.tolist(), broken, starts, strict=True)
    return [
        Episode(np.nan if broke else total, length, fault.format(length) if broke else None, start)
        for total, length, broke, start in ends
    ]
