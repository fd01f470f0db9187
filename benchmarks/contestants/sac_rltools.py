"""RLtools' SAC on its C++ Pendulum: its steps a second; or, with `seeds`, their returns.

It takes one step and makes one update at a time. See `with_rltools.py` for how it is compiled.
"""

from order import work  # isort: skip

import shutil
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import filelock
from sac_returns import print_returns
from serving import repeating, serve
from with_rltools import BUILDS, openblas_flags

MOST_TORQUE = 2  # its actions are in [-1, 1]


@cache
def module():
    import rltools.src.training

    if work["blas"] == "OpenBLAS":
        rltools.src.training.acceleration_flags = openblas_flags
    [width] = set(work["widths"])
    network = {"HIDDEN_DIM": width, "NUM_LAYERS": len(work["widths"]) + 1}
    network["BATCH_SIZE"] = work["batch_size"]
    name = f"sac_{width}_{work['batch_size']}_{work['blas']}"
    with filelock.FileLock(BUILDS / f"{name}.lock"):  # set-ups may differ only in their threads
        (folder := BUILDS / name).mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("rltools_pendulum.h"), folder / "environment.h")
        return rltools.SAC(
            {"path": str(folder), "action_dim": 1},
            interface_name=name,
            force_blas=True,
            enable_evaluation=False,
            STEP_LIMIT=10**9,
            REPLAY_BUFFER_CAP=100_000,
            **{f"{net}_{key}": network[key] for net in ("ACTOR", "CRITIC") for key in network},
        )


@contextmanager
def prepared(_work):
    state = module().State(0)

    def iterate():
        for _ in range(work["batch_size"]):  # as many as it takes before it learns
            state.step()
        return work["batch_size"]

    yield repeating(iterate)


def trained(work, seed):
    state = module().State(seed)
    for _ in range(work["steps"]):
        state.step()
    return lambda observation: MOST_TORQUE * state.action(observation)


if "seeds" in work:
    print_returns(work, trained)
else:
    serve(prepared)
