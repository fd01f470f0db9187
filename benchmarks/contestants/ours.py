"""polyspan's steps a second, for each of the work's `runs`; or else its seeds, as a study."""

from order import work  # isort: skip

import json
import time
from functools import partial

import numpy as np
from environments import make

import polyspan as ps
from polyspan.envs.classic.cartpole import CartPole

passes = {name: work[name] for name in ("epochs", "minibatches")}
passes |= {"num_envs": work["lanes"], "rollout_steps": work["rollout"]}
ALGORITHMS = {
    "ppo": ps.PPO(**passes),
    "ppo-kl": {"name": "ppo-kl", **passes},
    "a2c": ps.A2C(num_envs=work["lanes"]),
    "reinforce": ps.Reinforce(num_envs=work["lanes"]),
}
network = ps.MLP(actor=tuple(work["widths"]), critic=tuple(work["widths"]))
copies = work["features"] // 4


class Wide(CartPole):
    """Its observation is the state at many scales."""

    observation_space = ps.Space.box(np.full(4 * copies, -np.inf), np.inf)

    def observe(self, xp, state):
        scales = np.linspace(1, 2, copies, dtype=np.float32)[:, None, None]
        return (scales * state[None]).reshape(4 * copies, -1)


def rate(env, method, algo="ppo"):
    options = {"algo": ALGORITHMS[algo], "method": method, "network": network, "progress": False}
    ps.train(env, steps=3 * work["lanes"] * work["rollout"], **options)  # compiles
    start = time.perf_counter()
    # The whole call: opening environments, starting workers and choosing the point all count.
    taken = ps.train(env, steps=work["steps"], **options).history.steps
    return taken / (time.perf_counter() - start)


if work.get("study"):
    sizes = {name: work[name] for name in ("seeds", "steps")}
    least = {"variants": ["force-x2"], "score_episodes": 1, "curve_episodes": 0, "progress": False}
    options = {"methods": ["single"], "algo": ALGORITHMS["ppo"], "network": network}
    print(len(ps.study(work["env"], **sizes, **least, **options).results))
else:
    env = Wide() if copies > 1 else work["env"]
    env = partial(make, work["env"], work["features"]) if work.get("factory") else env
    print(json.dumps([rate(env, **run) for run in work["runs"]]))
