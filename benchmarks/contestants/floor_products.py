"""The most floating-point operations a second that NumPy or JAX reach in a large product."""

import timeit

import jax
import numpy as np

SIZE = 2048
matrix = np.random.default_rng(0).random((SIZE, SIZE), np.float32)
placed = jax.device_put(matrix)
products = (
    lambda: jax.numpy.matmul(placed, placed, precision="highest").block_until_ready(),
    lambda: matrix @ matrix,
)
print(2 * SIZE**3 / min(min(timeit.repeat(each, number=1, repeat=10)) for each in products))
