"""The checkpoint: all that resuming a run needs, and its file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.vec_env import Snapshot
from polyspan.formats import check_version, reading
from polyspan.policy import file
from polyspan.policy.history import History
from polyspan.training.run.episodes import TYPES
from polyspan.training.run.migration import state_of_version_1
from polyspan.training.run.trees import prefixed, within

FORMAT = 2
Arrays = Mapping[str, Array]


class Checkpoint(NamedTuple):
    """A run is a series of stages, each of which trains or scores a policy."""

    origin: Mapping[str, Any]
    history: History
    stages: Sequence[Arrays] = ()  # the results of those that are finished
    began: int = 0  # what they spent of the budget
    state: Arrays = {}  # of the stage under way, if it trains
    simulator: Snapshot = {}
    large_bounds: bool = True  # see `Decoder`


def write(path: Path, checkpoint: Checkpoint) -> None:
    history = checkpoint.history
    arrays = {k: v for k, v in checkpoint.simulator.items() if isinstance(v, np.ndarray)}
    tensors = prefixed("state.", checkpoint.state) | prefixed("simulator.", arrays)
    for index, stage in enumerate(checkpoint.stages):
        tensors |= prefixed(f"stages.{index}.", stage)
    tensors |= prefixed("metrics.", history.metrics)
    tensors |= {name: getattr(history, name) for name in TYPES}
    description = {
        "checkpoint": FORMAT,
        "origin": checkpoint.origin,
        "steps": history.steps,
        "seconds": history.seconds,
        "metrics": list(history.metrics),
        "stages": len(checkpoint.stages),
        "began": checkpoint.began,
        "generators": {k: v for k, v in checkpoint.simulator.items() if k not in arrays},
        "large_bounds": checkpoint.large_bounds,
    }
    file.write(path, description, tensors)


def read(path: Path) -> Checkpoint:
    record, tensors = file.read(path)
    with reading(f"{path} is not a checkpoint"):
        metrics = {name: tensors[f"metrics.{name}"] for name in record["metrics"]}
        episodes = {name: tensors[name] for name in TYPES}
        history = History(record["steps"], record["seconds"], metrics, **episodes)
        origin, state = dict(record["origin"]), within("state.", tensors)
        if record["checkpoint"] == 1:
            state = state_of_version_1(state, origin) if state else {}
            return Checkpoint(origin, history, state=state, large_bounds=False)
        check_version(path, record["checkpoint"], FORMAT)
        return Checkpoint(
            origin,
            history,
            stages=[within(f"stages.{index}.", tensors) for index in range(record["stages"])],
            began=record["began"],
            state=state,
            simulator=within("simulator.", tensors) | record["generators"],
            large_bounds=record["large_bounds"],
        )
