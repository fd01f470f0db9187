"""Collecting from environments that are stepped on the host, with the actor in NumPy."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.episodes import NOISE_BLOCK
from polyspan.envs.vec_env import Snapshot, Step, VecEnv, check_episode_length
from polyspan.errors import SimulationError
from polyspan.policy.coding import Decoder, Encoder
from polyspan.policy.network import Actor
from polyspan.training.collect.base import Collector, Remaining
from polyspan.training.collect.infos import Infos
from polyspan.training.collect.scaling import Scaling, Sums
from polyspan.training.model import Model
from polyspan.training.pixels import compacted
from polyspan.training.transitions import Transitions

SHORTEST_PADDING = 64  # steps, for rollouts of whole episodes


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
    terminates: Array  # (): whether any episode has reached a terminal state
    simulator: Snapshot


class Draws(NamedTuple):
    rng: np.random.Generator
    progress: float


class HostCollector(Collector):
    """With a `cut_age`, episodes are cut at that age for as long as none has ever terminated."""

    def __init__(
        self,
        model: Model,
        envs: VecEnv,
        decoder: Decoder,
        name: str,
        cut_age: int | None,
        with_extras: bool,
    ) -> None:
        super().__init__(model)
        self.cut_age, self.with_extras = cut_age, with_extras
        self.envs, self.name, self.infos = envs, name, Infos()
        self.encode, self.decode = Encoder(envs.observation_space), decoder
        self.idle = envs.observation_space.nearest_zero  # what the policy sees of idle environments

    def start(self, rng: np.random.Generator, offsets: Array) -> Episodes:
        # A user's environment may forbid a reset in mid-episode, so it starts late instead.
        cut = self.cut_short(offsets)
        return Episodes(
            observations=self.idle.repeat(self.num_envs, axis=1),
            carry=self.model.step.start(self.num_envs),
            points=self.env_points(rng, 0.0),
            ages=np.zeros(self.num_envs, int),
            ended=np.ones(self.num_envs, bool),
            seeds=rng.choice(2**31, self.num_envs, replace=False),
            cut_at=np.where(
                cut, (self.cut_age or self.envs.limit or 0) - offsets, self.cut_age or -1
            ),
            waits=np.where(cut, 0, offsets),
            terminates=np.array(False),
            simulator={},
        )

    def cut_short(self, offsets: Array) -> Array:
        return (offsets > 0) & self.envs.restorable

    def draw(self, rng: np.random.Generator, progress: float) -> Draws:
        return Draws(rng, progress)

    def collect(
        self, parameters: Any, scaling: Scaling, episodes: Any, draws: Any, remaining: Remaining
    ) -> tuple[Scaling, Episodes, Transitions]:
        model, picture = self.model, self.model.step.picture
        scaling, self.infos = scaling.refreshed(np, picture), Infos()
        now = self._before_rollout(episodes, draws)
        network = model.acting(np, self._actor(parameters), now.points)
        records: list[Transitions] = []
        sums, steps, ends, features = None, 0, 0, None
        while (active := self._active(now, len(records), steps, ends, remaining)).any():
            if (t := len(records) % NOISE_BLOCK) == 0:
                check_episode_length(self.envs, now.ages.max(where=~now.ended, initial=0))
                noise = model.distribution.noise(draws.rng, NOISE_BLOCK, self.num_envs)
            if (starting := now.ended & active).any():
                now, features = self._reset(now, np.flatnonzero(starting), draws), None
            if features is None:
                raw = self.encode(now.observations)
                features = scaling.normaliser(np, raw)

            masks, extras = self.envs.masks(), self._extras()
            carry, decision = model.step(
                np, partial(network, now.points), now.carry, features, noise[t], masks
            )
            inputs = compacted(picture, scaling.normaliser, raw, decision.inputs)
            now, step = self._step(now, decision.samples, carry, active)

            if count := int(np.count_nonzero(step.valid)):
                sums = (sums or Sums.start(np, raw, step.valid.argmax())).plus(np, raw, step.valid)
            raw = self.encode(now.observations)
            features = scaling.normaliser(np, raw)
            next_inputs = model.step.inputs(np, carry, features)
            record = Transitions(
                inputs=inputs,
                next_inputs=compacted(picture, scaling.normaliser, raw, next_inputs),
                points=now.points,
                outputs=decision.outputs,
                actions=decision.samples,
                rewards=step.rewards,
                terminated=step.terminated,
                truncated=step.truncated,
                valid=step.valid,
                masks=masks,
                extras=extras,
                next_extras=self._extras(),
            )
            records.append(record)
            steps, ends = steps + count, ends + int(np.count_nonzero(now.ended & step.valid))
        scaling = scaling.plus(np, sums, steps) if sums else scaling
        rollout = self._stacked(records)
        now = now._replace(
            waits=np.maximum(now.waits - len(records), 0),
            terminates=np.array(now.terminates | rollout.terminated.any()),
            simulator=self.envs.snapshot(),
        )
        return scaling, now, rollout

    def finish(self, parameters: Any, scaling: Scaling, now: Episodes, most_steps: int) -> int:
        """Act until a lone environment's episode ends, and return the steps that this took."""
        network = self.model.acting(np, self._actor(parameters), now.points)
        steps, act = 0, partial(network, now.points)
        while self.num_envs == 1 and not now.ended[0] and steps < most_steps:
            features = scaling.normaliser(np, self.encode(now.observations))
            carry, decision = self.model.step(np, act, now.carry, features, None, self.envs.masks())
            now, steps = self._step(now, decision.samples, carry, ~now.ended)[0], steps + 1
        return steps

    def metrics(self) -> dict[str, float]:
        return self.infos.means(self.envs.watched)

    def _extras(self) -> Array:
        return self.envs.extras().astype(np.float32) if self.with_extras else None

    def _actor(self, parameters: Any) -> Actor:
        actor = self.model.method.actor(jax.tree.map(np.asarray, parameters))
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(actor)):
            raise SimulationError("the weights are not finite; lower the learning rate")
        return jax.tree.map(np.asarray, actor)

    def _before_rollout(self, now: Episodes, draws: Draws) -> Episodes:
        if self.model.groups:
            now = now._replace(points=self.env_points(draws.rng, draws.progress))
        if self.whole_episodes and self.envs.in_lockstep:
            # Environments that ended early have run on, and only a seeded reset stops them.
            now = now._replace(seeds=draws.rng.choice(2**31, self.num_envs, replace=False))
        return now

    def _active(self, now: Episodes, t: int, steps: int, ends: int, remaining: Remaining) -> Array:
        """Which environments take step `t` of a rollout that has so many `steps` and `ends`."""
        if self.whole_episodes:
            return ~now.ended if t else np.arange(self.num_envs) < remaining.episodes
        left = remaining.steps - steps
        if t == self.model.algo.rollout_steps or ends >= remaining.episodes or left <= 0:
            return np.zeros(self.num_envs, bool)
        active = now.waits <= t
        if left < self.num_envs and not self.envs.in_lockstep:  # there, none can sit out
            active &= active.cumsum() <= left
        return active

    def _reset(self, now: Episodes, indices: Array, draws: Draws) -> Episodes:
        """Earlier records and checkpoints still refer to the arrays, so they are copied."""
        observations, carry, points = now.observations.copy(), now.carry.copy(), now.points
        ages, seeds = now.ages.copy(), now.seeds.copy()
        is_first = seeds[indices] >= 0
        if (first := indices[is_first]).size:
            observations[:, first] = self.envs.reset(first, seeds[first].tolist())
        if (later := indices[~is_first]).size:
            observations[:, later] = self.envs.reset(later, None)
        if not (finite := np.isfinite(observations[:, indices]).all(axis=0)).all():
            raise self._broken(indices[finite.argmin()], "at a reset")
        carry[:, indices], ages[indices], seeds[indices] = 0, 0, -1
        cut_at = now.cut_at.copy()
        cut_at[later] = self.cut_age if self.cut_age and not now.terminates else -1
        if not self.model.groups:
            points = points.copy()
            points[:, indices] = self.draw_points(draws.rng, len(indices), draws.progress)
        changed = dict(observations=observations, carry=carry, points=points, ages=ages)
        return now._replace(**changed, seeds=seeds, cut_at=cut_at)

    def _step(
        self, now: Episodes, samples: Array, carry: Array, active: Array
    ) -> tuple[Episodes, Step]:
        step = self.envs.step(self.decode(np, samples), active)
        ages = now.ages + step.valid
        if (broken := step.broken()).any():
            raise self._broken(broken.argmax(), f"at step {ages[broken.argmax()]} of an episode")
        if step.infos is not None:
            self.infos.add(step)
        terminated = step.terminated & step.valid
        truncated = (step.truncated | (ages == now.cut_at)) & step.valid
        now = now._replace(
            observations=np.where(active, step.observations, now.observations),
            carry=np.where(step.valid, carry, now.carry) if carry.size else carry,
            ages=ages,
            ended=np.where(active, terminated | truncated, now.ended),
        )
        return now, step._replace(terminated=terminated, truncated=truncated)

    def _stacked(self, records: list[Transitions]) -> Transitions:
        # Whole episodes vary in length. Padding to a power of two keeps the compilations few.
        longest = max(SHORTEST_PADDING, 1 << (len(records) - 1).bit_length())
        missing = (self.model.algo.rollout_steps or longest) - len(records)
        padding = [records[-1]._replace(valid=np.zeros(self.num_envs, bool))] * missing
        rollout = jax.tree.map(lambda *steps: np.array(steps), *records, *padding)
        rewards = np.where(rollout.valid, rollout.rewards, 0).astype(np.float32)
        return rollout._replace(rewards=rewards)

    def _broken(self, index: int, when: str) -> SimulationError:
        return SimulationError(
            f"{self.name} gave a NaN or an infinity, or became unstable, in instance {index} {when}"
        )
