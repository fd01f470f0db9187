"""What the work of every job has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from polyspan.envs.tasks import Task
from polyspan.policy.policy import Policy

Result = dict[str, Any]  # plain data, which JSON can hold


@dataclass(frozen=True)
class Work(ABC):
    """The fields must hold all that the result depends on, since they make its fingerprint."""

    @abstractmethod
    def run(self, policy: Any) -> tuple[Result, Policy | None]:
        """Given the policy of the job that this one needs, return a result and any new policy."""


@dataclass(frozen=True)
class Measurement(Work):
    """The same measurement on each variant. Variants share start states, and nothing else."""

    variants: Mapping[str, Task]
    seed: int
    episodes: int  # behind each return that is reported
    sample: bool

    @abstractmethod
    def measure(self, policy: Any, variant: Task) -> Result: ...

    def run(self, policy: Any) -> tuple[Result, None]:
        result = {}
        for name, variant in self.variants.items():
            try:
                result[name] = self.measure(policy, variant)
            except Exception as error:
                error.add_note(f"(on {name})")
                raise
        return result, None
