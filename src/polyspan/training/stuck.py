"""Ending the episodes of a new anchor in which the policy has got stuck."""

from collections.abc import Sequence

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.vec_env import Snapshot, Step, VecEnv
from polyspan.envs.wrapper import VecEnvWrapper

WINDOW = 64  # steps over which the rewards are summed


class CutWhenStuck(VecEnvWrapper):
    """Truncates an episode whose last `WINDOW` steps paid less than a new episode's first ones do.

    On a changed system the old policy may soon get stuck, as a runner does on its back. If that
    does not end the episode, most samples come from there, and the anchor learns to make the best
    of it. Episodes that go well are left to run, so the anchor also learns from their later part.
    """

    def __init__(self, inner: VecEnv) -> None:
        super().__init__(inner)
        self.ages = np.zeros(self.num_envs, int)
        self.sums = np.zeros(self.num_envs)  # of the rewards in the window under way
        self.openings = np.full(self.num_envs, np.nan)  # each env's latest sum of a first window

    def reset(self, indices: Array, seeds: Sequence[int] | None = None) -> Array:
        self.ages[indices], self.sums[indices] = 0, 0
        return super().reset(indices, seeds)

    def step(self, actions: Array, active: Array) -> Step:
        step = super().step(actions, active)
        self.ages += step.valid
        np.add(self.sums, step.rewards, out=self.sums, where=step.valid)
        if not (due := step.valid & (self.ages % WINDOW == 0)).any():
            return step
        first = due & (self.ages == WINDOW)
        self.openings[first] = np.nan_to_num(self.sums[first])
        stuck = due & ~first & (self.sums < np.nanmean(self.openings))
        self.sums[due] = 0
        return step._replace(truncated=step.truncated | stuck)

    def snapshot(self) -> Snapshot:
        return super().snapshot() | {"windows": np.array([self.ages, self.sums, self.openings])}

    def restore(self, snapshot: Snapshot) -> None:
        self.ages[:], self.sums[:], self.openings[:] = snapshot["windows"]
        super().restore(snapshot)
