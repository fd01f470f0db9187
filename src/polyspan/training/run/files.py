"""A run's metrics on disk as they come: a CSV file, and events for TensorBoard."""

import csv
import math
import time
from collections.abc import Mapping
from pathlib import Path


class MetricFiles:
    """Both files begin anew, since a killed run has logged past its checkpoint."""

    def __init__(self, folder: Path, seconds: float) -> None:
        """The run has already taken so many `seconds`."""
        # `SummaryWriter` writes from a thread, and waits for ever once a full disk has ended it.
        from tensorboardX.event_file_writer import EventsWriter

        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        self.began = time.time() - seconds
        # An absolute path, since the writer takes a name such as "s3://..." for a remote store.
        self.events = EventsWriter(str(folder.absolute() / "events"))
        self.file = (folder / "metrics.csv").open("w", encoding="utf-8", newline="")

    def write(self, row: Mapping[str, float]) -> None:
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

    def close(self) -> None:
        with self.file:
            self.events.close()
