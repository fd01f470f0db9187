"""Running a domain's own formula on symbols, so that no format repeats it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polyspan.policy.domains import Domain


def anchor_weights(domain: Domain, point: Sequence[Any]) -> list[Any]:
    """The weight of each anchor, where `point` holds any objects that have +, -, * and **."""
    return list(domain.mix(np, np.array(point, object).reshape(domain.size, 1))[:, 0])
