"""The training loop: collect, update, account, until the budget is spent."""

import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Protocol

import jax
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.batch import Batch
from polyspan.envs.classic.equations import Equations
from polyspan.envs.tasks import Task
from polyspan.errors import SimulationError
from polyspan.policy.coding import Decoder, Encoder
from polyspan.policy.history import History
from polyspan.policy.network import Actor
from polyspan.policy.normaliser import Moments, Normaliser
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds, stream
from polyspan.training import home
from polyspan.training.collectors.base import Collector, check_weights
from polyspan.training.collectors.compiled import CompiledCollector
from polyspan.training.collectors.host import HostCollector
from polyspan.training.config import Settings
from polyspan.training.learner import Learner
from polyspan.training.ledger import Ledger
from polyspan.training.model import Model
from polyspan.training.networks import Builder
from polyspan.training.rollout import Allowance, Rollout

ROWS = 100  # of metrics after the first update's, at most
PROBES = 128

Row = dict[str, float]


class Watcher(Protocol):
    def advance(self, spent: int) -> None:
        """Called after each update, with how much of the budget is spent."""

    def log(self, row: Row) -> None:
        """Called with each row of metrics."""


class Training:
    """One run. `start` is a policy to go on from; its normaliser then stays frozen."""

    def __init__(
        self,
        task: Task,
        batch: Batch,
        settings: Settings,
        start: Policy | None,
        thread: ThreadPoolExecutor,
    ) -> None:
        self.task, self.batch, self.settings = task, batch, settings
        seed, network = settings.seed, settings.network
        features = Encoder(batch.observation_space).size
        distribution = Decoder(batch.action_space).distribution
        self.model = Model(settings.algo, settings.method, network.activation, distribution)
        member = start.member if start else None
        builder = Builder(network, features, distribution, stream(seed, "weights"), member)
        self.learner = Learner(self.model, builder, thread)
        self.moments = Moments(features) if settings.normalise_observations and not start else None
        self.normaliser = start.normaliser if start else Normaliser.identity(features)
        if self.moments:
            self.normaliser = self.moments.normaliser()
        self.collector = self._collector()
        self.ledger = Ledger(self.collector.head_starts > 0)
        self.shuffling = stream(seed, "minibatches")
        self.budget = settings.steps or settings.episodes or 0
        self.rows: list[Row] = []
        self.began = time.perf_counter()

    @property
    def steps(self) -> int:
        return self.ledger.steps + self.batch.unseen_steps

    @property
    def spent(self) -> int:
        return self.steps if self.settings.steps else len(self.ledger.returns)

    def run(self, watchers: Sequence[Watcher]) -> Policy:
        algo = self.settings.algo
        target = self.budget - home.allot(self.settings, self.batch, ()).cost
        progress, next_row = 0.0, 0
        while progress < 1:
            rest = max(1, target - self.spent)
            left = Allowance(steps=rest) if self.settings.steps else Allowance(episodes=rest)
            actor, acted_with = self.learner.actor, self.normaliser
            rollout, raw = self.collector.collect(actor, acted_with, progress, left)
            rate = algo.learning_rate * (1 - progress if algo.anneal else 1)
            if algo.rollout_steps:  # the last rollout may be a sliver, and must not count as whole
                rate *= min(1, left.steps / min(target, rollout.valid.size))
            self.learner.update(rollout, rate, self.shuffling)
            self._account(rollout, np.asarray(raw), actor)
            progress = min(1, self.spent / target)
            for watcher in watchers:
                watcher.advance(self.spent)
            if progress * ROWS >= next_row:
                next_row = int(progress * ROWS) + 1
                policy = self._policy(acted_with, rollout)
                self.rows.append(self._row(policy, rate))
                for watcher in watchers:
                    watcher.log(self.rows[-1])
        return self._finished(policy)

    def _collector(self) -> Collector:
        settings, batch, family = self.settings, self.batch, self.task.family
        lanes, rng = settings.algo.num_envs, stream(settings.seed, "rollouts")
        may_cut = settings.steps and settings.algo.rollout_steps and not batch.in_lockstep
        head_starts = rng.permutation(lanes) * (batch.limit or 0) * bool(may_cut) // lanes
        if isinstance(family, Equations) and not self.task.all_faults:
            return CompiledCollector(self.model, rng, head_starts, family, self.task.physics)
        seeds = reset_seeds(settings.seed, "training", lanes)
        return HostCollector(self.model, rng, head_starts, batch, seeds, str(self.task))

    def _account(self, rollout: Rollout, raw: Array, actor: Actor) -> None:
        rewards, terminated, truncated, valid = map(np.asarray, rollout[-4:])
        inputs = raw.swapaxes(0, 1).reshape(raw.shape[1], -1)
        if not (np.isfinite(inputs).all() and np.isfinite(rewards).all()):
            check_weights(actor, self.steps)  # which would be the cause
            raise SimulationError(
                f"{self.task} gave a NaN or an infinity between the steps {self.steps:,} and "
                f"{self.steps + valid.sum():,} of training"
            )
        self.ledger.add(rewards, terminated | truncated, valid)
        if self.moments:
            self.moments.add(inputs if valid.all() else inputs[:, valid.ravel()])
            self.normaliser = self.moments.normaliser()

    def _policy(self, normaliser: Normaliser, rollout: Rollout) -> Policy:
        """The policy after an update, with the `normaliser` that the update's inputs had."""
        actor, domain = jax.tree.map(np.array, self.learner.actor), self.model.method.domain
        check_weights(actor, self.steps)
        steps, lanes = np.nonzero(np.asarray(rollout.valid))
        some = np.linspace(0, len(steps) - 1, min(PROBES, len(steps))).astype(int)
        probes = np.asarray(rollout.inputs)[steps[some], :, lanes[some]].T
        spaces = self.batch.observation_space, self.batch.action_space
        return Policy(
            actor, self.model.activation, normaliser, *spaces, domain, domain.centre, probes
        )

    def _row(self, policy: Policy, rate: float) -> Row:
        ledger, recent = self.ledger, slice(-self.settings.smoothing, None)
        return {
            "steps": self.steps,
            "episodes": len(ledger.returns),
            "seconds": time.perf_counter() - self.began,
            "return": float(np.mean(ledger.returns[recent] or [np.nan])),
            "length": float(np.mean(ledger.lengths[recent] or [np.nan])),
            "learning_rate": rate,
            **self.learner.metrics(),
            "weight_distance": policy.weight_distance(),
            "behaviour_distance": policy.behaviour_distance(),
        }

    def _at_home(self, policy: Policy) -> tuple[Policy, int]:
        allotment = home.allot(self.settings, self.batch, self.ledger.lengths)
        family = self.task.family
        if not allotment.episodes:
            return policy, 0
        # Equations cost nothing to open, and one wave is faster than several.
        batch = self.task.open(allotment.episodes) if isinstance(family, Equations) else self.batch
        sample = bool(family and family.sampled)
        try:
            return home.at_home(policy, batch, allotment, self.settings.seed, sample)
        except Exception as error:  # whatever broke, it must not cost the finished training
            message = f"The policy acts at its centre, since trying other points failed: {error!r}"
            warnings.warn(message, stacklevel=1)
            return policy, 0

    def _finished(self, policy: Policy) -> Policy:
        ledger, (policy, extra) = self.ledger, self._at_home(policy)
        metrics = {name: np.array([row[name] for row in self.rows]) for name in self.rows[0]}
        episode_columns = map(np.array, (ledger.returns, ledger.lengths, ledger.ended_at))
        history = History(
            self.steps + extra, time.perf_counter() - self.began, metrics, *episode_columns
        )
        return replace(policy, history=history)
