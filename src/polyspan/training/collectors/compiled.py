"""Collecting from a task's equations, in one compiled program.

All random numbers are drawn beforehand in NumPy. A generator inside the program would be most
of what there is to compile.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.classic.equations import Equations
from polyspan.policy.coding import Decoder
from polyspan.policy.network import Actor
from polyspan.policy.normaliser import Normaliser, Sums
from polyspan.training.collectors.base import Collector
from polyspan.training.compiling import compiled
from polyspan.training.model import Model
from polyspan.training.packing import layout_of, pack, unpack
from polyspan.training.rollout import Allowance, Rollout
from polyspan.training.stress import Stress


class Lanes(NamedTuple):
    state: Array
    age: Array
    points: Array


class Draws(NamedTuple):
    """For each step its action noise, and how a new episode would begin after it; any stress."""

    noise: Array
    starts: Array
    points: Array | None
    stress: Stress | None
    slips: Array


class Loop(NamedTuple):
    t: Array
    episodes: Array
    lanes: Lanes
    active: Array
    sums: Sums
    tables: tuple[Array, Array, Array]  # the inputs so far, the next inputs, and the rest packed


class CompiledCollector(Collector):
    saved_lanes = ("now",)
    runs_ahead = True

    def __init__(
        self,
        model: Model,
        rng: np.random.Generator,
        head_starts: Array,
        equations: Equations,
        factors: Mapping[str, Array],
    ) -> None:
        super().__init__(model, rng, head_starts)
        self.equations, self.steps = equations, model.algo.rollout_steps or equations.limit
        self.factors = jax.device_put({name: np.float32(value) for name, value in factors.items()})
        self.now = self._new_lanes(0.0)

    def collect(
        self, actor: Actor, normaliser: Normaliser, progress: float, left: Allowance
    ) -> tuple[Rollout, Sums]:
        model, steps, points = self.model, self.steps, None
        if self.whole_episodes:
            self.now = self._new_lanes(progress)
        elif model.groups:
            self.now = self.now._replace(points=self.lane_points(progress))
        else:
            points = self.draw_points(steps * self.num_envs, progress)
            points = points.reshape(-1, steps, self.num_envs).swapaxes(0, 1)
        noise, starts = (
            model.distribution.noise(self.rng, steps, self.num_envs),
            self._starts(steps),
        )
        stress = self.draw_stress(self.now.points)
        slips = stress.slips(self.rng, model.distribution, steps) if stress else None
        draws = Draws(noise, starts, points, stress, slips)
        frozen = Normaliser(*(part.astype(np.float32) for part in normaliser))
        allowed = np.array([min(each, 2**31 - 1) for each in left], np.int32)
        self.now, rollout, sums = roll_out(
            (model, self.equations), actor, frozen, self.factors, self.now, draws, allowed
        )
        return rollout, sums

    def _starts(self, count: int) -> Array:
        shape = (count, len(self.equations.start_spread), self.num_envs)
        return self.equations.starts(self.rng.random(shape, np.float32))

    def _new_lanes(self, progress: float) -> Lanes:
        return Lanes(
            self._starts(1)[0], self.head_starts.astype(np.int32), self.lane_points(progress)
        )


@compiled
def roll_out(
    setup: tuple[Model, Equations],
    actor: Actor,
    normaliser: Normaliser,
    factors: Mapping[str, Array],
    lanes: Lanes,
    draws: Draws,
    allowed: Array,
) -> tuple[Lanes, Rollout, Sums]:
    (model, task), (steps_left, episodes_left) = setup, allowed
    steps, index = len(draws.noise), jnp.arange(len(lanes.age))
    whole_episodes, decode = not model.algo.rollout_steps, Decoder(task.action_space)
    held_points, act = lanes.points, model.acting(jnp, actor, lanes.points)

    def observe(state: Array) -> Array:
        return task.observe(jnp, state).astype(jnp.float32)

    def advance(t: Array, lanes: Lanes, active: Array) -> tuple[Lanes, Rollout]:
        points = held_points if draws.points is None else lanes.points
        inputs = normaliser(jnp, observe(lanes.state))
        outputs = act(inputs, points)
        driven = actions = model.distribution.sample(jnp, outputs, draws.noise[t])
        if draws.stress:
            driven = draws.stress.drive(jnp, model.distribution, actions, draws.slips[t])
        forces = decode(jnp, driven).astype(actions.dtype)
        state, rewards, terminated = task.step(jnp, lanes.state, forces, factors)
        truncated = lanes.age + 1 >= task.limit
        ended = terminated | truncated
        lanes = Lanes(
            jnp.where(active, jnp.where(ended, draws.starts[t], state), lanes.state),
            jnp.where(ended, 0, lanes.age + 1),
            points if draws.points is None else jnp.where(ended, draws.points[t], points),
        )
        after = normaliser(jnp, observe(state))
        return lanes, Rollout(
            inputs, after, points, outputs, actions, rewards, terminated, truncated, active
        )

    def step(loop: Loop) -> Loop:
        lanes, record = advance(loop.t, loop.lanes, loop.active)
        t, ended = loop.t + 1, record.terminated | record.truncated
        if whole_episodes:
            episodes, active = loop.episodes, loop.active & ~ended
        else:
            episodes = loop.episodes + ended.sum(dtype=jnp.int32)
            active = (t * len(index) + index < steps_left) & (episodes < episodes_left)
        sums = loop.sums.plus(jnp, observe(loop.lanes.state), loop.active)
        write = partial(jax.lax.dynamic_update_index_in_dim, index=loop.t, axis=0)
        return Loop(
            t, episodes, lanes, active, sums, jax.tree.map(write, loop.tables, rows(record))
        )

    def rows(record: Rollout) -> tuple[Array, Array, Array]:
        return record.inputs, record.next_inputs, pack(record[2:])

    active, zero = index < (episodes_left if whole_episodes else steps_left), jnp.int32(0)
    sums = Sums.start(jnp, observe(lanes.state))
    _, like = jax.eval_shape(advance, zero, lanes, active)
    blank = jax.tree.map(
        lambda x: jnp.zeros((steps, *x.shape), x.dtype), jax.eval_shape(rows, like)
    )
    loop = Loop(zero, zero, lanes, active, sums, blank)
    loop = jax.lax.while_loop(lambda at: (at.t < steps) & at.active.any(), step, loop)

    rollout = Rollout(*loop.tables[:2], *unpack(loop.tables[2], layout_of(like[2:])))
    if draws.points is None:  # the padding too must show its group's point
        rollout = rollout._replace(points=jnp.broadcast_to(held_points, rollout.points.shape))
    return loop.lanes, rollout, loop.sums
