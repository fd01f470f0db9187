"""A controller or a policy of the user's own, which a study scores as it is."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from polyspan.adaptation.running import evaluate
from polyspan.envs.action_sample import ActionSample
from polyspan.envs.compatibility import check_compatible
from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.policy.agent import Agent
from polyspan.policy.loading import AnyController, as_agent, is_object_name
from polyspan.policy.policy import Policy
from polyspan.policy.user_controller import UserController
from polyspan.studies.work.base import Measurement, Result, on_variant


@dataclass(frozen=True, eq=False)
class Baseline:
    """In a form that can be sent to a worker, which need not share our file system."""

    source: Any  # the object itself, its name as `module:object`, or the bytes of an ONNX file
    # These two are for the fingerprint, which can see neither behind a name nor into a library.
    module: ModuleType | None = None
    sample: ActionSample | None = None

    @classmethod
    def of(cls, given: AnyController, task: Task) -> Self:
        agent = as_agent(given)
        if not isinstance(agent, UserController):
            with task.open(1, randomise=True) as envs:
                check_compatible(agent, envs)
            return cls(agent)
        sample = ActionSample.of(agent, task)
        if is_object_name(given):
            return cls(given, sys.modules[given.partition(":")[0]], sample)
        if isinstance(agent.given, Path):
            return cls(agent.given.read_bytes(), sample=sample)
        return cls(agent.given, sample=sample)

    @contextmanager
    def opened(self) -> Iterator[Policy | Agent]:
        with tempfile.TemporaryDirectory() as scratch:
            source = self.source
            if isinstance(source, bytes):
                (source := Path(scratch, "controller.onnx")).write_bytes(self.source)
            agent = as_agent(source)
            if self.sample and isinstance(agent, UserController) and not self.sample.matches(agent):
                raise InputError(
                    f"in a worker, the controller {agent} acts otherwise than in the process that "
                    "started the study; pass the object itself, or set it up in its own module"
                )
            yield agent


@dataclass(frozen=True)
class BaselineScoring(Measurement):
    baseline: Baseline

    def run(self, policy: None) -> tuple[Result, None]:
        result, options = {}, dict[str, Any](seed=self.seed, sample=self.sample)
        with self.baseline.opened() as agent:
            for name, task in self.variants.items():
                with on_variant(name):
                    score = evaluate(agent, task, self.episodes, **options)
                result[name] = {"returns": score.returns.tolist()}
        return result, None
