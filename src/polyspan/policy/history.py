"""What happened during training."""

from dataclasses import dataclass

from polyspan.arrays import Array


@dataclass(frozen=True, eq=False)
class History:
    steps: int  # every environment step taken, those spent on choosing the point too
    seconds: float
    metrics: dict[str, Array]  # the columns of metrics.csv
    returns: Array  # of each whole training episode, in the order in which they ended
    lengths: Array
    ended_at: Array  # the steps taken when each of them ended
    stressed: Array  # 1 for an episode that trained a grown anchor, on another system; else 0
