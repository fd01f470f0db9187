"""One policy: the subspace with one anchor."""

from dataclasses import dataclass
from functools import cached_property

from polyspan.policy.domains import Domain, Simplex
from polyspan.training.methods.base import Method


@dataclass(frozen=True, kw_only=True)
class Single(Method):
    """One policy, which is a subspace with one anchor."""

    @cached_property
    def domain(self) -> Domain:
        return Simplex(1)

    def groups(self, num_envs: int) -> int:
        return 1
