"""A small random signal on top of a policy's actions, which makes a recording more informative."""

from collections.abc import Iterator, Sequence

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.coding import Decoder, integer_rows
from polyspan.policy.spaces import Space
from polyspan.seeds import stream

LONGEST_HOLD = 8  # steps; short holds reveal delays and inertia, and long ones slow dynamics


class Excitation:
    """Random levels, each held for a few steps, and independent for each action and episode.

    A continuous action moves by at most `size` times half of its range (or by `size`, if it is
    unbounded), and is clipped to its bounds. A discrete action is replaced by a random one with
    the probability `size`.
    """

    def __init__(self, decoder: Decoder, space: Space, size: float, seeds: Sequence[int]) -> None:
        self.space, self.size, self.reach = space, size, size * decoder.scale
        self.rngs = [stream(seed, "excitation") for seed in seeds] if size else []
        self.levels = [_levels(rng, space.width) for rng in self.rngs]
        self.whole = integer_rows(space)

    def __call__(self, actions: Array) -> Array:
        """The actions (width, episodes) to take at the next step."""
        if not self.size:
            return actions
        low, high = self.space.bounds
        offsets = self.reach * np.transpose([next(levels) for levels in self.levels])
        offsets[self.whole] = np.trunc(offsets[self.whole])
        excited, discrete = (actions + offsets).clip(low, high), ~self.space.continuous
        if discrete.any():
            chance, pick = np.stack([rng.random((2, len(low))) for rng in self.rngs], axis=2)
            random = np.floor(low[discrete] + pick[discrete] * (high - low + 1)[discrete])
            excited[discrete] = np.where(chance[discrete] < self.size, random, actions[discrete])
        return excited


def _levels(rng: np.random.Generator, width: int) -> Iterator[Array]:
    """For each step, a level in [-1, 1] for each action."""
    levels, steps_left = np.zeros(width), np.zeros(width, int)
    while True:
        due = steps_left == 0
        levels = np.where(due, rng.uniform(-1, 1, width), levels)
        steps_left = np.where(due, rng.integers(1, LONGEST_HOLD + 1, width), steps_left) - 1
        yield levels
