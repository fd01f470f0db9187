"""The episodes of a vector env on the host, and how resets and steps change them."""

from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.vec_env import Snapshot, Step, VecEnv, observation_dtype
from polyspan.errors import SimulationError


class Episodes(NamedTuple):
    """The episodes under way. The last axis of each array is the environment."""

    observations: Array  # (width, envs)
    carry: Array  # (carry size, envs)
    points: Array  # (point size, envs)
    ages: Array
    ended: Array  # an environment is reset only when it is about to act, and not before
    seeds: Array  # for the next reset, or -1 to go on with the environment's own stream
    cut_at: Array  # the age at which we end the episode, or -1
    waits: Array  # the steps that it still sits out before its first episode
    simulator: Snapshot


class Stepper:
    """A working copy of `Episodes`, for one rollout.

    A NumPy call on a small array takes a tenth as long as a light environment's step. So the usual
    step, in which every environment moves and none ends, makes as few as it can.
    """

    def __init__(self, envs: VecEnv, name: str, episodes: Episodes) -> None:
        self.envs, self.name, self.before = envs, name, episodes
        dtype = observation_dtype(envs.observation_space)
        self.observations = np.asarray(episodes.observations, dtype)
        # The records of earlier steps refer to these, so they are replaced and never changed.
        self.carry, self.points, self.ended = episodes.carry, episodes.points, episodes.ended
        self.ages, self.seeds = episodes.ages.copy(), episodes.seeds.copy()
        self.cut_at = episodes.cut_at.copy()
        self.any_ended, self.any_seeds = bool(self.ended.any()), bool((self.seeds >= 0).any())
        self.any_cuts = bool((self.cut_at >= 0).any())
        self.steps = self.ends = 0  # the transitions so far, and those that ended an episode

    def reset(self, indices: Array, points: Array | None) -> None:
        """Start episodes, at new `points` if there are any."""
        self.observations, later = self.observations.copy("K"), indices
        if self.any_seeds:
            is_first = self.seeds[indices] >= 0
            if (first := indices[is_first]).size:
                self._start(first, self.seeds[first].tolist())
            self.seeds[first], later = -1, indices[~is_first]
            self.any_seeds = bool((self.seeds >= 0).any())
        if later.size:
            self._start(later, None)
        self.ages[indices], self.cut_at[later] = 0, -1
        if self.carry.size:
            self.carry = self.carry.copy()
            self.carry[:, indices] = 0
        if points is not None:
            self.points = self.points.copy()
            self.points[:, indices] = points

    def step(self, actions: Array, carry: Array, active: Array) -> Step:
        """The result counts a cut as a truncation, and has no flag where it is not valid."""
        step = self.envs.step(actions, active)
        observations, _, terminated, truncated, valid, _ = step
        self.ages += valid
        if step.any_broken():
            index = step.broken().argmax()
            raise self._broken(index, f"at step {self.ages[index]} of an episode")
        if self.any_cuts:
            truncated = truncated | (self.ages == self.cut_at)
        if (count := int(np.count_nonzero(valid))) == len(valid):
            self.observations, self.carry, self.ended = observations, carry, terminated | truncated
            ends = ended = int(np.count_nonzero(self.ended))
        else:
            terminated, truncated = terminated & valid, truncated & valid
            self.observations = np.where(active, observations, self.observations)
            self.carry = np.where(valid, carry, self.carry)
            self.ended = np.where(active, terminated | truncated, self.ended)
            ends, ended = int((self.ended & valid).sum()), int(self.ended.sum())
        self.steps, self.ends, self.any_ended = self.steps + count, self.ends + ends, ended > 0
        return Step(observations, step.rewards, terminated, truncated, valid, step.infos)

    def episodes(self, length: int) -> Episodes:
        """After a rollout of this `length`."""
        return Episodes(
            observations=self.observations,
            carry=self.carry,
            points=self.points,
            ages=self.ages,
            ended=self.ended,
            seeds=self.seeds,
            cut_at=self.cut_at,
            waits=np.maximum(self.before.waits - length, 0),
            simulator=self.envs.snapshot(),
        )

    def _start(self, indices: Array, seeds: list[int] | None) -> None:
        self.observations[:, indices] = starts = self.envs.reset(indices, seeds)
        if np.count_nonzero(finite := np.isfinite(starts)) < finite.size:
            raise self._broken(indices[finite.all(axis=0).argmin()], "at a reset")

    def _broken(self, index: int, when: str) -> SimulationError:
        return SimulationError(
            f"{self.name} gave a NaN or an infinity, or became unstable, in instance {index} {when}"
        )
