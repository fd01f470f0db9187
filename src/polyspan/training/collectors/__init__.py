"""The two collectors that feed the one learner."""

from polyspan.envs.classic.equations import Equations
from polyspan.envs.tasks import Task
from polyspan.envs.vec_env import VecEnv
from polyspan.seeds import stream
from polyspan.training.collectors.base import Collector
from polyspan.training.collectors.compiled import CompiledCollector
from polyspan.training.collectors.host import HostCollector
from polyspan.training.config import Settings
from polyspan.training.model import Model


def collector_for(
    model: Model, settings: Settings, task: Task, batch: VecEnv, seeds: list[int]
) -> Collector:
    """Equations with no faults are compiled. All else steps `batch`, from the lanes' `seeds`."""
    lanes, rng = settings.algo.num_envs, stream(settings.seed, "rollouts")
    may_cut = settings.steps and settings.algo.rollout_steps and not batch.in_lockstep
    head_starts = rng.permutation(lanes) * (batch.limit or 0) * bool(may_cut) // lanes
    if isinstance(task.family, Equations) and not task.all_faults:
        return CompiledCollector(model, rng, head_starts, task.family, task.physics)
    return HostCollector(model, rng, head_starts, batch, seeds, str(task))
