"""Adding a correction to a controller's action, so that not even rounding breaks its bound.

The sum u + c is rounded by up to ε/2 of its size, which could take it beyond u ± bound. So the
correction is clipped to the limit `reach` - ε·|u|, or to 0 if that is negative. The limit lies
inside the bound by more than the rounding of the sum and of the limit itself.
"""

from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.policy import Policy


def check_residual(policy: Policy) -> None:
    if policy.residual and any(leaf.dtype == "float16" for leaf in policy.action_space.leaves):
        raise InputError(
            "a residual policy with float16 actions cannot be exported, since rounding to float16 "
            "would break its bound; give the action space the dtype float32"
        )


def limit_terms(bound: Array, dtype: Any) -> tuple[Array, float]:
    """`reach` and ε, for arithmetic in `dtype`."""
    epsilon = float(np.finfo(dtype).eps)
    return (bound * (1 - 3 * epsilon)).astype(dtype), epsilon
