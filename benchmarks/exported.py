"""Time one action of a C header beside onnxruntime's C API, and print a Markdown table.

    python benchmarks/exported.py

It needs Linux and gcc. Both actors are 64×64 with tanh, and the model has a fixed batch of one.
Times are CPU times and the least of several rounds, so other work on the machine matters little.
"""

import subprocess
import tempfile
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
from parts.harness import BENCHMARKS, head, row

import polyspan as ps
from polyspan.policy.network import Actor, Layer
from polyspan.policy.normaliser import Normaliser

SIZES = {"Pendulum's 3 → 1": (3, 1), "HalfCheetah's 17 → 6": (17, 6)}
OPTIONS = ("-O2", "-O3 -march=native")


def random_policy(inputs, outputs):
    rng = np.random.default_rng(0)
    layers = tuple(
        Layer(rng.standard_normal((1, b, a), "f") / a**0.5, rng.standard_normal((1, b), "f") / 4)
        for a, b in pairwise((inputs, 64, 64, outputs))
    )
    normaliser = Normaliser(*rng.uniform(0.5, 2, (2, inputs, 1)), np.array(10.0))
    spaces = ps.Space.box([-9] * inputs, 9), ps.Space.box([-2] * outputs, 2)
    actor, probes = Actor(layers, np.zeros((1, outputs), "f")), np.zeros((inputs, 0))
    return ps.Policy(actor, "tanh", normaliser, *spaces, ps.Simplex(1), np.ones(1), probes)


if __name__ == "__main__":
    [library] = Path(find_spec("onnxruntime").origin).parent.glob("capi/libonnxruntime.so*")
    source = BENCHMARKS / "contestants" / "one_action.c"
    head("One action", "gcc", "C header", "onnxruntime", "Ratio")
    for name, sizes in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            ps.export(random_policy(*sizes), f"{folder}/policy.h")
            ps.export(random_policy(*sizes), f"{folder}/policy.onnx", batch=1, float32=True)
            for options in OPTIONS:
                build = ["gcc", "-std=c99", *options.split(), "-I.", source, "-lm", "-ldl"]
                subprocess.run(build, cwd=folder, check=True)
                printed = subprocess.check_output(["./a.out", library, "policy.onnx"], cwd=folder)
                ours, theirs = (float(word) / 1000 for word in printed.split())
                times = f"{ours:.2f} µs", f"{theirs:.2f} µs"
                row(name, f"`{options}`", *times, f"{theirs / ours:.1f}x")
