"""Collecting from a batch that is stepped on the host, with the actor in NumPy."""

import jax
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.episodes import NOISE_BLOCK
from polyspan.envs.vec_env import VecEnv, check_episode_length
from polyspan.errors import SimulationError
from polyspan.policy.coding import Decoder, Encoder
from polyspan.policy.network import Actor
from polyspan.policy.normaliser import Normaliser, Sums
from polyspan.training.collectors.base import Collector, check_weights
from polyspan.training.collectors.infos import Infos
from polyspan.training.model import Model
from polyspan.training.rollout import Allowance, Rollout


class HostCollector(Collector):
    saved = (*Collector.saved, "steps", "padded_to")
    saved_lanes = ("batch", "observations", "points", "ended", "started", "ages", "cut_at")

    def __init__(
        self,
        model: Model,
        rng: np.random.Generator,
        head_starts: Array,
        batch: VecEnv,
        seeds: list[int],
        name: str,
    ) -> None:
        super().__init__(model, rng, head_starts)
        self.batch, self.seeds, self.name = batch, seeds, name
        self.encode, self.decode = Encoder(batch.observation_space), Decoder(batch.action_space)
        self.idle = batch.observation_space.nearest_zero
        self.observations = self.idle.repeat(self.num_envs, axis=1)
        self.points = self.lane_points(0.0)
        # A lane is reset only when it is about to act: a real machine starts no idle episode.
        self.ended, self.started = np.ones(self.num_envs, bool), False
        self.ages, self.steps = np.zeros(self.num_envs, int), 0
        self.cut_at = np.where(head_starts > 0, (batch.limit or 0) - head_starts, -1)
        self.padded_to = model.algo.rollout_steps or 64
        self.infos = Infos()

    def collect(
        self, actor: Actor, normaliser: Normaliser, progress: float, left: Allowance
    ) -> tuple[Rollout, Sums]:
        model, actor, index = self.model, jax.tree.map(np.asarray, actor), np.arange(self.num_envs)
        check_weights(actor, self.steps)
        if self.batch.in_lockstep:  # a lane cannot sit out the last step
            left = left._replace(steps=-(-left.steps // self.num_envs) * self.num_envs)
        active = index < min(self.num_envs, left.episodes if self.whole_episodes else left.steps)
        if model.groups:
            self.points = self.lane_points(progress)
        if self.whole_episodes and self.batch.in_lockstep and self.started:
            # Lanes that ended early have run on, and only a seeded reset stops them.
            self.started, self.seeds = False, self.rng.integers(2**31, size=self.num_envs).tolist()
        act, stress = model.acting(np, actor, self.points), self.draw_stress(self.points)
        records: list[Rollout] = []
        episodes, counted_from, self.infos = 0, self.steps, Infos()
        while active.any() and (self.whole_episodes or len(records) < self.padded_to):
            if (t := len(records) % NOISE_BLOCK) == 0:
                check_episode_length(self.batch, self.ages.max(where=~self.ended, initial=0))
                noise = model.distribution.noise(self.rng, NOISE_BLOCK, self.num_envs)
                if stress:
                    slips = stress.slips(self.rng, model.distribution, NOISE_BLOCK)
            if beginning := not self.started or (self.ended & active).any():
                self._begin_episodes(active, progress)
            if beginning or not records:
                raw, inputs = self._inputs(normaliser)
            outputs = act(inputs, self.points)
            actions = model.distribution.sample(np, outputs, noise[t])
            driven = stress.drive(np, model.distribution, actions, slips[t]) if stress else actions
            rewards, terminated, truncated, valid = self._step(driven, active)
            if self.steps == counted_from:
                sums = Sums.start(np, raw, valid.argmax())
            sums, self.steps = sums.plus(np, raw, valid), self.steps + int(np.count_nonzero(valid))
            raw, after = self._inputs(normaliser)
            outcome = rewards, terminated, truncated, valid
            records.append(Rollout(inputs, after, self.points, outputs, actions, *outcome))
            inputs = after
            if self.whole_episodes:
                active = active & ~self.ended
            elif (episodes := episodes + int(self.ended.sum())) >= left.episodes:
                break
            elif left.steps < (len(records) + 1) * self.num_envs:
                active = len(records) * self.num_envs + index < left.steps
        return self._stacked(records), sums

    def metrics(self) -> dict[str, float]:
        return self.infos.means(self.batch.watched)

    def _begin_episodes(self, active: Array, progress: float) -> None:
        lanes = np.flatnonzero(self.ended & active if self.started else active)
        seeds = None if self.started else [self.seeds[lane] for lane in lanes]
        starts = self.batch.reset(lanes, seeds)
        if not np.isfinite(starts).all():
            raise self._broken(lanes[np.isfinite(starts).all(axis=0).argmin()], "at a reset")
        # The arrays are replaced, since the records still refer to the old ones.
        self.observations = self.observations.copy()
        self.observations[:, lanes], self.ages[lanes] = starts, 0
        if self.started:
            self.cut_at[lanes] = -1
        if not self.model.groups:
            self.points = self.points.copy()
            self.points[:, lanes] = self.draw_points(len(lanes), progress)
        self.started = True

    def _inputs(self, normaliser: Normaliser) -> tuple[Array, Array]:
        """The network's inputs now, raw and normalised."""
        raw = self.encode(self.observations)
        return raw, normaliser(np, raw)

    def _step(self, samples: Array, active: Array) -> tuple[Array, Array, Array, Array]:
        """Return the rewards, and which lanes terminated, were truncated and are valid."""
        step = self.batch.step(self.decode(np, samples), active)
        self.ages += step.valid
        if (broken := step.broken()).any():
            lane = broken.argmax()
            raise self._broken(lane, f"at step {self.ages[lane]} of an episode")
        terminated = step.terminated & step.valid
        truncated = (step.truncated | (self.ages == self.cut_at)) & step.valid
        if step.infos is not None:
            self.infos.add(step)
        self.ended = np.where(active, terminated | truncated, self.ended)
        self.observations = np.where(active, step.observations, self.idle)
        return step.rewards, terminated, truncated, step.valid

    def _stacked(self, records: list[Rollout]) -> Rollout:
        # Whole episodes vary in length. Padding to a power of two keeps the compilations few.
        while self.padded_to < len(records):
            self.padded_to *= 2
        blank = records[-1]._replace(valid=np.zeros(self.num_envs, bool))
        records += [blank] * (self.padded_to - len(records))
        rollout = Rollout(*map(np.array, zip(*records, strict=True)))
        rewards = np.where(rollout.valid, rollout.rewards, 0).astype(np.float32)
        return rollout._replace(rewards=rewards)

    def _broken(self, lane: int, when: str) -> SimulationError:
        return SimulationError(
            f"{self.name} gave a NaN or an infinity, or became unstable, in instance {lane} "
            f"{when}, after {self.steps:,} steps of training"
        )
