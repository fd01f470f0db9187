"""Names for arrays in code that serves both NumPy and JAX.

Inside polyspan a batch is a matrix with one *column* for each sample. XLA's fast CPU kernels
then apply to the backward pass too, and equations can unpack a state by rows.
"""

from typing import Any, TypeAlias

Array: TypeAlias = Any  # a NumPy array, a JAX array or a JAX tracer
Namespace: TypeAlias = Any  # the module `numpy` or `jax.numpy`, called `xp`
