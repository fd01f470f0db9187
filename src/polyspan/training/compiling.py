"""How our programs are compiled. Nothing here changes JAX's global configuration."""

import functools
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp

from polyspan.arrays import Array

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Handing half of a small elementwise operation to another thread costs more than it saves.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# JAX 0.12.2 is some 25 times slower with one row of weights than with two. 0.10.2 is not.
ONE_ROW_IS_SLOW = jax.__version_info__ >= (0, 11)


@functools.cache
def compiled(function: F) -> F:
    """`jit`, with the first argument static. The rest is traced, and is free to change."""

    @functools.wraps(function)
    def program(*arguments: Any) -> Any:
        # GPUs multiply in reduced precision by default, and would disagree with the NumPy actor.
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return cast(F, jax.jit(program, static_argnums=0, compiler_options=OPTIONS))


def start_in(thread: Executor, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
    """Have another thread compile and start a program. Return a function that gives its result.

    JAX runs the programs of one thread one after another, and those of two threads side by side.
    """

    def start(device: Any) -> T:
        with jax.default_device(device):  # which applies only to the thread that sets it
            return compiled(function)(*arguments)

    return thread.submit(start, jax.default_device.value).result


def product(weight: Array, x: Array) -> Array:
    """`weight @ x`, in a form that stays on XLA's fast CPU kernels."""
    if weight.shape[-2] == 1 and ONE_ROW_IS_SLOW:
        return _product(jnp.concatenate([weight, jnp.zeros_like(weight)], axis=-2), x)[..., :1, :]
    return _product(weight, x)


@jax.custom_vjp
def _product(weight: Array, x: Array) -> Array:
    return weight @ x


def _forward(weight: Array, x: Array) -> tuple[Array, tuple[Array, Array]]:
    return weight @ x, (weight, x)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    # XLA hands a product whose left side is transposed to a slower library. The barrier makes it
    # transpose the small weight matrix first.
    weight, x = saved
    return gradient @ x.mT, jax.lax.optimization_barrier(weight.mT) @ gradient


_product.defvjp(_forward, _backward)
