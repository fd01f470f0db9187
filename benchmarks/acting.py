"""Time acting beside Stable-Baselines3, and print a Markdown table.

    python benchmarks/acting.py

Times are CPU times and the least of several rounds, so other work on the machine matters little.
"""

import resource
import sys
import tempfile

from parts.harness import BENCHMARKS, head, output, peer_python, row

PYTHONS = {"polyspan": sys.executable, "sb3": peer_python()}
ROUNDS = 3


def run(library, job, env, folder):
    script, path = BENCHMARKS / "contestants" / "deployed.py", f"{folder}/{library}.saved"
    # Idle BLAS threads spin, which would count as CPU time.
    return output(PYTHONS[library], script, library, job, env, path, OPENBLAS_NUM_THREADS="1")


def start(library, env, folder):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run(library, "start", env, folder)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def act(library, env, folder):
    return 1e6 * float(run(library, "act", env, folder))


if __name__ == "__main__":
    head("CPU time", "polyspan", "SB3", "Ratio")
    for env in ("CartPole-v1", "HalfCheetah-v5"):
        with tempfile.TemporaryDirectory() as folder:
            for library in PYTHONS:
                run(library, "make", env, folder)
            for label, timing, unit in (
                ("one action", act, "µs"),
                ("start, load, act", start, "s"),
            ):
                rounds = [[timing(each, env, folder) for each in PYTHONS] for _ in range(ROUNDS)]
                ours, theirs = map(min, zip(*rounds, strict=True))
                times = f"{ours:.3g} {unit}", f"{theirs:.3g} {unit}"
                row(f"{env}, {label}", *times, f"{theirs / ours:.1f}x")
