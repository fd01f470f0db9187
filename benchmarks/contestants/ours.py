"""polyspan's steps a second; or, if the order names `seeds`, those as a study."""

from order import work  # isort: skip

import time
from contextlib import contextmanager
from functools import partial

import numpy as np
from environments import make
from serving import serve

import polyspan as ps
from polyspan.envs.classic.cartpole import CartPole

FAULTS = [ps.NoisySensors(0.01), ps.WeakActuators(0.8), ps.DelayedActuators(2)]
FAULT_RANGES = [
    ps.NoisySensors(ps.Range(0, 0.02)),
    ps.WeakActuators(ps.Range(0.7, 1)),
    ps.DelayedActuators(ps.Range(0, 3)),
]
RANGES = dict.fromkeys(("gravity", "mass", "length"), ps.Range(0.7, 1.4))
CHANGES = {
    "faults": {"faults": FAULTS},
    "ranges": RANGES,
    "both": RANGES | {"faults": FAULT_RANGES},
}


def wide_cartpole(copies):
    class Wide(CartPole):
        """Its observation is the state at many scales."""

        observation_space = ps.Space.box(np.full(4 * copies, -np.inf), np.inf)

        def observe(self, xp, state):
            scales = np.linspace(1, 2, copies, dtype=np.float32)[:, None, None]
            return (scales * state[None]).reshape(4 * copies, -1)

    return Wide()


def environment(work):
    if work.get("factory"):
        return partial(make, work["env"], work["features"])
    if work["features"] > 4:  # as one task, or each run would compile the equations again
        return ps.task(wide_cartpole(work["features"] // 4))
    return ps.task(work["env"], **CHANGES.get(work.get("changes"), {}))


def settings(work):
    sizes = {name: work[name] for name in ("num_envs", "rollout_steps", "epochs", "minibatches")}
    algorithms = {
        "ppo": ps.PPO(**sizes),
        "ppo-kl": {"name": "ppo-kl", **sizes},
        "a2c": ps.A2C(num_envs=work["num_envs"]),
        "reinforce": ps.Reinforce(num_envs=work["num_envs"]),
    }
    network = ps.MLP(actor=work["widths"], critic=work["widths"], **work.get("network", {}))
    return {"algo": algorithms[work.get("algo", "ppo")], "network": network, "progress": False}


@contextmanager
def prepared(work):
    method, size = work.get("method", "single"), work["num_envs"] * work["rollout_steps"]
    train = partial(ps.train, environment(work), method=method, **settings(work))
    train(steps=2 * size)  # compiles
    steps = max(work["steps"], 2 * size)

    def run(seconds):
        """The whole call is timed, with opening the environments and starting the workers.

        A call that ends too soon does not count, and the later ones get more steps.
        """
        nonlocal steps
        while True:
            start = time.perf_counter()
            history = train(steps=steps).history
            if (elapsed := time.perf_counter() - start) >= 0.9 * seconds:
                return history.steps / elapsed
            steps = int(history.steps * 1.15 * seconds / history.seconds)

    yield run


if __name__ == "__main__":
    if "seeds" in work:
        sizes = {name: work[name] for name in ("seeds", "steps")}
        least = {"variants": ["force-x2"], "score_episodes": 1, "curve_episodes": 0}
        study = ps.study(work["env"], methods=["single"], **sizes, **least, **settings(work))
        if study.failures:
            raise SystemExit(f"the study failed: {study.failures}")
        print(len(study.results))
    else:
        serve(prepared)
