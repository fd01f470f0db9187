"""Run the README's two commands on five seeds, and film the seed with the median gain.

    python benchmarks/demo.py FILM.gif

The film shows the start state, of 21, from which that seed's gain is the median one.
"""

import json
import sys
import tempfile

import numpy as np
from parts.harness import head, output, row

import polyspan as ps

SEEDS, STARTS = range(5), range(21)
REAL = ps.task("Pendulum-v1", mass=2)


def polyspan(words):
    return json.loads(output(sys.executable, "-m", "polyspan", *words.split(), "--json"))


def demo(run, seed):
    """The mean returns before and after adapting."""
    polyspan(f"train Pendulum-v1 --seed {seed} --out {run}")
    options = f"--scale mass=2 --simulator --episodes 5 --seed {seed}"
    report = polyspan(f"adapt {run} {options} --out {run}.safetensors")
    return report["before"]["mean"], report["after"]["mean"]


def with_median_gain(pairs):
    """The index of that pair of returns."""
    gains = [after - before for before, after in pairs]
    return int(np.argsort(gains)[len(gains) // 2])


def film(run, path):
    policies = {"before": ps.load(run), "after": ps.load(f"{run}.safetensors")}
    start = with_median_gain(
        [ps.evaluate(policy, REAL, episodes=1, seed=start).mean for policy in policies.values()]
        for start in STARTS
    )
    ps.watch(policies, REAL, path, seed=start, steps=120)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        returns = [demo(f"{folder}/{seed}", seed) for seed in SEEDS]
        typical = with_median_gain(returns)
        film(f"{folder}/{typical}", sys.argv[1])
    head("Seed", "Before", "After", "Filmed")
    for seed, (before, after) in enumerate(returns):
        row(seed, f"{before:.0f}", f"{after:.0f}", "yes" * (seed == typical))
