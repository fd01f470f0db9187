"""Collecting from environments that are stepped on the host, with the actor in NumPy."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.episodes import NOISE_BLOCK
from polyspan.envs.vec_env import VecEnv, check_episode_length, observation_dtype
from polyspan.errors import SimulationError
from polyspan.policy.coding import Decoder, Encoder
from polyspan.policy.network import Actor
from polyspan.training.collect.base import Collector, Remaining
from polyspan.training.collect.features import Features
from polyspan.training.collect.infos import Infos
from polyspan.training.collect.scaling import Scaling
from polyspan.training.collect.stepping import Episodes, Stepper
from polyspan.training.model import Model
from polyspan.training.pixels import compacted
from polyspan.training.transitions import Transitions

SHORTEST_PADDING = 64  # steps, for rollouts of whole episodes
ALIGNMENT = 64  # bytes


class Draws(NamedTuple):
    rng: np.random.Generator
    progress: float


class HostCollector(Collector):
    def __init__(
        self,
        model: Model,
        envs: VecEnv,
        decoder: Decoder,
        name: str,
        with_extras: bool,
    ) -> None:
        super().__init__(model)
        self.with_extras = with_extras
        self.envs, self.name, self.infos = envs, name, Infos()
        self.encode, self.decode = Encoder(envs.observation_space), decoder
        self.dtype, self.everyone = (
            observation_dtype(envs.observation_space),
            np.ones(self.num_envs, bool),
        )
        # What the policy sees of idle environments.
        self.idle = envs.observation_space.nearest_zero.astype(self.dtype)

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
            cut_at=np.where(cut, (self.envs.limit or 0) - offsets, -1),
            waits=np.where(cut, 0, offsets),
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
        episodes, normaliser = self._before_rollout(episodes, draws), scaling.normaliser
        network = model.acting(np, self._actor(parameters), episodes.points)
        now = Stepper(self.envs, self.name, episodes)
        scaler = Features(normaliser, self.dtype)
        features = scaler.normalised(raw := self.encode(now.observations))
        records: list[Transitions] = []
        for t, active in enumerate(self._turns(now, episodes.waits, remaining)):
            if t % NOISE_BLOCK == 0:
                check_episode_length(self.envs, now.ages.max(where=~now.ended, initial=0))
                noise = model.distribution.noise(draws.rng, NOISE_BLOCK, self.num_envs)
            if now.any_ended and (starting := (now.ended & active).nonzero()[0]).size:
                now.reset(starting, self._new_points(draws, len(starting)))
                raw, features = self.encode(now.observations), features.copy()
                features[:, starting] = scaler.normalised(raw[:, starting])

            masks, extras, act = self.envs.masks(), self._extras(), partial(network, now.points)
            carry, decision = model.step(
                np, act, now.carry, features, noise[t % NOISE_BLOCK], masks
            )
            inputs = compacted(picture, normaliser, raw, decision.inputs)
            steps, step = now.steps, now.step(self.decode(np, decision.samples), carry, active)
            scaler.add(raw if now.steps - steps == self.num_envs else raw[:, step.valid])
            if step.infos is not None:
                self.infos.add(step)

            features = scaler.normalised(raw := self.encode(now.observations))
            next_inputs = model.step.inputs(np, carry, features)
            record = Transitions(
                inputs=inputs,
                next_inputs=compacted(picture, normaliser, raw, next_inputs),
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
        if sums := scaler.sums():
            scaling = scaling.plus(np, sums, now.steps)
        rollout = self._stacked(records)
        return scaling, now.episodes(len(records)), rollout

    def finish(self, parameters: Any, scaling: Scaling, episodes: Episodes, most_steps: int) -> int:
        """Act until a lone environment's episode ends, and return the steps that this took."""
        network = self.model.acting(np, self._actor(parameters), episodes.points)
        steps, act = 0, partial(network, episodes.points)
        now = Stepper(self.envs, self.name, episodes)
        while self.num_envs == 1 and not now.any_ended and steps < most_steps:
            features = scaling.normaliser(np, self.encode(now.observations))
            carry, decision = self.model.step(np, act, now.carry, features, None, self.envs.masks())
            now.step(self.decode(np, decision.samples), carry, self.everyone)
            steps += 1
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

    def _turns(self, now: Stepper, waits: Array, remaining: Remaining) -> Iterator[Array]:
        """Which environments take each step of a rollout."""
        if self.whole_episodes:
            active = np.arange(self.num_envs) < remaining.episodes
            while np.count_nonzero(active):
                yield active
                active = ~now.ended
            return
        longest_wait = waits.max()
        for t in range(self.model.algo.rollout_steps):
            left = remaining.steps - now.steps
            if left <= 0 or now.ends >= remaining.episodes:
                return
            active = self.everyone if t >= longest_wait else waits <= t
            if left < self.num_envs and not self.envs.in_lockstep:  # there, none can sit out
                active = active & (active.cumsum() <= left)
            yield active

    def _new_points(self, draws: Draws, count: int) -> Array | None:
        """For episodes that start. A group keeps its point for the whole rollout."""
        return None if self.model.groups else self.draw_points(draws.rng, count, draws.progress)

    def _stacked(self, records: list[Transitions]) -> Transitions:
        # Whole episodes vary in length. Padding to a power of two keeps the compilations few.
        longest = max(SHORTEST_PADDING, 1 << (len(records) - 1).bit_length())
        missing = (self.model.algo.rollout_steps or longest) - len(records)
        padding = [records[-1]._replace(valid=np.zeros(self.num_envs, bool))] * missing
        rollout = jax.tree.map(_stack, *records, *padding)
        rewards = np.where(rollout.valid, rollout.rewards, 0).astype(np.float32)
        return rollout._replace(rewards=rewards)


def _stack(*steps: Array) -> Array:
    """`np.stack`, at an address where JAX can use the array as it is, and need not copy it."""
    first, size = steps[0], len(steps) * steps[0].nbytes
    memory = np.empty(size + ALIGNMENT, np.uint8)
    aligned = memory[-memory.ctypes.data % ALIGNMENT :][:size].view(first.dtype)
    np.concatenate(steps, out=aligned.reshape(len(steps) * len(first), *first.shape[1:]))
    return aligned.reshape(len(steps), *first.shape)
