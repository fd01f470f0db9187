"""The numbers from the environment's `info` that a run logs."""

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.vec_env import Step


class Infos:
    """The numbers of one rollout."""

    def __init__(self) -> None:
        self.columns: dict[str, list[Array]] = {"info": [], "final_info": []}

    def add(self, step: Step) -> None:
        ends = step.valid & (step.terminated | step.truncated)
        self.columns["info"].append(step.infos[:, step.valid])
        self.columns["final_info"].append(step.infos[:, ends])

    def means(self, keys: tuple[str, ...]) -> dict[str, float]:
        """Over the steps that gave a finite number, and over those that also ended an episode."""
        means = {}
        for kind, columns in self.columns.items() if keys else ():
            for key, values in zip(keys, np.concatenate(columns, axis=1), strict=True):
                known = values[np.isfinite(values)]
                means[f"{kind}/{key}"] = float(known.mean()) if known.size else np.nan
        return means
