"""Independent random streams from one seed."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """A generator that no other seed, purpose or index shares."""
    key = (zlib.crc32(purpose.encode()), index)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def reset_seeds(seed: int, purpose: str, count: int) -> list[int]:
    """Distinct seeds for `reset`. They fit 31 bits, since many simulators take no more."""
    seeds: dict[int, None] = {}
    rng = stream(seed, purpose)
    while len(seeds) < count:
        seeds |= dict.fromkeys(rng.integers(2**31, size=count - len(seeds)).tolist())
    return list(seeds)
