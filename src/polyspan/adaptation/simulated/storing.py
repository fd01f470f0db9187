"""A `Simulation` as JSON and files, for the trial folder."""

from typing import Any

import numpy as np

from polyspan.adaptation.folder import Files, Record
from polyspan.adaptation.members import member_of
from polyspan.adaptation.records import Count, algo_record, store_policy, stored_algo
from polyspan.adaptation.simulated.simulation import Simulation
from polyspan.adaptation.simulated.source import Source
from polyspan.adaptation.start import Start
from polyspan.calibration.findings import VERDICTS
from polyspan.settings import checked, choose

PLAIN: dict[str, Any] = {  # the fields that are stored as they are, with their types
    "old_return": float,
    "span": float,
    "episode_length": Count,
    "training_steps": Count,
    "steps": Count,
    "progress": bool,
}


def simulation_record(simulation: Simulation, files: Files) -> dict[str, Any]:
    return {
        "simulator": simulation.source.record,
        "grown": store_policy(simulation.subspace, files) if simulation.has_grown else None,
        "calibration": simulation.fit_record,
        "returns": [{"member": m, "returns": x.tolist()} for m, x in simulation.returns.items()],
        **algo_record(simulation.algo),
        **{name: getattr(simulation, name) for name in PLAIN},
    }


def stored_simulation(record: Record, files: Files, start: Start, seed: int) -> Simulation:
    policy = start.policy
    subspace = files.policy(record["grown"]) if record["grown"] else policy
    members = [checked("member", row["member"], tuple[float, ...]) for row in record["returns"]]
    returns = np.array([row["returns"] for row in record["returns"]], float)
    if fit := record["calibration"]:
        choose(fit["verdict"], VERDICTS, "verdict")
        checked("steps", fit["steps"], Count)
    if record["trusted"] and not (fit and returns.ndim == 2 and members[0] == member_of(policy)):
        raise ValueError("it lacks the fit, or the unadapted policy's returns in it")
    if any(len(member) > subspace.domain.anchors for member in members):
        raise ValueError("it has returns of a member that is not in the subspace")
    return Simulation(
        source=Source(record["simulator"]),
        start=start,
        algo=stored_algo(record),
        subspace=subspace,
        seed=seed,
        fit_record=fit,
        returns=dict(zip(members, returns, strict=True)),
        **{name: checked(name, record[name], kind) for name, kind in PLAIN.items()},
    )
