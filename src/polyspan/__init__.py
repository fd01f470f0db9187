"""Train a subspace of policies once, then adapt to a changed system in a few episodes.

Each name is imported when it is first used, so that loading and running a policy never imports
JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from polyspan.adaptation.monitor import Monitor
    from polyspan.adaptation.running import Adaptation, Score, adapt, evaluate
    from polyspan.adaptation.search import Search, SearchWarning
    from polyspan.adaptation.strategies import Bayes, Cautious, Grid, Random, Strategy
    from polyspan.adaptation.trial import Trial
    from polyspan.calibration.calibrate import calibrate
    from polyspan.calibration.result import Calibration
    from polyspan.envs.classic.equations import Equations
    from polyspan.envs.family import Variant
    from polyspan.envs.faults import (
        BentActuators,
        BiasedSensors,
        DeadActuators,
        DeadSensors,
        DelayedActuators,
        Distractors,
        DroppedSensors,
        Fault,
        NoisySensors,
        WeakActuators,
    )
    from polyspan.envs.mujoco.robot import Robot
    from polyspan.envs.ranges import Range
    from polyspan.envs.tasks import Task, task
    from polyspan.errors import (
        ImitationWarning,
        InputError,
        Interrupted,
        MissingExtraError,
        PolyspanError,
        SimulationError,
        TrainingWarning,
    )
    from polyspan.policy.attaching import with_controller
    from polyspan.policy.controller import Controller
    from polyspan.policy.domains import Cube, Curve, Simplex, Vertices
    from polyspan.policy.export import export
    from polyspan.policy.fidelity import Fidelity
    from polyspan.policy.history import History
    from polyspan.policy.policy import Policy, load
    from polyspan.policy.spaces import Space
    from polyspan.recordings.record import record
    from polyspan.recordings.recording import Recording
    from polyspan.studies.findings import Study
    from polyspan.studies.running import study
    from polyspan.training.algorithms import A2C, PPO, PPOKL, SAC, Algorithm, Reinforce
    from polyspan.training.grow import grow
    from polyspan.training.imitation.imitate import imitate
    from polyspan.training.methods import (
        DIAYN,
        DIAYNL2,
        BoP,
        CoP,
        Ensemble,
        LatentConditioned,
        LoP,
        Method,
        Single,
        Span,
    )
    from polyspan.training.networks import MLP
    from polyspan.training.train import train
    from polyspan.tuning.result import Tuning, TuningTrial
    from polyspan.tuning.tune import tune
    from polyspan.video.watching import watch

_NAMES = {
    "adaptation.monitor": "Monitor",
    "adaptation.running": "Adaptation Score adapt evaluate",
    "adaptation.search": "Search SearchWarning",
    "adaptation.strategies": "Bayes Cautious Grid Random Strategy",
    "adaptation.trial": "Trial",
    "calibration.calibrate": "calibrate",
    "calibration.result": "Calibration",
    "envs.classic.equations": "Equations",
    "envs.family": "Variant",
    "envs.faults": "BentActuators BiasedSensors DeadActuators DeadSensors DelayedActuators "
    "Distractors Fault DroppedSensors NoisySensors WeakActuators",
    "envs.mujoco.robot": "Robot",
    "envs.ranges": "Range",
    "envs.tasks": "Task task",
    "errors": "ImitationWarning InputError Interrupted MissingExtraError PolyspanError "
    "SimulationError TrainingWarning",
    "policy.attaching": "with_controller",
    "policy.controller": "Controller",
    "policy.domains": "Cube Curve Simplex Vertices",
    "policy.export": "export",
    "policy.fidelity": "Fidelity",
    "policy.history": "History",
    "policy.policy": "Policy load",
    "policy.spaces": "Space",
    "recordings.record": "record",
    "recordings.recording": "Recording",
    "studies.findings": "Study",
    "studies.running": "study",
    "training.algorithms": "A2C PPO PPOKL SAC Algorithm Reinforce",
    "training.methods": "DIAYN DIAYNL2 BoP CoP Ensemble LatentConditioned LoP Method Single Span",
    "training.networks": "MLP",
    "training.grow": "grow",
    "training.imitation.imitate": "imitate",
    "training.train": "train",
    "tuning.result": "Tuning TuningTrial",
    "tuning.tune": "tune",
    "video.watching": "watch",
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'polyspan' has no attribute {name!r}")
        return getattr(importlib.import_module(f"polyspan.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
