"""Training one policy."""

from dataclasses import dataclass, replace

import numpy as np

from polyspan.envs.tasks import Task
from polyspan.policy.policy import Policy
from polyspan.settings import fields_of
from polyspan.studies.work.base import Result, Work
from polyspan.studies.work.plug_ins import shared_settings, users_own
from polyspan.training.config import Settings
from polyspan.training.train import train


@dataclass(frozen=True)
class PolicyTraining(Work):
    task: Task
    settings: Settings

    def run(self, policy: None) -> tuple[Result, Policy]:
        trained = train(self.task, **fields_of(self.settings), workers=0, progress=False)
        history = trained.history
        assert history is not None
        known = np.isfinite(history.metrics["return"])  # there is none before an episode ends
        curve = {name: history.metrics[name][known].tolist() for name in ("steps", "return")}
        result = {"steps": history.steps, "seconds": history.seconds, "curve": curve}
        origin = {**trained.origin, "settings": shared_settings(trained.origin["settings"])}
        return result, replace(trained, origin=origin)

    def plug_ins(self) -> list[object]:
        return users_own(self.settings.algo, self.settings.method)
