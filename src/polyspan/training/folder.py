"""The run folder: the settings, the metrics, the policy and a picture."""

import csv
import json
import math
import platform
from collections.abc import Mapping
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from typing import Any

import tomli_w

from polyspan import __version__
from polyspan.errors import InputError
from polyspan.pictures import draw_returns
from polyspan.policy.policy import FILE_NAME, Policy
from polyspan.storage import write_atomically
from polyspan.training.config import Settings

FORMAT = 1


def versions() -> dict[str, str]:
    found = {"polyspan": __version__, "python": platform.python_version()}
    return found | {name: metadata.version(name) for name in ("jax", "numpy", "gymnasium")}


def check_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(
            f"{path} already exists, and a run is never overwritten; choose another folder"
        )


class RunFolder:
    """Its files stay open until `closing` is closed."""

    def __init__(
        self, path: Path, settings: Settings, origin: Mapping[str, Any], closing: ExitStack
    ) -> None:
        from tensorboardX import SummaryWriter

        self.path, self.settings = path, settings
        sources = {key: origin[key] for key in ("env", "start") if key in origin}
        record = json.dumps({"format": FORMAT, **sources, "versions": versions()}, indent=2)
        toml = tomli_w.dumps(settings.to_table())
        path.mkdir(parents=True, exist_ok=True)
        try:
            # Of two runs that found the folder empty, only one can create this file.
            with (path / "run.json").open("x", encoding="utf-8") as file:
                file.write(record + "\n")
        except FileExistsError:
            raise InputError(f"another run is writing to {path}; choose another folder") from None
        write_atomically(path / "settings.toml", toml.encode())
        self.file = closing.enter_context(
            (path / "metrics.csv").open("w", encoding="utf-8", newline="")
        )
        # An absolute path, since the writer takes a name such as "s3://..." for a remote store.
        self.events = closing.enter_context(SummaryWriter(str(path.absolute()), flush_secs=10))

    def advance(self, spent: int) -> None:
        """Only whole rows are stored."""

    def log(self, row: dict[str, float]) -> None:
        known = {name: value for name, value in row.items() if not math.isnan(value)}
        writer = csv.DictWriter(self.file, list(row))
        if not self.file.tell():
            writer.writeheader()
        writer.writerow({k: v if isinstance(v, int) else f"{v:.7g}" for k, v in known.items()})
        self.file.flush()
        for name, value in known.items():
            if name != "steps":
                self.events.add_scalar(name, value, row["steps"])

    def finish(self, policy: Policy) -> None:
        policy.save(self.path / FILE_NAME)
        history = policy.history
        assert history is not None
        episodes = zip(history.ended_at, history.returns, history.lengths, strict=True)
        lines = [
            "steps,return,length",
            *(f"{at},{total:.9g},{length}" for at, total, length in episodes),
        ]
        write_atomically(self.path / "episodes.csv", "\n".join([*lines, ""]).encode())
        named = policy.origin["settings"]
        title = (
            f"{policy.origin['env']['name']}: {named['algo']['name']}, {named['method']['name']}"
        )
        draw_returns(history.returns, self.settings.smoothing, title, self.path / "returns.png")
