"""How our programs are compiled. Nothing here changes JAX's global configuration."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

from polyspan.arrays import Array

F = TypeVar("F", bound=Callable[..., Any])
OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Handing half of a small elementwise operation to another thread costs more than it saves.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


@functools.cache
def compiled(function: F) -> F:
    """`jit`, with the first argument static. The rest is traced, and is free to change."""

    @functools.wraps(function)
    def program(*arguments: Any) -> Any:
        # GPUs multiply in reduced precision by default, and would part from the NumPy actor.
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return cast(F, jax.jit(program, static_argnums=0, compiler_options=OPTIONS))


def on_this_device(function: F) -> F:
    """For another thread, which a `with jax.default_device(...)` in this one does not reach."""
    device = jax.default_device.value

    def placed(*arguments: Any) -> Any:
        with jax.default_device(device):
            return function(*arguments)

    return cast(F, placed)


@jax.custom_vjp
def product(weight: Array, x: Array) -> Array:
    """`weight @ x`, with a backward pass that stays on XLA's fast CPU kernels.

    XLA hands a product whose left side is transposed to a slower library; the barrier makes it
    transpose the small weight matrix first.
    """
    return weight @ x


def _forward(weight: Array, x: Array) -> tuple[Array, tuple[Array, Array]]:
    return weight @ x, (weight, x)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    weight, x = saved
    return gradient @ x.mT, jax.lax.optimization_barrier(weight.mT) @ gradient


product.defvjp(_forward, _backward)
