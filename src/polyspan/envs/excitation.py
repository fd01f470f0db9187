"""A small random signal on top of actions, which makes an episode tell more about its system."""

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

    def __call__(self, actions: Array, masks: Array | None = None) -> Array:
        """The actions (width, episodes) to take at the next step."""
        if not self.size:
            return actions
        offsets = self.reach * np.transpose([next(levels) for levels in self.levels])
        if self.space.continuous.all():
            return _moved(self.space, actions, offsets)
        chances, draws = np.stack([rng.random((2, len(actions))) for rng in self.rngs], axis=2)
        moved = _moved(self.space, actions, offsets)
        return _replaced(self.space, moved, chances < self.size, draws, masks)


def with_white_noise(actions: Array, space: Space, size: float, rng: np.random.Generator) -> Array:
    """Recorded `actions` (..., width), excited anew at every step.

    An unbounded action moves by at most `size` times the largest value that it has among them.
    """
    columns = actions.reshape(-1, space.width).T
    draws, chances = (rng.random(columns.T.shape).T for _ in range(2))
    half_range = (space.bounds[1] - space.bounds[0]) / 2
    largest = np.abs(columns).max(axis=1, keepdims=True)
    reach = np.where(np.isfinite(half_range), half_range, np.where(largest > 0, largest, 1))
    moved = _moved(space, columns, size * reach * (2 * draws - 1))
    return _replaced(space, moved, chances < size, draws).T.reshape(actions.shape)


def _moved(space: Space, actions: Array, offsets: Array) -> Array:
    """The continuous actions with these offsets, inside their bounds."""
    offsets = np.where(integer_rows(space)[:, None], np.trunc(offsets), offsets)
    return (actions + offsets * space.continuous[:, None]).clip(*space.bounds)


def _replaced(
    space: Space, actions: Array, which: Array, draws: Array, masks: Array | None = None
) -> Array:
    """The discrete actions, with random ones at `which`."""
    discrete, actions = ~space.continuous, actions.copy()
    random = random_options(space, draws[discrete], masks)
    actions[discrete] = np.where(which[discrete], random, actions[discrete])
    return actions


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
