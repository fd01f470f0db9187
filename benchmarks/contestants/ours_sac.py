"""polyspan's SAC: its steps a second; or, if the order names `seeds`, their returns."""

from order import work  # isort: skip

import time
from contextlib import contextmanager

from sac_returns import print_returns
from serving import serve

import polyspan as ps


def train(work, steps, seed=0):
    algo = {name: work[name] for name in ("num_envs", "rollout_steps", "batch_size")}
    algo |= {"name": "sac", "updates_per_step": work["updates_per_step"]}
    network = dict.fromkeys(("actor", "critic"), work["widths"])
    options = {"method": "single", "steps": steps, "seed": seed, "progress": False}
    return ps.train(work["env"], algo=algo, network=network, **options)


@contextmanager
def prepared(work):
    train(work, 2 * work["num_envs"] * work["rollout_steps"])  # compiles
    steps = work["steps"]

    def run(seconds):
        """The whole call is timed. One that ends too soon does not count."""
        nonlocal steps
        while True:
            start = time.perf_counter()
            history = train(work, steps).history
            if (elapsed := time.perf_counter() - start) >= 0.9 * seconds:
                return history.steps / elapsed
            steps = int(history.steps * 1.15 * seconds / history.seconds)

    yield run


if "seeds" in work:
    print_returns(work, lambda work, seed: train(work, work["steps"], seed).act)
else:
    serve(prepared)
