"""A run's metrics as they come: a CSV file, and events for TensorBoard."""

import csv
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

Row = dict[str, float]


class Logs:
    """Both begin anew with `rows`, since a killed run has logged past its checkpoint.

    The files stay open until `closing` is closed.
    """

    def __init__(self, folder: Path, rows: Sequence[Row], closing: ExitStack) -> None:
        # `SummaryWriter` writes from a thread, and waits for ever once a full disk has ended it.
        from tensorboardX.event_file_writer import EventsWriter

        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        self.file = closing.enter_context(
            (folder / "metrics.csv").open("w", encoding="utf-8", newline="")
        )
        # An absolute path, since the writer takes a name such as "s3://..." for a remote store.
        self.events = EventsWriter(str(folder.absolute() / "events"))
        closing.callback(self.events.close)
        self.began = time.time() - (rows[-1]["seconds"] if rows else 0)
        for row in rows:
            self.log(row)

    def advance(self, spent: int) -> None:
        """Only whole rows are stored."""

    def log(self, row: Row) -> None:
        from tensorboardX.proto.event_pb2 import Event

        known = {name: value for name, value in row.items() if not math.isnan(value)}
        writer = csv.DictWriter(self.file, list(row))
        if not self.file.tell():
            writer.writeheader()
        writer.writerow({k: v if isinstance(v, int) else f"{v:.7g}" for k, v in known.items()})
        self.file.flush()
        event = Event(wall_time=self.began + row["seconds"], step=known.pop("steps"))
        for name, value in known.items():
            event.summary.value.add(tag=name, simple_value=value)
        self.events.write_event(event)
        self.events.flush()
