"""Collecting from a task's equations, in one compiled program.

All random numbers are drawn beforehand in NumPy. A generator inside the program would be most
of what there is to compile.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.classic.equations import Equations
from polyspan.policy.coding import Decoder
from polyspan.policy.network import Actor
from polyspan.policy.normaliser import Normaliser
from polyspan.training.collectors.base import Collector
from polyspan.training.compiling import compiled
from polyspan.training.model import Model
from polyspan.training.rollout import Allowance, Rollout


class Lanes(NamedTuple):
    state: Array
    age: Array
    points: Array


class Draws(NamedTuple):
    """For each step: its action noise, and how a new episode would begin after it."""

    noise: Array
    starts: Array
    points: Array | None


class CompiledCollector(Collector):
    def __init__(
        self,
        model: Model,
        rng: np.random.Generator,
        head_starts: Array,
        equations: Equations,
        factors: Mapping[str, float],
    ) -> None:
        super().__init__(model, rng, head_starts)
        self.equations, self.steps = equations, model.algo.rollout_steps or equations.limit
        self.factors = jax.device_put({name: np.float32(value) for name, value in factors.items()})
        self.now = self._new_lanes(0.0)

    def collect(
        self, actor: Actor, normaliser: Normaliser, progress: float, left: Allowance
    ) -> tuple[Rollout, Array]:
        model, steps, points = self.model, self.steps, None
        if self.whole_episodes:
            self.now = self._new_lanes(progress)
        elif model.groups:
            self.now = self.now._replace(points=self.lane_points(progress))
        else:
            points = self.draw_points(steps * self.lanes, progress)
            points = points.reshape(-1, steps, self.lanes).swapaxes(0, 1)
        draws = Draws(
            model.distribution.noise(self.rng, steps, self.lanes), self._starts(steps), points
        )
        frozen = Normaliser(*(np.float32(part) for part in normaliser))
        allowed = np.minimum(left, 2**31 - 1).astype(np.int32)
        self.now, rollout, observations = roll_out(
            (model, self.equations), actor, frozen, self.factors, self.now, draws, allowed
        )
        return rollout, observations

    def _starts(self, count: int) -> Array:
        shape = (count, len(self.equations.start_spread), self.lanes)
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
) -> tuple[Lanes, Rollout, Array]:
    (model, task), (steps_left, episodes_left) = setup, allowed
    steps, index = len(draws.noise), jnp.arange(len(lanes.age))
    whole_episodes, decode = not model.algo.rollout_steps, Decoder(task.action_space)
    held_points, act = lanes.points, model.acting(jnp, actor, lanes.points)

    def advance(t: Array, lanes: Lanes, active: Array) -> tuple[Lanes, Rollout]:
        points = held_points if draws.points is None else lanes.points
        observations = task.observe(jnp, lanes.state)
        outputs = act(normaliser(jnp, observations), points)
        actions = model.distribution.sample(jnp, outputs, draws.noise[t])
        forces = decode(jnp, actions).astype(actions.dtype)
        state, rewards, terminated = task.step(jnp, lanes.state, forces, factors)
        truncated = lanes.age + 1 >= task.limit
        ended = terminated | truncated
        lanes = Lanes(
            jnp.where(ended, draws.starts[t], state),
            jnp.where(ended, 0, lanes.age + 1),
            points if draws.points is None else jnp.where(ended, draws.points[t], points),
        )
        after = task.observe(jnp, state)
        return lanes, Rollout(
            observations, after, points, outputs, actions, rewards, terminated, truncated, active
        )

    # A step is stored as one block of rows, so that storing it is one operation.
    layout = jax.eval_shape(advance, 0, lanes, index >= 0)[1]
    edges = np.cumsum([part.size // len(index) for part in layout])

    def step(loop: tuple[Array, ...]) -> tuple[Array, ...]:
        t, episodes, lanes, active, table = loop
        lanes, record = advance(t, lanes, active)
        rows = jnp.concatenate([jnp.atleast_2d(part).astype(table.dtype) for part in record])
        ended = record.terminated | record.truncated
        if whole_episodes:
            active &= ~ended
        else:
            episodes += ended.sum(dtype=episodes.dtype)
            active = ((t + 1) * len(index) + index < steps_left) & (episodes < episodes_left)
        return (
            t + 1,
            episodes,
            lanes,
            active,
            jax.lax.dynamic_update_index_in_dim(table, rows, t, 0),
        )

    active = index < (episodes_left if whole_episodes else steps_left)
    start = (
        jnp.int32(0),
        jnp.int32(0),
        lanes,
        active,
        jnp.zeros((steps, edges[-1], len(index)), jnp.float32),
    )
    _, _, lanes, _, table = jax.lax.while_loop(
        lambda loop: (loop[0] < steps) & loop[3].any(), step, start
    )

    parts = zip(jnp.split(table, edges[:-1], axis=1), layout, strict=True)
    raw = Rollout(
        *(
            p.reshape(steps, *like.shape).astype(bool if like.dtype == bool else p.dtype)
            for p, like in parts
        )
    )
    if draws.points is None:  # the padding too must show its group's point
        raw = raw._replace(points=jnp.broadcast_to(held_points, raw.points.shape))
    inputs, next_inputs = normaliser(jnp, raw.inputs), normaliser(jnp, raw.next_inputs)
    return lanes, raw._replace(inputs=inputs, next_inputs=next_inputs), raw.inputs
