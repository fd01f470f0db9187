"""What the work of every job has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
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

    def after(self, results: Sequence[Result]) -> "Work":
        """This work, completed with the results of the jobs that it reads."""
        return self

    def plug_ins(self) -> list[object]:
        """Those that are the user's own. Their text settings are cut out of error messages."""
        return []


@dataclass(frozen=True)
class Measurement(Work):
    """Work whose result has an entry for each variant. All variants use the same start states."""

    variants: Mapping[str, Task]
    seed: int
    episodes: int  # behind each return that is reported
    sample: bool


@contextmanager
def on_variant(name: str) -> Iterator[None]:
    """Say in any exception which variant it came from."""
    try:
        yield
    except Exception as error:
        error.add_note(f"(on {name})")
        raise
