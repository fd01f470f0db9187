"""From a user's controller to the policy that training starts from."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from polyspan import __version__
from polyspan.arrays import Array
from polyspan.envs.tasks import Task
from polyspan.errors import ImitationWarning
from polyspan.policy.attaching import as_start
from polyspan.policy.coding import Encoder
from polyspan.policy.fidelity import Fidelity
from polyspan.policy.loading import AnyController
from polyspan.policy.policy import Policy
from polyspan.policy.residual import checked_bound
from polyspan.policy.user_controller import UserController
from polyspan.training.config.settings import Settings, resolve
from polyspan.training.environments import Environments, check_trainable
from polyspan.training.finetuning import NARROWEST
from polyspan.training.imitation.correction import zero_correction
from polyspan.training.imitation.dagger import ROUNDS, measure, trained_copy
from polyspan.training.imitation.teacher import Teacher

Table = Mapping[str, Any]
STEPS, MOST_NUMBERS = 80_000, 40_000_000  # the default budget is less if observations are large
SIDE_BY_SIDE = 32  # episodes, at most
HISTORY = 4  # steps, for a controller with state
NOISE, NOISE_WITH_HISTORY = 0.5, 0.2  # of the standard deviation of the controller's actions
SMALLEST_STD = 0.05  # an action that the controller hardly moves counts as moving this much
UNREPEATABLE = (
    "The controller {} gives other actions when it sees the same episode again. That is harmless "
    "if it acts at random. Otherwise it keeps state that no `reset` clears, which carries over "
    "between episodes and spoils the correction."
)


def starting_policy(
    given: AnyController,
    task: Task,
    *,
    residual: Any = None,
    settings: Table | Sequence[Table] = (),
    preset: str | None = None,
    progress: bool = True,
) -> Policy:
    """A policy as it is, a controller's copy, or with a `residual` bound a correction of zero.

    `settings` holds any of the settings of `train`, or several layers of them.
    """
    if isinstance(start := as_start(given, residual=residual), Policy):
        return start
    layers = [settings] if isinstance(settings, Mapping) else settings
    how: dict[str, Any] = dict(residual=residual, preset=preset, progress=progress)
    return from_controller(start, task, layers, **how)


def from_controller(
    controller: UserController,
    task: Task,
    layers: Sequence[Table],
    *,
    residual: Any = None,
    steps: int | None = None,
    preset: str | None = None,
    progress: bool = True,
) -> Policy:
    """`steps` is the budget of imitating."""
    console = Console(
        stderr=True, quiet=not progress, markup=False, highlight=False, soft_wrap=True
    )
    with Environments(0, None) as environments:
        settings, envs = environments.open_first(
            task, partial(resolve, task, *layers, preset=preset)
        )
        check_trainable(settings, envs, None)
        bound = None if residual is None else checked_bound(residual, envs.action_space)
        envs = environments.for_scoring(task, SIDE_BY_SIDE, settings)
        teacher = Teacher(controller, task, envs, settings.seed)
        record = {"controller": controller.name, "first_return": teacher.repeatable_return()}

        def unless_given(**network: Any) -> Settings:
            """The settings with these for the network, where the user has chosen no others."""
            chosen = resolve(task, {"network": network}, *layers, preset=preset).network
            changes = {name: getattr(chosen, name) for name in network}
            return replace(settings, network=replace(settings.network, **changes))

        if bound is not None:
            if not teacher.repeatable:
                warnings.warn(UNREPEATABLE.format(controller), ImitationWarning, stacklevel=4)
            policy = zero_correction(teacher, settings, bound)
            record |= {"residual": bound[:, 0].tolist(), "steps": teacher.steps}
        else:
            if teacher.stateful and settings.network.convolutions:
                settings = unless_given(memory="gru")
            elif teacher.stateful:
                settings = unless_given(history=max(HISTORY, settings.network.history))
            steps = steps or min(STEPS, MOST_NUMBERS // Encoder(envs.observation_space).size)
            policy, fidelity = _imitated(teacher, settings, steps, console)
            log_std = _log_std(policy, settings)
            policy = replace(policy, actor=policy.actor._replace(log_std=log_std[None]))
            if log_std.size:
                settings = unless_given(log_std=float(np.clip(log_std.min() + NARROWEST, -10, 2)))
            record |= fidelity.to_json()
        # With no budget among them, a later training takes the task's default one.
        table = {k: v for k, v in settings.to_table().items() if k not in ("steps", "episodes")}
        origin = {"settings": table, "polyspan": __version__, "imitation": record}
        return replace(policy, origin=teacher.origin() | origin)


def _imitated(
    teacher: Teacher, settings: Settings, steps: int, console: Console
) -> tuple[Policy, Fidelity]:
    network, memory = settings.network, ""
    if teacher.stateful and (network.history or network.memory == "gru"):
        kind = "a GRU" if network.memory == "gru" else f"a history of {network.history} steps"
        memory = f". It has state, so the copy gets {kind}"
    console.print(f"Imitating {teacher.controller} on {teacher.task} for {steps:,} steps{memory}")
    shown = not console.quiet and (console.is_terminal or console.is_jupyter)
    rounds = track(range(ROUNDS), "", console=console, transient=True, disable=not shown)
    copy = trained_copy(teacher, settings, steps, rounds)
    fidelity = measure(teacher, copy, steps)
    console.print(f"  {fidelity}")
    if not fidelity.faithful:
        warnings.warn(_unfaithful(teacher, copy, fidelity), ImitationWarning, stacklevel=4)
    return copy, fidelity


def _log_std(copy: Policy, settings: Settings) -> Array:
    """Fine-tuning explores with a share of the spread of the copy's actions, or as usual if less.

    A copy with a history may add its noise up from step to step, so it gets less.
    """
    distribution = copy.step.distribution
    outputs, _ = copy.member.run(np, copy.activation, copy.step.picture, copy.probes)
    spread = np.maximum(distribution.means(outputs).std(axis=1), SMALLEST_STD)
    usual = np.where(distribution.bounded, settings.network.log_std - NARROWEST, math.inf)
    share = NOISE_WITH_HISTORY if copy.history_length else NOISE
    return np.minimum(np.log(share * spread), usual).astype(np.float32)


def _unfaithful(teacher: Teacher, copy: Policy, fidelity: Fidelity) -> str:
    remedy = "more steps or a larger network in `imitate`"
    if teacher.stateful:
        remedy = f"a longer history than {copy.history_length}, {remedy}"
    if not teacher.repeatable:
        remedy = "to make it repeatable: it acts at random, or keeps state that no `reset` clears"
    return (
        f"The copy of {teacher.controller} is not faithful. {fidelity} Try {remedy}. "
        "The residual mode needs no copy."
    )
