"""Running a policy with memory on sequences of steps, for backpropagation through time."""

import jax
import jax.numpy as jnp

from polyspan.arrays import Array
from polyspan.policy.network import Actor, convolve, gru_step, linear
from polyspan.training.compiling import product
from polyspan.training.model import Model
from polyspan.training.transitions import Samples


def unrolled(model: Model, actor: Actor, batch: Samples) -> Array:
    """The actor's outputs on a minibatch whose columns are in the order that `shuffle` gives.

    A sequence begins with the memory that was stored when its first step was taken, and so does a
    new episode within it. Only the memory's own product must be computed step by step.
    """
    groups, length = model.groups or 1, model.sequence_length
    if model.groups:
        actor, mix = actor.at(model.group_mix(jnp, batch.points)), None
    else:
        mix = model.method.domain.mix(jnp, batch.points)

    def by_step(columns: Array) -> Array:
        """From (rows, samples) to (steps, rows, sequences)."""
        rows = len(columns)
        steps_first = jnp.moveaxis(columns.reshape(rows, groups, length, -1), 2, 0)
        return steps_first.reshape(length, rows, -1)

    def step(memory: Array, now: tuple[Array, ...]) -> tuple[Array, Array]:
        from_inputs, stored, continues, mix = now
        memory = jnp.where(continues, memory, stored)
        from_memory = linear(jnp, on_memory, memory, mix, product)
        memory = gru_step(jnp, from_inputs, from_memory, memory)
        return memory, memory

    on_inputs, on_memory = actor.gru
    x = convolve(jnp, actor.convolutions, model.step.picture, batch.inputs, mix, product)
    x, stored = x[: -actor.memory_size], batch.inputs[-actor.memory_size :]
    from_inputs = linear(jnp, on_inputs, x, mix, product)
    steps = jax.tree.map(by_step, (from_inputs, stored, batch.continues[None], mix))
    _, memories = jax.lax.scan(step, steps[1][0], steps)
    memories = jnp.moveaxis(memories.reshape(length, len(stored), groups, -1), 0, 2)
    x = jnp.concatenate([memories.reshape(stored.shape), x])
    return actor.outputs(jnp, model.activation, x, mix, product)
