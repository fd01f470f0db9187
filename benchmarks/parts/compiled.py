"""Steps a second on CartPole's equations, where the whole iteration is compiled."""

import csv
import itertools
import math
import statistics
import tempfile
from functools import cache
from pathlib import Path

from parts.harness import (
    CORES,
    PPO,
    against,
    command,
    contestant,
    head,
    k,
    on_every_core,
    peer_python,
    row,
    timed,
)

ROUNDS = 3  # of the headline rows
CARTPOLE = PPO | {"env": "CartPole-v1", "steps": 2**20}
SIZES = {
    "1 environment": {"lanes": 1, "steps": 2**17},
    "4,096 environments × 16 steps": {"lanes": 4096, "rollout": 16},
    "Networks of 32×32": {"widths": [32, 32]},
    "Networks of 256×256": {"widths": [256, 256], "steps": 2**17},
    "Networks of 512×512×512": {"widths": [512] * 3, "steps": 2**15},
    "200 observations": {"features": 200, "steps": 2**18},
    "2,000 observations": {"features": 2000, "steps": 2**16},
    "One pass on 16 steps, as in A2C": {"rollout": 16, "epochs": 1, "minibatches": 1},
}
METHODS = (
    *({"name": "span", "anchors": count} for count in (2, 3, 16)),
    *({"name": name} for name in ("lop", "bop", "cop")),
    {"name": "cop", "anchors": 16},
    *({"name": name} for name in ("ensemble", "diayn", "diayn-l2", "lc")),
)


def headline():
    columns = "Python", "Command", "rejax", "rejax on one core", "SB3", "`lop`", "`span`"
    head("CartPole rollout", *columns)
    for lanes, rollout in ((16, 128), (256, 32)):
        work = CARTPOLE | {"lanes": lanes, "rollout": rollout}
        rounds = [
            [
                *contestant(
                    "ours", **work, runs=[{"method": m} for m in ("single", "lop", "span")]
                ),
                through_the_command(work),
                *(rejax(work, core) for core in (None, 0)),
            ]
            for _ in range(ROUNDS)
        ]
        ours, lop, span, typed, *peers = map(statistics.median, zip(*rounds, strict=True))
        peers += [max(contestant("with_baselines", **work | {"steps": 2**15}, library="sb3"))]
        shares = (f"{k(rate)} ({rate / ours:.2f})" for rate in (lop, span))
        row(f"{lanes}×{rollout}", k(ours), k(typed), *(against(ours, x) for x in peers), *shares)


def through_the_command(work):
    """From the first row of the run's metrics, which comes after compiling, to the last."""
    settings = {"num_envs": "lanes", "rollout_steps": "rollout"}
    settings |= {name: name for name in ("epochs", "minibatches")}
    words = "train", work["env"], "--method", "single", "--steps", work["steps"], "--set"
    words += tuple(f"algo.{name}={work[key]}" for name, key in settings.items())
    with tempfile.TemporaryDirectory() as folder:
        command(f"{folder}/cache", *words, "--out", f"{folder}/run")
        first, *_, last = csv.DictReader(Path(folder, "run/metrics.csv").read_text().splitlines())
    steps, seconds = (float(last[key]) - float(first[key]) for key in ("steps", "seconds"))
    return steps / seconds


def rejax(work, core):
    """Half of our steps, since none of its start-up is timed."""
    return contestant("with_rejax", **work | {"steps": work["steps"] // 2}, core=core)


def sizes():
    head("Changed from 16×128", "polyspan", "rejax at its fastest", "Share of the limit")
    for label, change in SIZES.items():
        work = CARTPOLE | change
        [ours] = contestant("ours", **work, runs=[{"method": "single"}])
        peer = max(rejax(work, core) for core in (None, 0))
        row(label, k(ours), against(ours, peer), f"{ours * operations(work) / limit():.0%}")
    print(f"\nThe limit is {limit() / 1e9:.0f} GFLOP/s.")


@cache
def limit():
    return contestant("floor_products")


def operations(work):
    """Those of the matrix products for one step: acting and valuing once, and each epoch."""
    first, *rest = (a * b for a, b in itertools.pairwise([work["features"], *work["widths"]]))
    weights = 2 * (first + sum(rest)) + 3 * work["widths"][-1]
    return 2 * weights + work["epochs"] * (6 * weights - 4 * first)


def methods():
    """On Pendulum, since `lc` needs continuous actions."""
    runs = [{"method": method} for method in ({"name": "single"}, *METHODS)]
    runs += [{"method": {"name": "single"}, "algo": a} for a in ("ppo-kl", "a2c", "reinforce")]
    rates = contestant("ours", **CARTPOLE | {"env": "Pendulum-v1", "steps": 2**19}, runs=runs)
    head("Pendulum, 16 environments", "Steps a second", "Share of `ppo` with `single`")
    for run, rate in zip(runs, rates, strict=True):
        anchors = ", {anchors} anchors".format(**m) if "anchors" in (m := run["method"]) else ""
        row(f"`{run.get('algo', m['name'])}`{anchors}", k(rate), f"{rate / rates[0]:.2f}")


def seeds():
    peer_python()  # installing must not be timed
    work = CARTPOLE | {"seeds": 10, "steps": 2**19}
    share = work | {"seeds": math.ceil(10 / CORES)}
    head("Ten seeds, whole process", "Seconds", "Against ours")
    ours, _ = timed(contestant, "ours", **work, study=True)
    row("`ps.study`", f"{ours:.1f}", "")
    for label, run, order, at_once in (
        ("rejax under `vmap`", contestant, work, True),
        ("A rejax process on each core, under `vmap`", on_every_core, share, True),
        ("The same, seed after seed", on_every_core, share, False),
    ):
        seconds, _ = timed(run, "with_rejax", **order, at_once=at_once)
        row(label, f"{seconds:.1f}", f"{seconds / ours:.1f}x")
