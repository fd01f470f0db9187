"""A small random signal on top of a policy's actions, which makes a recording more informative."""

from collections.abc import Iterator, Sequence

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.coding import Decoder, discrete_sizes, integer_rows
from polyspan.policy.spaces import Space
from polyspan.seeds import stream

LONGEST_HOLD = 8  # steps; short holds reveal delays and inertia, and long ones slow dynamics


class Excitation:
    """Random levels, each held for a few steps, and independent for each action and episode.

    A continuous action moves by at most `size` times half of its range (or by `size`, if it is
    unbounded), and is clipped to its bounds. A discrete action is replaced by a random one that
    is allowed, with the probability `size`.
    """

    def __init__(self, space: Space, size: float, seeds: Sequence[int]) -> None:
        self.space, self.size = space, size
        self.reach = size * Decoder(space).scale if size else 0
        self.rngs = [stream(seed, "excitation") for seed in seeds] if size else []
        self.levels = [_levels(rng, space.width) for rng in self.rngs]
        self.whole = integer_rows(space)

    def __call__(self, actions: Array, masks: Array | None = None) -> Array:
        """The actions (width, episodes) to take at the next step."""
        if not self.size:
            return actions
        low, high = self.space.bounds
        offsets = self.reach * np.transpose([next(levels) for levels in self.levels])
        offsets[self.whole] = np.trunc(offsets[self.whole])
        excited, discrete = (actions + offsets).clip(low, high), ~self.space.continuous
        if discrete.any():
            chance, pick = np.stack([rng.random((2, len(low))) for rng in self.rngs], axis=2)
            random = random_options(self.space, pick[discrete], masks)
            excited[discrete] = np.where(chance[discrete] < self.size, random, actions[discrete])
        return excited


def random_options(space: Space, draws: Array, masks: Array | None = None) -> Array:
    """An allowed value of each discrete action, from uniform `draws` (actions, samples)."""
    first, sizes = space.bounds[0, ~space.continuous], discrete_sizes(space)
    if masks is None:
        return first + np.floor(draws * sizes[:, None])
    counts = [each.cumsum(axis=0) for each in np.split(masks, sizes.cumsum()[:-1].astype(int))]
    pairs = zip(counts, draws, strict=True)
    return first + np.array([(count > draw * count[-1]).argmax(axis=0) for count, draw in pairs])


def _levels(rng: np.random.Generator, width: int) -> Iterator[Array]:
    """For each step, a level in [-1, 1] for each action."""
    levels, steps_left = np.zeros(width), np.zeros(width, int)
    while True:
        due = steps_left == 0
        levels = np.where(due, rng.uniform(-1, 1, width), levels)
        steps_left = np.where(due, rng.integers(1, LONGEST_HOLD + 1, width), steps_left) - 1
        yield levels
