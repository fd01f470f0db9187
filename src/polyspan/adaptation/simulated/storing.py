"""A guide as JSON and files, for the trial folder."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from polyspan.adaptation.folder import Files, Record
from polyspan.adaptation.records import Count, load_logs, store_logs
from polyspan.adaptation.simulated.guide import Guide
from polyspan.adaptation.simulated.simulation import Simulation
from polyspan.envs.tasks import Environment, Task, task
from polyspan.errors import InputError
from polyspan.policy.policy import Policy, load
from polyspan.settings import checked

NUMBERS: dict[str, Any] = {
    "old_return": float,
    "span": float,
    "episode_length": Count,
    "training_steps": Count,
    "steps": Count,
    "dt": float | None,
}


def guide_record(guide: Guide, files: Files) -> Record:
    simulation, grown = guide.simulation, None
    if simulation.has_grown:
        weights = simulation.subspace.actor.layers[-1].weight.tobytes()
        name = f"grown-{hashlib.sha256(weights).hexdigest()[:12]}.safetensors"
        grown = files.add(name, simulation.subspace.save)
    return {
        "simulator": simulation.described,
        "grown": grown,
        "calibration": simulation.fit_record,
        "returns": [{"member": m, "returns": x.tolist()} for m, x in simulation.returns.items()],
        **{name: getattr(simulation, name) for name in NUMBERS},
        "logs": store_logs(guide.recordings, "earlier", files),
        "fitted": guide.fitted,
        "trusted": guide.trusted,
    }


def stored_guide(
    record: Record,
    files: Files,
    policy: Policy,
    seed: int,
    given: Environment | None,
    note: Callable[[str], None],
) -> Guide:
    """Without the simulator, results can still be told and the best member chosen."""
    simulator = None if given is None else task(given)
    if simulator and str(simulator) != record["simulator"]["name"]:
        raise InputError(
            f"this search uses the simulator {record['simulator']['name']:.200}, not {simulator}"
        )
    if simulator is None:
        with suppress(InputError):  # it needs the user's code or text, and is asked for when used
            simulator = Task.from_json(record["simulator"])
    returns = {
        checked("member", row["member"], tuple[float, ...]): np.array(row["returns"], float)
        for row in record["returns"]
    }
    simulation = Simulation(
        given=simulator,
        described=dict(record["simulator"]),
        unadapted=policy,
        subspace=load(files.path(record["grown"])) if record["grown"] else policy,
        seed=seed,
        fit_record=record["calibration"],
        returns=returns,
        **{name: checked(name, record[name], kind) for name, kind in NUMBERS.items()},
    )
    fitted = list(checked("fitted", record["fitted"], tuple[Count, ...]))
    trusted = checked("trusted", record["trusted"], bool)
    return Guide(simulation, load_logs(record["logs"], files), note, fitted, trusted)
