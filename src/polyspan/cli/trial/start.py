"""`polyspan trial start`."""

from typing import Any

import polyspan as ps
from polyspan.cli.controllers import (
    DEFAULT_TRAINING,
    ControllerName,
    PolicyOrController,
    TrainingOptions,
    opened,
)
from polyspan.cli.logs import NO_OPTIONS, LogOptions
from polyspan.cli.options import (
    Name,
)
from polyspan.cli.simulator import NO_SIMULATOR, Logs, SimulatorOptions, log_files
from polyspan.cli.trial.status import Folder, report_status


def start(
    policy: PolicyOrController,
    folder: Folder,
    /,
    episodes: int = 10,
    strategy: Name = None,
    seed: int = 0,
    minimise: bool = False,
    shared_starts: bool = False,
    log: Logs = (),
    controller: ControllerName = None,
    json: bool = False,
    simulation: SimulatorOptions = NO_SIMULATOR,
    training: TrainingOptions = DEFAULT_TRAINING,
    columns: LogOptions = NO_OPTIONS,
) -> None:
    """Begin a search in a new folder.

    Args:
        policy: A policy file, a run folder, an ONNX file, or a controller as module:object.
            The folder keeps a copy of a policy. A controller needs --simulator.
        folder: A new folder for the search.
        episodes: How many trials to run. The first is the unadapted policy.
        strategy: bayes (the default), cautious, grid, random, or module:Object.
        seed: For a strategy that draws points, and for the work in the simulator.
        minimise: You will tell costs, of which the lowest is best.
        shared_starts: You will begin trials that have the same start number in the same state.
        log: Earlier logs of the system, for the simulator.
        controller: For a residual policy, the controller that it corrects.
        json: Print the result as JSON.
    """
    from polyspan.adaptation.records import search_folder
    from polyspan.adaptation.strategies import DEFAULT_STRATEGY

    options: dict[str, Any] = dict(seed=seed, minimise=minimise, shared_starts=shared_starts)
    loaded = opened(policy, controller)
    options |= dict(simulator=simulation.first(loaded), recordings=log_files(log))
    options |= dict(strategy=strategy or DEFAULT_STRATEGY, log_options=columns.options())
    search_folder(folder).check_is_free()  # before a controller is imitated
    search = ps.Search(loaded, episodes, **options, **training.options())
    search.save(folder)
    report, lines = dict[str, Any](folder=str(folder)), [f"Started a search in {folder}."]
    if search.fidelity:
        report["fidelity"], lines = search.fidelity.to_json(), [str(search.fidelity), *lines]
    report_status(search, json, report, *lines)
