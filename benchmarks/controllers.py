"""Starting from a user's controller: how faithful its copy is, and what five trials recover.

    python benchmarks/controllers.py FOLDER [CONTROLLER ...] [--seeds N]

It needs Stable-Baselines3 for `ppo` and `sac`. It can be stopped and started again. With
`--seeds 0` it only prints the tables of what the folder holds, and `--publish` writes that to
results/controllers.jsonl. Nothing was tuned on the three controllers that it runs by default.
`oven` is there for that.
"""

import argparse
import json
import os
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("OMP_NUM_THREADS", "1")

import mismatch
import numpy as np
import pid
import simulators
from store import Store

import polyspan as ps
from polyspan.policy.attaching import as_controller
from polyspan.policy.batching import BatchedController

TRIALS, FIRST_SEED, EPISODES = 5, 1000, 200
PENDULUM = "Pendulum-v1"


def trained_with_baselines(store, name):
    """A model that this script trained itself, with settings that are quick on this task."""
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_vec_env

    kind, envs, steps, settings = {
        "ppo": (sb3.PPO, 16, 150_000, dict(n_steps=256, batch_size=256, gamma=0.9)),
        "sac": (
            sb3.SAC,
            4,
            28_000,
            dict(batch_size=128, gamma=0.98, policy_kwargs={"net_arch": [128, 128]}),
        ),
    }[name]
    if not (path := store.folder / f"{name}.zip").exists():
        env = make_vec_env(PENDULUM, envs, seed=0)
        kind("MlpPolicy", env, learning_rate=2e-3, seed=0, **settings).learn(steps).save(path)
    return kind.load(path)


def changed(make, noise, **kwargs):
    return ps.task(make, kwargs=kwargs, faults=[ps.DelayedActuators(2), ps.NoisySensors(noise)])


class Case(NamedTuple):
    controller: Callable  # takes the store
    simulator: object
    systems: dict  # the changed ones, by name
    bound: float  # of the residual mode: half of the action's range


# The two Pendulum systems of the mismatch set that have a delay.
PENDULUMS = {name: mismatch.PENDULUM[name] for name in ("saturation", "sensor-gain")}
TANKS = {"tank": changed(simulators.tank, 0.01, leak=0.2, lag=0.7)}
OVENS = {"oven": changed(pid.oven, 0.5, loss=0.05, lag=0.8)}
CASES = {  # the PID gains are the best of a grid on the stock plant
    "ppo": Case(partial(trained_with_baselines, name="ppo"), PENDULUM, PENDULUMS, 2),
    "sac": Case(partial(trained_with_baselines, name="sac"), PENDULUM, PENDULUMS, 2),
    "pid": Case(lambda store: pid.PID(200, 40, 100), simulators.UNKNOWN["tank"], TANKS, 50),
    "oven": Case(lambda store: pid.PID(4, 0.2, 5), pid.OVEN, OVENS, 50),
}
TESTED, MODES = ("ppo", "sac", "pid"), ("copy", "residual")


@cache
def controller_of(store, name):
    return CASES[name].controller(store)


def score(controller, system):
    """On starts that imitating and adapting never saw."""
    if type(controller).__module__.startswith("stable_baselines3"):
        controller = BatchedController(as_controller(controller))  # the same actions, sooner
    found = ps.evaluate(controller, system, EPISODES, seed=7)
    return {"return": found.mean, "error": found.standard_error}


def stock(name):
    return ps.task(ps.task(CASES[name].simulator).source)


def unadapted(store, name, system="stock"):
    real = stock(name) if system == "stock" else CASES[name].systems[system]
    return store.result(
        f"controller.{name}.{system}", lambda: score(controller_of(store, name), real)
    )


def specialist(store, name, system):
    """`single` on the changed system itself, with a history that covers its delay."""
    real, options = CASES[name].systems[system], dict(method="single", network={"history": 4})

    def compute():
        return score(ps.train(real, seed=FIRST_SEED, progress=False, **options), real)

    return store.result(f"specialist.{system}", compute)


def copied(store, name, seed):
    def compute():
        simulator = CASES[name].simulator
        copy = ps.imitate(controller_of(store, name), simulator, seed=seed, progress=False)
        return {"fidelity": copy.fidelity.to_json(), **score(copy, stock(name))}

    return store.result(f"copy.{name}.{seed}", compute)


def adapted(store, name, system, mode, seed):
    case = CASES[name]

    def compute():
        options = dict(simulator=case.simulator, seed=seed, progress=False)
        options |= {"residual": case.bound} if mode == "residual" else {}
        found = ps.adapt(controller_of(store, name), case.systems[system], TRIALS, **options)
        return {
            **score(found.policy, case.systems[system]),
            "changed": found.changed,
            "steps": found.simulator_steps,
            "verdict": found.calibration and found.calibration.verdict,
            "trials": [[trial.value, trial.predicted] for trial in found.trials],
        }

    return store.result(f"adapted.{name}.{system}.{mode}.{seed}", compute)


def mean(results, key):
    return np.mean([each[key] for each in results])


def copy_cells(store, name):
    if not (found := store.results(f"copy.{name}.*")):
        return None
    own = unadapted(store, name)["return"]
    by_seed = ", ".join(f"{(each['return'] - own) / abs(own):+.1%}" for each in found)
    error = mean([each["fidelity"] for each in found], "action_error")
    returns = f"{own:.4g}", f"{mean(found, 'return'):.4g}"
    return name, *returns, by_seed, f"{error:.2%}", f"{mean(found, 'seconds'):.0f}"


def adapted_cells(store, name, system, mode):
    """No share is given where the specialist's lead is within two standard errors."""
    if not (found := store.results(f"adapted.{name}.{system}.{mode}.*")):
        return None
    own, best = unadapted(store, name, system), specialist(store, name, system)
    distance = best["return"] - own["return"]
    shares = [(each["return"] - own["return"]) / distance for each in found]
    closed = f"{np.mean(shares):.0%}", ", ".join(f"{share:.0%}" for share in shares)
    if distance < 2 * np.hypot(own["error"], best["error"]):
        closed = "–", "–"
    returns = (f"{x:.4g}" for x in (own["return"], mean(found, "return"), best["return"]))
    return name, system, mode, *returns, *closed, f"{mean(found, 'seconds'):.0f}"


def print_table(columns, rows):
    lines = columns, ["---"] * len(columns), *filter(None, rows)
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n")


def publish(store):
    paths = sorted(store.folder.glob("*.json"))
    lines = [json.dumps({"name": path.stem, **json.loads(path.read_text())}) for path in paths]
    (Path(__file__).parent / "results" / "controllers.jsonl").write_text("\n".join([*lines, ""]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("controllers", nargs="*", default=TESTED, help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--only", choices=("imitating", "copy", "residual"))
    parser.add_argument("--publish", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ps.SearchWarning)
    store, names, only = Store(arguments.folder), arguments.controllers, arguments.only
    pairs = [(name, system) for name in names for system in CASES[name].systems]
    rows = [(*pair, mode) for mode in MODES for pair in pairs]
    jobs = [partial(job, store, *pair) for pair in pairs for job in (unadapted, specialist)]
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        jobs += [partial(copied, store, n, seed) for n in names if only in (None, "imitating")]
        jobs += [partial(adapted, store, *row, seed) for row in rows if only in (None, row[2])]
    store.run(jobs if arguments.seeds else [])
    columns = "Controller", "Return", "Copy", "Difference by seed", "Action error", "CPU seconds"
    print_table(columns, [copy_cells(store, name) for name in names])
    columns = "Controller", "System", "Mode", "Return", "Adapted", "Specialist", "Closed"
    print_table((*columns, "By seed", "CPU seconds"), [adapted_cells(store, *row) for row in rows])
    if arguments.publish:
        publish(store)


if __name__ == "__main__":
    main()
