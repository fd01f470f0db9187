"""The training of one policy on one task: what it is made of, and how it starts and resumes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.tasks import Task
from polyspan.envs.vec_env import Snapshot, VecEnv
from polyspan.policy.coding import Decoder
from polyspan.policy.policy import Policy
from polyspan.seeds import stream
from polyspan.training.collect.base import Collector
from polyspan.training.collect.compiled import CompiledCollector
from polyspan.training.collect.dynamics import can_compile
from polyspan.training.collect.host import SHORTEST_PADDING, HostCollector
from polyspan.training.collect.scaling import Scaling
from polyspan.training.config import Settings
from polyspan.training.extras import provide_extras
from polyspan.training.finetuning import may_cut, starting_weights
from polyspan.training.iteration import OnPolicy, TrainState
from polyspan.training.model import Model
from polyspan.training.networks import Builder
from polyspan.training.result import Trained, empty_samples
from polyspan.training.run.episodes import Tally
from polyspan.training.run.trees import filled, named_arrays
from polyspan.training.sac.learner import SoftActorCritic
from polyspan.training.schedule import Schedule
from polyspan.training.stuck import CutWhenStuck
from polyspan.training.transitions import Transitions

LATEST_START = 0.05  # of the budget: staggering never holds an environment back for longer


class LoopState(NamedTuple):
    """A `TrainState`, with what the loop keeps beside it. Its paths are a checkpoint's names."""

    train: TrainState
    iteration: Array  # how many are done
    tally: Tally
    samples: tuple[Transitions, ...]  # the latest first


class Role(NamedTuple):
    """How a job differs from training a first policy."""

    start: Policy | None = None  # to fine-tune
    fresh: bool = False  # keep only that policy's normaliser, and begin from new weights
    new_anchor: bool = False  # its episodes are cut when it is stuck; see `finetuning.py`


class Job:
    """One stage of a run. It starts with `began` of the budget spent, and ends at `until`."""

    def __init__(
        self,
        task: Task,
        envs: VecEnv,
        settings: Settings,
        role: Role,
        *,
        began: int,
        until: int,
        large_bounds: bool,
    ) -> None:
        self.task, self.envs, self.settings = task, envs, settings
        self.began, self.until, self.role, start = began, until, role, role.start
        # A user's controller cannot be compiled, so a residual policy is trained on the host.
        self.is_residual = bool(start and start.residual)
        compiles = can_compile(task) and not self.is_residual
        off_policy = settings.algo.off_policy
        # A new anchor must decode its actions as the old ones do, whichever algorithm trains it.
        decoding = (start.large_bounds, start.squashed) if start else (large_bounds, off_policy)
        self.decoder = Decoder(envs.action_space, *decoding)
        network, distribution = settings.network, self.decoder.distribution
        step = network.step(envs.observation_space, distribution)
        shortest = settings.algo.rollout_steps or min(SHORTEST_PADDING, envs.limit or math.inf)
        length = int(min(network.sequence_length, shortest)) if step.memory else 1
        self.model = Model(
            network.activation, distribution, settings.algo, settings.method, step, length
        )
        self.extras = provide_extras(task, envs, network.critic_extras)
        budget, in_steps = max(until - began, 1), bool(settings.steps)
        self.schedule = Schedule(
            settings.algo, budget, in_steps, warm_up=bool(start) and not role.fresh
        )
        cuts = role.new_anchor and not role.fresh and may_cut(settings, envs)
        self.stepped = CutWhenStuck(envs) if cuts else envs
        self.collector: Collector = (
            CompiledCollector(self.model, task, self.decoder.large_bounds, self.extras > 0)
            if compiles
            else HostCollector(self.model, self.stepped, self.decoder, str(task), self.extras > 0)
        )
        self.learner = (SoftActorCritic if off_policy else OnPolicy)(self.collector)
        self._unseen_steps = 0

    def first_state(self, restarts: int = 0) -> LoopState:
        """`restarts` seeds the first episodes, so a resumed run does not repeat earlier ones."""
        settings, step, start = self.settings, self.model.step, self.role.start
        weights = None
        if start and not self.role.fresh:
            specialises = self.role.new_anchor and not self.task.varies
            weights = starting_weights(start, settings.network, specialises)
        rng = stream(settings.seed, "weights")
        builder = Builder(
            settings.network,
            step.input_size,
            step.distribution,
            rng,
            weights,
            step.picture,
            self.extras,
        )
        scaling = Scaling.start(step.features, settings.normalise_observations)
        if start:
            scaling = Scaling.frozen(start.normaliser, step.picture)
        rng = stream(settings.seed, "training", restarts)
        offsets = rng.permutation(self.envs.num_envs) * self._period() // self.envs.num_envs
        episodes = self.collector.start(rng, offsets)
        train = TrainState(self.learner.start(builder), scaling, episodes)
        tally = Tally.start(self.collector.cut_short(offsets))
        samples = empty_samples(self.model, self.envs.action_space.width)
        return LoopState(train, np.array(0), tally, samples)

    def stored(self, state: LoopState) -> tuple[dict[str, Array], Snapshot]:
        """The state for a checkpoint, without the episodes under way if they cannot be restored."""
        episodes, snapshot = state.train.episodes, {}
        if isinstance(self.collector, HostCollector):
            episodes, snapshot = episodes._replace(simulator={}), episodes.simulator
            if not self.envs.restorable:
                episodes, state = None, state._replace(tally=None)  # type: ignore[arg-type]
        return named_arrays(state._replace(train=state.train._replace(episodes=episodes))), snapshot

    def restored(self, arrays: Mapping[str, Array], snapshot: Snapshot) -> LoopState:
        """Undo `stored`. Raises a ValueError if the arrays do not fit."""
        state = filled(self.first_state(restarts=int(arrays["iteration"])), arrays)
        if snapshot:
            self.stepped.restore(snapshot)
            episodes = state.train.episodes._replace(simulator=snapshot)
            state = state._replace(train=state.train._replace(episodes=episodes))
        return state

    def finish_episode(self, state: LoopState, most_steps: int) -> int:
        """Run an environment object's last episode to its end, and return the steps that took."""
        if not (self.task.is_object and isinstance(self.collector, HostCollector)):
            return 0
        train = state.train
        return self.collector.finish(
            train.learner.actor.parameters, train.scaling, train.episodes, most_steps
        )

    def take_unseen_steps(self) -> int:
        """The steps since the last call that the environments took outside any rollout."""
        before, self._unseen_steps = self._unseen_steps, self.envs.unseen_steps
        return self._unseen_steps - before

    def result(self, state: LoopState) -> Trained:
        return Trained.of(self.model, state.train, state.samples, self.role.start)

    def policy(self, trained: Trained) -> Policy:
        return trained.policy(self.model, self.envs, self.decoder.large_bounds)

    def distances(self, state: LoopState) -> dict[str, float]:
        """The metrics that say how far apart the anchors are."""
        weights = behaviour = 0.0
        if self.model.method.domain.anchors > 1:
            policy = self.policy(self.result(state._replace(samples=state.samples[:1])))
            weights, behaviour = policy.weight_distance(), policy.behaviour_distance()
        return {"weight_distance": weights, "behaviour_distance": behaviour}

    def _period(self) -> int:
        """The steps over which the environments' episodes are staggered."""
        schedule, envs = self.schedule, self.envs
        if not (schedule.in_steps and schedule.rollout_size and envs.limit) or envs.in_lockstep:
            return 0
        if envs.restorable:  # our own simulators cut their first episodes short, which is free
            return envs.limit
        period = min(envs.limit, int(LATEST_START * schedule.budget / envs.num_envs))
        return period if period > self.settings.algo.rollout_steps else 0
