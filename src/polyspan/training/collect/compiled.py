"""Collecting from a task's equations and built-in faults, in one compiled program."""

import traceback
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.training.collect.base import Collector, Remaining
from polyspan.training.collect.dynamics import Dynamics, EnvState, Start
from polyspan.training.collect.scaling import Scaling, Sums
from polyspan.training.compiling import compiled
from polyspan.training.model import Model
from polyspan.training.packing import layout_of, pack, unpack
from polyspan.training.transitions import Transitions

# What JAX raises when Python or NumPy asks for the values of an array that is being traced.
NEEDS_VALUES = (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError)


class Setup(NamedTuple):
    """The static argument of the program."""

    model: Model
    dynamics: Dynamics
    with_parameters: bool  # whether the critic sees each episode's system


class Episodes(NamedTuple):
    """The episodes under way. The last axis of each array is the environment."""

    env: EnvState
    observations: Array  # (width, envs)
    carry: Array  # (carry size, envs)
    points: Array  # (point size, envs)
    ages: Array  # (envs,)


class Draws(NamedTuple):
    """The random numbers of each step, and the constants that should not be compiled in."""

    action_noise: Array  # (steps, outputs, envs)
    sensor_noise: tuple[Array | None, ...]  # (steps, width, envs) for each noisy fault
    starts: Start  # (steps, ..., envs): where a new episode would begin after each step
    points: Array  # (steps, point size, envs) for those episodes, or (1, ...) for the groups
    factors: dict[str, Array]  # those that do not vary


class Loop(NamedTuple):
    t: Array
    ends: Array  # how many episodes have ended
    episodes: Episodes
    active: Array
    sums: Sums
    stored: dict[str, Array]  # the transitions so far


class CompiledCollector(Collector):
    def __init__(self, model: Model, task: Task, large_bounds: bool, with_parameters: bool) -> None:
        super().__init__(model)
        self.setup = Setup(model, Dynamics.of(task, large_bounds), with_parameters)
        self.ranges, factors = Dynamics.values_of(task)
        self.factors = {name: np.float32(value) for name, value in factors.items()}
        self.steps = model.algo.rollout_steps or self.setup.dynamics.equations.limit

    def start(self, rng: np.random.Generator, offsets: Array) -> Episodes:
        dynamics = self.setup.dynamics
        start, noise = jax.tree.map(lambda x: x[0], self._draw_env(rng, 1))
        env = dynamics.reset(np, start)
        observations = dynamics.observe(np, env, noise)
        carry, points = self.model.step.start(self.num_envs), self.env_points(rng, 0.0)
        return Episodes(env, observations, carry, points, offsets.astype(np.int32))

    def draw(self, rng: np.random.Generator, progress: float) -> Draws:
        if self.model.groups:
            points = self.env_points(rng, progress)[None]
        else:
            points = self.draw_points(rng, self.steps * self.num_envs, progress)
            points = points.reshape(-1, self.steps, self.num_envs).swapaxes(0, 1)
        action_noise = self.model.distribution.noise(rng, self.steps, self.num_envs)
        starts, sensor_noise = self._draw_env(rng, self.steps)
        return Draws(action_noise, sensor_noise, starts, points, self.factors)

    def collect(
        self, parameters: Any, scaling: Scaling, episodes: Any, draws: Any, remaining: Remaining
    ) -> tuple[Scaling, Episodes, Transitions]:
        return compiled(collect)(self.setup, parameters, scaling, episodes, draws, remaining)

    def _draw_env(self, rng: np.random.Generator, steps: int) -> tuple[Start, Any]:
        return self.setup.dynamics.draw(rng, self.ranges, steps, self.num_envs)


def _not_compilable(dynamics: Dynamics, error: Exception) -> InputError:
    """Name the line of the user's equations that JAX could not trace."""
    file = getattr(getattr(dynamics.equations.step, "__code__", None), "co_filename", None)
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == file]
    place = f" at line {frames[-1].lineno} of {file}" if frames else ""
    return InputError(
        f"the equations of {type(dynamics.equations).__name__} cannot be compiled{place}; use "
        "the functions of `xp` in place of those of `numpy` and `math`, and `xp.where` in "
        "place of `if`"
    )


def collect(
    setup: Setup,
    parameters: Any,
    scaling: Scaling,
    episodes: Episodes,
    draws: Draws,
    remaining: Remaining,
) -> tuple[Scaling, Episodes, Transitions]:
    (model, dynamics, _), scaling = setup, scaling.refreshed(jnp)
    steps, index = len(draws.action_noise), jnp.arange(len(episodes.ages))
    whole_episodes, group_points = not model.algo.rollout_steps, draws.points[0]
    network = model.acting(jnp, model.method.actor(parameters), group_points)

    def advance(t: Array, now: Episodes, active: Array) -> tuple[Episodes, Transitions]:
        start, noise = jax.tree.map(lambda x: x[t], (draws.starts, draws.sensor_noise))
        points = group_points if model.groups else now.points
        features = scaling.normaliser(jnp, now.observations)
        carry, decision = model.step(
            jnp, partial(network, points), now.carry, features, draws.action_noise[t]
        )
        actions = model.distribution.squash(jnp, decision.samples)
        try:
            env, rewards, terminated = dynamics.step(now.env, actions, draws.factors)
            next_features = scaling.normaliser(jnp, dynamics.observe(jnp, env, noise))
        except NEEDS_VALUES as error:
            raise _not_compilable(dynamics, error) from error
        transitions = Transitions(
            inputs=decision.inputs,
            next_inputs=model.step.inputs(jnp, carry, next_features),
            points=points,
            outputs=decision.outputs,
            actions=decision.samples,
            rewards=rewards,
            terminated=terminated,
            truncated=now.ages + 1 >= dynamics.equations.limit,
            valid=active,
        )
        if setup.with_parameters:
            transitions = transitions._replace(extras=env.system, next_extras=env.system)
        # An idle environment starts anew at each step, so its numbers cannot run away.
        new = transitions.ended | ~active
        env = jax.tree.map(partial(jnp.where, new), dynamics.reset(jnp, start), env)
        after = Episodes(
            env=env,
            observations=dynamics.observe(jnp, env, noise),
            carry=jnp.where(new, 0, carry),
            points=now.points if model.groups else jnp.where(new, draws.points[t], points),
            ages=jnp.where(new, 0, now.ages + 1),
        )
        return after, transitions

    def step(loop: Loop) -> Loop:
        after, transitions = advance(loop.t, loop.episodes, loop.active)
        t, ends = loop.t + 1, loop.ends + transitions.ended.sum(dtype=jnp.int32)
        if whole_episodes:
            active = loop.active & ~transitions.ended
        else:
            active = (t * len(index) + index < remaining.steps) & (ends < remaining.episodes)
        sums = loop.sums.plus(jnp, loop.episodes.observations, loop.active)
        store = partial(jax.lax.dynamic_update_index_in_dim, index=loop.t, axis=0)
        stored = jax.tree.map(store, loop.stored, _packed(transitions))
        return Loop(t, ends, after, active, sums, stored)

    active = index < (remaining.episodes if whole_episodes else remaining.steps)
    zero, sums = jnp.int32(0), Sums.start(jnp, episodes.observations)
    _, shapes = jax.eval_shape(advance, zero, episodes, active)
    empty = {
        name: jnp.zeros((steps, *x.shape), x.dtype)
        for name, x in jax.eval_shape(_packed, shapes).items()
    }
    loop = Loop(zero, zero, episodes, active, sums, empty)
    loop = jax.lax.while_loop(lambda at: (at.t < steps) & at.active.any(), step, loop)

    stored = dict(loop.stored)
    rollout = Transitions(**unpack(stored.pop("rest"), layout_of(_narrow(shapes))), **stored)
    if model.groups:  # the padding too must have its group's point
        rollout = rollout._replace(points=jnp.broadcast_to(group_points, rollout.points.shape))
    count = rollout.valid.sum(dtype=jnp.float32)
    return scaling.plus(jnp, loop.sums, count), loop.episodes, rollout


def _narrow(transitions: Transitions) -> dict[str, Array]:
    fields = transitions._asdict().items()
    return {name: x for name, x in fields if x is not None and "inputs" not in name}


def _packed(transitions: Transitions) -> dict[str, Array]:
    """Each write into the loop's storage has a fixed cost, so the narrow fields share one."""
    wide = {"inputs": transitions.inputs, "next_inputs": transitions.next_inputs}
    return wide | {"rest": pack(_narrow(transitions))}
