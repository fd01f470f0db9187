"""One episode of a search."""

from dataclasses import dataclass, field

from polyspan.arrays import Array
from polyspan.policy.policy import Policy


@dataclass(frozen=True, eq=False)
class Trial:
    """Run `policy` for one episode, and tell the search how it went."""

    number: int  # from 0, which is the unadapted policy
    policy: Policy = field(repr=False)
    # How often this point was tried before. Trials that are equal in this should start in the
    # same state if the system allows, so that luck does not pick the winner.
    repeat: int
    value: float | None = None  # the return or cost that was told
    failed: bool = False

    @property
    def point(self) -> Array:
        return self.policy.point

    @property
    def told(self) -> bool:
        return self.failed or self.value is not None
