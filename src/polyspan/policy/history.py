"""What happened during training."""

from dataclasses import dataclass

from polyspan.arrays import Array


@dataclass(frozen=True, eq=False)
class History:
    """What happened during training. `train` leaves it in `policy.history`.

    Attributes:
        steps: Every environment step that was taken, including those spent on scoring members.
        seconds: The time that training took.
        metrics: The logged metrics by name, as in the columns of metrics.csv.
        returns: The return of each whole training episode, in the order in which they ended.
        lengths: The steps of each of those episodes.
        ended_at: How many steps the run had taken when each of them ended.
        stressed: 1 for an episode that trained a grown anchor on another system, and else 0.
    """

    steps: int
    seconds: float
    metrics: dict[str, Array]
    returns: Array
    lengths: Array
    ended_at: Array
    stressed: Array
