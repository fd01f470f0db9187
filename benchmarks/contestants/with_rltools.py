"""RLtools' PPO steps a second, on its C++ Pendulum or on a factory of Gymnasium's.

RLtools compiles a module for each piece of work, with g++. The modules are kept in the peers'
folder. They define the same C++ names, so each needs a process of its own.
"""

from order import work  # isort: skip

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from importlib.metadata import files
from pathlib import Path

import filelock
from serving import repeating, serve

BUILDS = Path(sys.prefix, "builds")
BUILDS.mkdir(exist_ok=True)
tempfile.tempdir = str(BUILDS)  # where RLtools looks, once, when it is imported
os.environ |= dict.fromkeys(("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(work["threads"]))


def openblas_flags(_module):
    """RLtools' own flags for OpenBLAS, but with the wheel's library, whose names have a prefix."""
    [library] = (f.locate() for f in files("scipy-openblas32") if f.name == "libscipy_openblas.so")
    return [
        "-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS",
        "-DRL_TOOLS_DISABLE_UNALIGNED_MEMORY_ALLOCATIONS",
        *(f"-D{name}=scipy_{name}" for name in ("cblas_sgemm", "cblas_dgemm")),
        str(library),
        f"-Wl,-rpath,{library.parent}",
    ]


def gymnasium_pendulum():
    """RLtools insists on bounds of ±1, but never clips to them.

    So we only declare them. It then steps the same environment as we do, and does not pay for
    the `RescaleAction` wrapper that it recommends.
    """
    import gymnasium
    from environments import make

    env = make("Pendulum-v1")
    env.action_space = gymnasium.spaces.Box(-1, 1, (1,))
    return env


@contextmanager
def prepared(work):
    import rltools.src.training

    if work["blas"] == "OpenBLAS":
        rltools.src.training.acceleration_flags = openblas_flags
    [width], size = set(work["widths"]), work["num_envs"] * work["rollout_steps"]
    network = {"HIDDEN_DIM": width, "NUM_LAYERS": len(work["widths"]) + 1}
    network["ACTIVATION_FUNCTION"] = work["activation"]
    kind = "factory" if work.get("factory") else "native"
    name = "{}_{num_envs}x{rollout_steps}_{blas}_{activation}".format(kind, **work)
    with filelock.FileLock(BUILDS / f"{name}.lock"):  # set-ups may differ only in their threads
        (folder := BUILDS / name).mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("rltools_pendulum.h"), folder / "environment.h")
        module = rltools.PPO(
            gymnasium_pendulum if work.get("factory") else {"path": str(folder)},
            interface_name=name,
            force_blas=True,  # fail to compile, sooner than run on its slow generic products
            enable_evaluation=False,
            STEP_LIMIT=10**9,
            N_ENVIRONMENTS=work["num_envs"],
            ON_POLICY_RUNNER_STEPS_PER_ENV=work["rollout_steps"],
            N_EPOCHS=work["epochs"],
            BATCH_SIZE=size // work["minibatches"],
            **{f"{net}_{key}": network[key] for net in ("ACTOR", "CRITIC") for key in network},
        )
    state = module.State(0)

    def iterate():
        state.step()
        return size

    yield repeating(iterate)


if __name__ == "__main__":
    serve(prepared)
