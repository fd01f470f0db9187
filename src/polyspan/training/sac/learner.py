"""One iteration of SAC: collect a rollout, add it to the replay buffer, and update in blocks."""

import math
from concurrent.futures import Executor
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from polyspan.arrays import Array
from polyspan.policy.network import Actor
from polyspan.policy.normaliser import Normaliser
from polyspan.training.algorithms.sac import SAC
from polyspan.training.collect.base import Collector
from polyspan.training.collect.scaling import Scaling
from polyspan.training.compiling import compiled, start_in
from polyspan.training.iteration import Inputs, Learner, TrainState
from polyspan.training.learn.sgd import Metrics, Trainable
from polyspan.training.networks import Builder
from polyspan.training.sac.actor import update_actor
from polyspan.training.sac.block import Block
from polyspan.training.sac.critics import Critics, update_critics
from polyspan.training.sac.finetuning import RATE_SHARE, TEMPERATURE_SHARE, Restraint
from polyspan.training.sac.replay import Replay
from polyspan.training.transitions import Transitions


class SoftState(NamedTuple):
    actor: Trainable  # all that the method trains
    critics: Critics
    log_temperature: Trainable
    replay: Replay
    start: Actor | None  # the member that a fine-tuning began from


class SoftActorCritic(Learner):
    def __init__(self, collector: Collector) -> None:
        super().__init__(collector)
        self.algo = algo = cast(SAC, self.model.algo)
        updates = max(1, round(algo.updates_per_step * algo.num_envs * algo.rollout_steps))
        self.blocks = math.ceil(updates / algo.block)
        self.block_size = round(updates / self.blocks)

    def start(self, builder: Builder) -> SoftState:
        temperature = self.algo.temperature * (TEMPERATURE_SHARE if builder.start else 1)
        return SoftState(
            actor=Trainable.start(self.model.method.init(builder)),
            critics=Critics.start(self.model, builder),
            log_temperature=Trainable.start(np.array(math.log(temperature), np.float32)),
            replay=Replay.start(self.model.step, builder.extras),
            start=builder.start,
        )

    def weights(self, state: SoftState) -> Any:
        return state.actor.parameters, state.critics.network.parameters

    def iterate(
        self, thread: Executor, state: TrainState, inputs: Inputs
    ) -> tuple[TrainState, Transitions, Metrics]:
        model, rates = self.model, inputs.rates
        actor, critics, log_temperature, replay, start = state.learner
        scaling, episodes, rollout = self._collect(state, inputs)
        replay = replay.plus(self.algo, model.step, rollout, scaling)
        normaliser = replay.normaliser(model.step, scaling)
        restraint = Restraint.of(self.algo, start, replay) if start else None
        actor_rate = np.float32(rates.actor * (RATE_SHARE if start else 1))
        for _ in range(self.blocks):
            block = self._block(replay, normaliser, inputs)._replace(restraint=restraint)
            policy = actor.parameters, log_temperature.parameters
            updated_critics = start_in(
                thread, update_critics, model, critics, *policy, block, rates.critic
            )
            actor, log_temperature, metrics = compiled(update_actor)(
                model, actor, log_temperature, critics.network.parameters, block, actor_rate
            )
            critics, critic_metrics = updated_critics()
        learner = SoftState(actor, critics, log_temperature, replay, start)
        return TrainState(learner, scaling, episodes), rollout, metrics | critic_metrics

    def _collect(self, state: TrainState, inputs: Inputs) -> tuple[Scaling, Any, Transitions]:
        """Collect without clipping the features whose normaliser still moves.

        The replay buffer undoes the normaliser, and could not undo that.
        """
        clip = state.scaling.normaliser.clip
        unclipped = _with_clip(state.scaling, np.where(state.scaling.adaptive, np.inf, clip))
        scaling, episodes, rollout = self.collector.collect(
            state.learner.actor.parameters,
            unclipped,
            state.episodes,
            inputs.draws,
            inputs.remaining,
        )
        scaling, rollout = jax.tree.map(np.asarray, (scaling, rollout))
        return _with_clip(scaling, clip), episodes, rollout

    def _block(self, replay: Replay, normaliser: Normaliser, inputs: Inputs) -> Block:
        rng, updates, size = inputs.minibatches, self.block_size, self.algo.batch_size
        groups = self.model.groups or size
        points = self.collector.draw_points(rng, updates * groups, inputs.progress)
        return Block(
            rows=replay.sample(self.algo, rng, updates),
            normaliser=normaliser,
            reward_scale=replay.reward_scale,
            points=points.reshape(-1, updates, groups).swapaxes(0, 1).repeat(size // groups, 2),
            noise=self.model.distribution.noise(rng, updates, size),
        )


def _with_clip(scaling: Scaling, clip: Array) -> Scaling:
    return scaling._replace(normaliser=scaling.normaliser._replace(clip=clip))
