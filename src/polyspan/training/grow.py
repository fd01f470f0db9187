"""`grow`: one more anchor for a task, or a subspace that grows over a sequence of tasks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from polyspan.envs.tasks import Environment, Task, task
from polyspan.errors import InputError
from polyspan.policy.attaching import as_start
from polyspan.policy.domains import MOST_ANCHORS, distinct
from polyspan.policy.loading import AnyController
from polyspan.policy.policy import Policy
from polyspan.settings import Fraction, Seed, checked
from polyspan.training.algorithms import ALGORITHMS
from polyspan.training.algorithms.base import Algorithm
from polyspan.training.config.settings import resolve
from polyspan.training.environments import Environments, Workers, check_trainable
from polyspan.training.finetuning import for_new_anchor
from polyspan.training.imitation.start import starting_policy
from polyspan.training.job import Role
from polyspan.training.networks import MLP
from polyspan.training.run.checkpointer import Checkpointer
from polyspan.training.run.logger import Callback, Logger
from polyspan.training.subspace.anchors import add_anchor, grown_point
from polyspan.training.subspace.scoring import affordable, compare, means, reserve
from polyspan.training.subspace.sequence import Met, hand_over
from polyspan.training.trainer import Trainer

Table = Mapping[str, Any]
SHARE_OF_TRAINING = 0.25  # the default budget
REUSE = 0.05  # the default for a sequence
SCORING_SHARE, MOST_EPISODES = 0.04, 64  # before the training, and again after it
LARGEST_SHARE, FEW_EPISODES = 0.12, 4
EARLIER_SHARE, EARLIER_EPISODES = 0.1, 6  # at most: for all earlier tasks, and for each of them


def grow(
    policy: AnyController,
    env: Environment | Sequence[Environment],
    *,
    steps: int | None = None,
    seed: int = 0,
    reuse: float | None = None,
    fresh: bool = False,
    residual: float | Sequence[float] | None = None,
    controller: AnyController = None,
    algo: str | Algorithm | Table | None = None,
    network: MLP | Table | None = None,
    callback: Callback | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Policy:
    """Train one more anchor on `env`, and return the larger subspace, which stands at it.

    The old members act as before. The new anchor is fine-tuned from the member that does best on
    `env`, and it is a copy of that member if fine-tuning did not improve on it.

    Args:
        policy: A policy, a policy file or a run folder, or your own controller, whose copy
            becomes the first anchor.
        env: Any environment, with or without ranges, or a list of them to grow over in turn.
        steps: The budget for each environment. The default is a quarter of the policy's training.
        seed: The same seed gives the same anchor.
        reuse: Add no anchor if an old member's return is within this share of the new one's; the
            result then stands at that member. The default is 0.05 for a list, and else to add it.
            Within a list, a later anchor also replaces an earlier one that it comes as near to.
        fresh: Train the anchor from new weights. It then does not mix well with the others.
        residual: As for `train`. The first anchor is then exactly your controller.
        controller: The controller of a residual policy from a file.
        algo: As for `train`. What is left out comes from the policy's own settings.
        network: Likewise. `{"history": N}` gives the subspace a history, or a longer one.
        callback: Called with each iteration's metrics. It ends the training by returning True.
        workers: As for `train`.
        progress: Show the settings in force and a progress bar, on standard error.
    """
    policy, several = as_start(policy, controller, residual), isinstance(env, list | tuple)
    tasks = [task(each) for each in env] if isinstance(env, list | tuple) else [task(env)]  # type: ignore[arg-type]
    if not tasks:
        raise InputError("there is no environment to grow an anchor on")
    reuse = checked("reuse", REUSE if several and reuse is None else reuse, Fraction | None)
    workers = checked("workers", workers, Workers)
    seed, fresh = checked("seed", seed, Seed), checked("fresh", fresh, bool)
    how: dict[str, Any] = dict(residual=residual, progress=progress)
    first = dict(algo=algo, network=network, seed=seed)
    policy = starting_policy(policy, tasks[0], settings=first, **how)
    kept, earlier = policy.domain.anchors, list[Met]()
    for number, target in enumerate(tasks):
        if policy.domain.anchors == MOST_ANCHORS:
            raise InputError(f"a subspace has at most {MOST_ANCHORS} anchors")
        budget = int(SHARE_OF_TRAINING * training_steps(policy, target, algo)) or 1
        given = dict(algo=algo, network=network, steps=budget if steps is None else steps)
        given |= dict(seed=(seed + number * 2**40) % 2**63)
        with trainer_for(policy, target, given, callback, workers, progress, fresh) as trainer:
            grown = _grown(trainer, policy, target, reuse, fresh, earlier, kept)
        policy = replace(grown, history=trainer.logger.history(trainer.logger.mark()))
    return policy


@contextmanager
def trainer_for(
    policy: Policy,
    target: Task,
    given: Table,
    callback: Callback | None = None,
    workers: int | None = None,
    progress: bool = False,
    fresh: bool = False,
) -> Iterator[Trainer]:
    """A run with no folder that trains a new anchor for `policy`, `fresh` or by fine-tuning.

    Its settings are those of `policy`, adjusted for a fine-tuning, with the `given` ones on top.
    """
    with ExitStack() as closing:
        environments = closing.enter_context(Environments(workers, policy))
        settings, envs = environments.open_first(
            target, partial(resolve, target, given, start=policy)
        )
        if not (fresh or isinstance(given.get("algo"), Algorithm)):
            named = ALGORITHMS.table(given.get("algo") or {})
            chosen = {str(name).casefold().replace("-", "_") for name in named}
            settings = for_new_anchor(settings, target, envs.limit, settings.budget, chosen)
        check_trainable(settings, envs, policy)
        logger = Logger(settings, callback, None)
        if progress:
            logger.show_progress(str(target), closing)
        with Checkpointer(np.inf, None) as checkpointer:
            yield Trainer(settings, {}, environments, logger, checkpointer)


def training_steps(policy: Policy, target: Task, algo: Any = None) -> int:
    """The budget that `policy` was trained with, or else the default one of `target`.

    Another `algo` may pay far more for a step, so it never gets more than its own default.
    """
    steps = policy.origin.get("settings", {}).get("steps")
    own, wanted = (resolve(target, {"algo": each}, start=policy) for each in (None, algo))
    if not steps or type(wanted.algo) is not type(own.algo):
        return min(steps or wanted.budget, wanted.budget)
    return steps


def _grown(
    trainer: Trainer,
    policy: Policy,
    target: Task,
    reuse: float | None,
    fresh: bool,
    earlier: list[Met],
    kept: int,
) -> Policy:
    """Grow over one task, which then joins the `earlier` ones. See `hand_over` for `kept`."""
    if earlier:  # a failure must not lose the anchors of the earlier tasks
        trainer.keep(policy)
    settings = trainer.settings
    envs = trainer.environments.for_training(target, settings, settings.budget)
    reserved = reserve(trainer, envs, SCORING_SHARE, MOST_EPISODES)
    if envs.limit:  # a budget as small as SAC's must still notice an anchor that got worse
        reserved = max(reserved, reserve(trainer, envs, LARGEST_SHARE, FEW_EPISODES))
    revisits = sum(met.can_be_scored_again(envs.limit) for met in earlier)
    most = EARLIER_EPISODES * revisits
    for_earlier = reserve(trainer, envs, EARLIER_SHARE, most) if revisits else 0

    candidates = distinct(np.hstack([policy.point[:, None], policy.domain.corners()]))
    starts = affordable(trainer, envs, reserved, target) // candidates.shape[1]
    if candidates.shape[1] > 1 and starts:
        returns = means(compare(trainer, policy, target, candidates, starts))
        policy = policy.at(candidates[:, returns.argmax()])

    until = settings.budget - reserved - for_earlier
    member, _ = trainer.train(target, until, Role(policy, fresh, new_anchor=True))
    grown, old, new = add_anchor(policy, member, str(target)), np.nan, np.nan
    trainer.keep(grown)

    if starts := min(affordable(trainer, envs, reserved, target), MOST_EPISODES) // 2:
        points = np.array([grown_point(policy, policy.point), grown.point]).T
        old, new = means(compare(trainer, grown, target, points, starts))
    reused = reuse is not None and old >= new - reuse * abs(new)
    if reused or new < old:
        grown, new = policy if reused else add_anchor(policy, policy, str(target)), old
    met = [*grown.origin.get("tasks", ()), {"task": str(target), "point": grown.point.tolist()}]
    grown = replace(grown, origin={**grown.origin, "tasks": met})

    starts = revisits and affordable(trainer, envs, for_earlier, target) // revisits
    if reuse is not None and not reused and starts >= 2:
        grown = hand_over(trainer, grown, earlier, min(starts, EARLIER_EPISODES), reuse, kept)
    earlier.append(Met(target, new, envs.limit))
    return grown
