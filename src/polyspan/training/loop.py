"""The training loop: collect, update, account, until the budget is spent."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import numpy as np

from polyspan.envs.tasks import Task
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError, SimulationError
from polyspan.policy.coding import Decoder, Encoder
from polyspan.policy.history import History
from polyspan.policy.network import Actor
from polyspan.policy.normaliser import Moments, Normaliser, Sums
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds, stream
from polyspan.training import home
from polyspan.training.checkpoint import EPISODE_COLUMNS, Checkpoint, Keeper
from polyspan.training.collectors import collector_for
from polyspan.training.collectors.base import check_weights
from polyspan.training.config import Settings
from polyspan.training.journal import Journal, Watcher
from polyspan.training.learner import Learner
from polyspan.training.ledger import Ledger
from polyspan.training.logs import Row
from polyspan.training.model import Model
from polyspan.training.networks import Builder
from polyspan.training.responses import Responses
from polyspan.training.rollout import Allowance, Rollout
from polyspan.training.state import capture, restore

ROWS = 100  # of metrics after the first update's, at most
PROBES = 128  # transitions of a rollout, on which members and responses are compared

Callback = Callable[[Row], object]


class Training:
    """One run. `start` is a policy to go on from; its normaliser then stays frozen.

    `probed` steps have already been spent on ordering the task's systems.
    """

    saved = (
        "learner",
        "moments",
        "normaliser",
        "collector",
        "ledger",
        "responses",
        "probes",
        "shuffling",
        "progress",
        "next_row",
    )

    def __init__(
        self,
        task: Task,
        batch: VecEnv,
        settings: Settings,
        start: Policy | None,
        origin: Mapping[str, Any],
        checkpoint: Checkpoint | None,
        thread: ThreadPoolExecutor,
        probed: int,
    ) -> None:
        self.task, self.batch, self.settings, self.origin = task, batch, settings, origin
        seed, network = settings.seed, settings.network
        features = Encoder(batch.observation_space).size
        distribution = Decoder(batch.action_space).distribution
        method = (task.systems and settings.method.spreading) or settings.method
        self.model = Model(settings.algo, method, network.activation, distribution)
        member = start.member if start else None
        builder = Builder(network, features, distribution, stream(seed, "weights"), member)
        self.learner = Learner(self.model, builder, thread)
        self.moments = Moments(features) if settings.normalise_observations and not start else None
        self.normaliser = start.normaliser if start else Normaliser.identity(features)
        if self.moments:
            self.normaliser = self.moments.normaliser()
        # Episodes that cannot be restored begin afresh, and not from the first seeds again.
        purpose = f"training from {checkpoint.history.steps}" if checkpoint else "training"
        seeds = reset_seeds(seed, purpose, settings.algo.num_envs)
        self.collector = collector_for(self.model, settings, task, batch, seeds)
        self.ledger = Ledger(self.collector.head_starts > 0)
        self.responses = Responses(features, distribution)
        self.probes = np.full((features, PROBES), np.nan, np.float32)  # the latest inputs first
        self.shuffling = stream(seed, "minibatches")
        self.target = settings.budget - home.allot(settings, task, batch, ()).cost
        self.progress, self.next_row, self.unseen_before = 0.0, 0, probed
        self.rows: list[Row] = []
        self.began = time.perf_counter()
        if checkpoint:
            self._resume(checkpoint)

    @property
    def steps(self) -> int:
        return self.ledger.steps + self.unseen_before + self.batch.unseen_steps

    @property
    def spent(self) -> int:
        return self.steps if self.settings.steps else len(self.ledger.episodes.returns)

    def run(self, watchers: Sequence[Watcher], callback: Callback | None, keeper: Keeper) -> Policy:
        stop = False
        with Journal(self.rows, watchers) as journal:
            while self.progress < 1 and not stop:
                acted_with = self.normaliser
                rollout, rate = self._iterate()
                journal.catch_up()
                for watcher in watchers:
                    watcher.advance(self.spent)
                if logged := self.progress * ROWS >= self.next_row:
                    self._survey(rollout.some(PROBES))
                if measured := logged or callback is not None:
                    row = self._row(acted_with, rate)
                    answer = None if callback is None else callback(dict(row()))
                    stop = answer is True or answer is np.True_  # not the count that `write` gives
                if logged or stop:
                    self.next_row = int(self.progress * ROWS) + 1
                    journal.put_off(row)
                copied = self.progress < 1 and not stop and keeper.wants(measured)
                if copied or not self.collector.runs_ahead:
                    journal.catch_up()
                if copied:
                    self._copy_to(keeper, acted_with)
        policy, lengths = self._policy(self.learner.actor, acted_with), self.ledger.episodes.lengths
        return self._result(*home.at_home(policy, self.settings, self.task, self.batch, lengths))

    def _copy_to(self, keeper: Keeper, normaliser: Normaliser) -> None:
        check_weights(self.learner.critic and self.learner.critic.fit.parameters, self.steps)
        self.ledger.book()
        so_far = self._result(self._policy(self.learner.actor, normaliser), unfinished=True)
        keeper.keep(so_far, capture(self, self.batch.restorable))

    def _iterate(self) -> tuple[Rollout, float]:
        """Return the rollout that was learned from, and the learning rate."""
        algo, actor, rest = self.settings.algo, self.learner.actor, max(1, self.target - self.spent)
        left = Allowance(steps=rest) if self.settings.steps else Allowance(episodes=rest)
        rollout, sums = self.collector.collect(actor, self.normaliser, self.progress, left)
        rate = algo.learning_rate * (1 - self.progress if algo.anneal else 1)
        if algo.rollout_steps:  # the last rollout may be a sliver, and must not count as whole
            rate *= min(1, left.steps / min(self.target, rollout.valid.size))
        self.learner.update(rollout, rate, self.shuffling)
        self._account(rollout, Sums(*map(np.asarray, sums)), actor)
        before, self.progress = self.progress, min(1.0, self.spent / self.target)
        if before < self.model.method.restart <= self.progress:
            self.learner.restart()
        return rollout, rate

    def _resume(self, checkpoint: Checkpoint) -> None:
        try:
            restore(self, checkpoint.state, self.batch.restorable)
        except ValueError as error:
            raise InputError(f"the checkpoint does not fit this run: {error}") from error
        history = checkpoint.history
        for name in EPISODE_COLUMNS:
            getattr(self.ledger.episodes, name).extend(getattr(history, name).tolist())
        rows = zip(*(column.tolist() for column in history.metrics.values()), strict=True)
        self.rows = [dict(zip(history.metrics, row, strict=True)) for row in rows]
        # To count a second probing would keep a restored run from ending as it would have.
        again = 0 if self.batch.restorable else self.unseen_before
        self.unseen_before = history.steps - self.ledger.steps + again
        self.began -= history.seconds

    def _account(self, rollout: Rollout, sums: Sums, actor: Actor) -> None:
        rewards, terminated, truncated, valid = map(np.asarray, rollout[-4:])
        if not (np.isfinite(sums.squares).all() and np.isfinite(rewards).all()):
            check_weights(actor, self.steps)  # which would be the cause
            raise SimulationError(
                f"{self.task} gave a NaN or an infinity between the steps {self.steps:,} and "
                f"{self.steps + valid.sum():,} of training"
            )
        self.ledger.add(rewards, terminated | truncated, valid, self.collector.stressed)
        if self.moments:
            self.moments.add(sums, int(np.count_nonzero(valid)))
            self.normaliser = self.moments.normaliser()

    def _survey(self, sample: Rollout) -> None:
        self.responses.add(sample.next_inputs - sample.inputs, sample.outputs, sample.actions)
        # The last rollout may be a few steps, too few to compare members on.
        self.probes = np.hstack([sample.inputs, self.probes])[:, :PROBES]

    def _policy(self, actor: Actor, normaliser: Normaliser) -> Policy:
        """The policy after an update, with the `normaliser` that the update's inputs had."""
        actor, domain = jax.tree.map(np.array, actor), self.model.method.domain
        check_weights(actor, self.steps)
        spaces = self.batch.observation_space, self.batch.action_space
        probes = self.probes[:, ~np.isnan(self.probes).any(axis=0)]
        policy = Policy(
            actor, self.model.activation, normaliser, *spaces, domain, domain.centre, probes
        )
        return self.model.method.finished(policy, self.responses)

    def _row(self, normaliser: Normaliser, rate: float) -> Callable[[], Row]:
        """A way to read the metrics of the iteration that has just been started."""
        actor, learned, seen = self.learner.actor, self.learner.metrics(), self.collector.metrics()
        counts = {"steps": self.steps, "episodes": len(self.ledger.episodes.returns)}
        mean_return, mean_length = self.ledger.recent(self.settings.smoothing)

        @cache
        def read() -> Row:
            policy = self._policy(actor, normaliser)
            return {
                **counts,
                "seconds": time.perf_counter() - self.began,
                "return": mean_return,
                "length": mean_length,
                "learning_rate": rate,
                **learned(),
                "weight_distance": policy.weight_distance(),
                "behaviour_distance": policy.behaviour_distance(),
                **seen,
            }

        return read

    def _result(self, policy: Policy, extra_steps: int = 0, **marks: bool) -> Policy:
        """`policy` with its origin and the history so far."""
        metrics = {name: np.array([row[name] for row in self.rows]) for name in self.rows[0]}
        episodes = (np.array(getattr(self.ledger.episodes, name)) for name in EPISODE_COLUMNS)
        seconds, origin = time.perf_counter() - self.began, {**self.origin, **marks}
        if not math.isnan(recent := self.ledger.recent(self.settings.smoothing)[0]):
            origin["training_return"] = recent
        history = History(self.steps + extra_steps, seconds, metrics, *episodes)
        return replace(policy, origin=origin, history=history)
