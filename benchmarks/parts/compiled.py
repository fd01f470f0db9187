"""Steps a second on tasks whose whole iteration is compiled."""

import itertools
import math
from functools import cache, partial
from statistics import median

from parts import peers
from parts.harness import (
    CORES,
    OPTIONS,
    PPO,
    contestant,
    head,
    k,
    on_every_core,
    row,
    scaled,
    timed,
)
from parts.rates import ours, race

# `steps` is the length of rejax's compiled program, which is repeated, and of our first try.
CARTPOLE = PPO | {"env": "CartPole-v1", "steps": 2**15}
PENDULUM = CARTPOLE | {"env": "Pendulum-v1"}
ROLLOUTS = {
    f"{num_envs}×{steps}": {"num_envs": num_envs, "rollout_steps": steps}
    for num_envs, steps in ((16, 128), (64, 64), (256, 32))
}
SIZES = {
    "1 environment": {"num_envs": 1, "steps": 2**14},
    "One pass on 16 steps, as in A2C": {"rollout_steps": 16, "epochs": 1, "minibatches": 1},
    "200 observations": {"features": 200, "steps": 2**14},
    "2,000 observations": {"features": 2000, "steps": 2**12},
}
MORE_SIZES = {
    "4,096 environments × 16 steps": {"num_envs": 4096, "rollout_steps": 16},
    "Networks of 32×32": {"widths": [32, 32]},
    "Networks of 256×256": {"widths": [256, 256], "steps": 2**13},
    "Networks of 512×512×512": {"widths": [512] * 3, "steps": 2**11},
}
CHANGES = {  # contestants/ours.py has their values
    "Noise, a weak motor and a delay": "faults",
    "New gravity, mass and length in each episode": "ranges",
    "All six new in each episode": "both",
}
METHODS = (
    *({"name": "span", "anchors": count} for count in (2, 3, 16)),
    *({"name": name} for name in ("lop", "bop", "cop")),
    {"name": "cop", "anchors": 16},
    *({"name": name} for name in ("ensemble", "diayn", "diayn-l2", "lc")),
)


def beside_rejax():
    head("CartPole, environments × steps", "polyspan", "rejax at its fastest")
    for label, change in ROLLOUTS.items():
        own, peer = race(ours(CARTPOLE | change), peers.rejax(CARTPOLE | change))
        row(label, k(own.rate), peers.cell(own, peer))


def beside_rltools():
    """The first row also shows what RLtools owes to its rough tanh."""
    head("Pendulum, environments × steps", "polyspan", "RLtools at its fastest", "With exact tanh")
    for index, (label, change) in enumerate(ROLLOUTS.items()):
        work = PENDULUM | change
        exact = [] if index else [peers.rltools(work, "TANH")]
        own, peer, *others = race(ours(work), peers.rltools(work), *exact)
        row(label, k(own.rate), peers.cell(own, peer), "".join(peers.cell(own, x) for x in others))


def sizes(changes=SIZES):
    head("CartPole, changed from 16×128", "polyspan", "rejax at its fastest", "Share of the limit")
    for label, change in changes.items():
        work = CARTPOLE | change
        own, peer = race(ours(work), peers.rejax(work))
        share = own.rate * operations(work) / limit()
        row(label, k(own.rate), peers.cell(own, peer), f"{share:.0%}")
    print(f"\nThe limit is {limit() / 1e9:.0f} GFLOP/s.")


more_sizes = partial(sizes, MORE_SIZES)


@cache
def limit():
    return contestant("floor_products")


def operations(work):
    """Those of the matrix products for one step: acting and valuing once, and each epoch."""
    first, *rest = (a * b for a, b in itertools.pairwise([work["features"], *work["widths"]]))
    weights = 2 * (first + sum(rest)) + 3 * work["widths"][-1]
    return 2 * weights + work["epochs"] * (6 * weights - 4 * first)


def faults():
    changes = {label: {"changes": name} for label, name in CHANGES.items()}
    shares("Pendulum, 16×128", {"The plain task": {}} | changes)


def methods():
    """On Pendulum, since `lc` needs continuous actions."""
    changes = {"`ppo` with `single`": {}}
    for method in METHODS:
        anchors = f", {method['anchors']} anchors" if "anchors" in method else ""
        changes[f"`{method['name']}`{anchors}"] = {"method": method}
    changes |= {f"`{algo}`": {"algo": algo} for algo in ("ppo-kl", "a2c", "reinforce")}
    shares("Pendulum, 16 environments", changes)


def shares(title, changes):
    head(title, "Steps a second", "Share of the first row")
    results = race(*(ours(PENDULUM | change) for change in changes.values()))
    for label, result in zip(changes, results, strict=True):
        row(label, k(result.rate), f"{result.rate / results[0].rate:.2f}")


def seeds():
    """Each of rejax's set-ups runs once, and only the fastest has the further rounds."""
    work = CARTPOLE | {"seeds": 10, "steps": scaled(2**18)}
    share = work | {"seeds": math.ceil(10 / CORES)}
    study = partial(contestant, "ours", **work)
    on_each_core = partial(on_every_core, "with_rejax", **share)
    setups = {
        "rejax on each core, seed after seed": partial(on_each_core, at_once=False),
        "rejax on each core, under `vmap`": partial(on_each_core, at_once=True),
        "One rejax process, under `vmap`": partial(contestant, "with_rejax", **work, at_once=True),
    }
    head(f"Ten seeds of {work['steps']:,} steps, whole process", "Seconds", "Against ours")
    own, theirs = [timed(study)[0]], {label: [timed(run)[0]] for label, run in setups.items()}
    fastest = min(theirs, key=theirs.get)
    for _ in range(OPTIONS.rounds - 1):
        own.append(timed(study)[0])
        theirs[fastest].append(timed(setups[fastest])[0])
    row("`ps.study`", f"{median(own):.1f}", "")
    for label, seconds in theirs.items():
        once = "" if label == fastest else " (one round)"
        row(label + once, f"{median(seconds):.1f}", f"{median(seconds) / median(own):.2f}x")
