"""Standard normal noise for a vector env, with a seeded stream for each env."""

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.vec_env import Snapshot, Streams

MOST_STEPS, MOST_NUMBERS = 128, 8192  # that one env draws ahead


class Noise:
    """Draws ahead in blocks, since a call to each env's generator costs more than a fast step.

    An env gets the same numbers as if it drew them one step at a time.
    """

    def __init__(self, width: int, num_envs: int) -> None:
        self.steps = min(MOST_STEPS, max(1, MOST_NUMBERS // width))
        self.rngs = Streams()
        self.rows = np.zeros((num_envs * self.steps, width))  # a block of `steps` rows for each env
        self.firsts = np.arange(num_envs) * self.steps
        self.next = self.firsts.copy()  # the first row that each env has not used
        self.left = self.steps  # no env has fewer unused rows than this

    def seed(self, index: int, rng: np.random.Generator) -> None:
        first = self.next[index] = index * self.steps
        self.rngs[index] = rng
        rng.standard_normal(out=self.rows[first : first + self.steps])

    def for_step(self, active: Array) -> Array:
        """Noise (width, num_envs). Only the `active` envs use theirs up."""
        self._reserve_row()
        noise = self.rows.take(self.next, axis=0).T
        self.next += active
        return noise

    def for_reset(self, indices: Array) -> Array:
        """Noise (width, len(indices))."""
        self._reserve_row()
        noise = self.rows[self.next[indices]].T
        self.next[indices] += 1
        return noise

    def snapshot(self) -> Snapshot:
        ahead = {"noise": self.rows.copy(), "noise_used": self.next - self.firsts}
        return ahead | {"rngs": self.rngs.to_json()}

    def restore(self, snapshot: Snapshot) -> None:
        """A snapshot with only the generators has no noise drawn ahead."""
        self.rngs, self.left = Streams.from_json(snapshot["rngs"]), 0
        self.rows[:] = snapshot.get("noise", 0)
        self.next[:] = self.firsts + snapshot.get("noise_used", self.steps)

    def _reserve_row(self) -> None:
        if not self.left:
            for index, rng in self.rngs.items():
                block = self.rows[index * self.steps : (index + 1) * self.steps]
                unused = (index + 1) * self.steps - self.next[index]
                block[:unused] = block[self.steps - unused :]
                rng.standard_normal(out=block[unused:])
            self.next[:], self.left = self.firsts, self.steps
        self.left -= 1
