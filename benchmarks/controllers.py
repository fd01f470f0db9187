"""Starting from a user's controller: how faithful its copy is, and what five trials recover.

    python benchmarks/controllers.py FOLDER [CONTROLLER ...] [--seeds N]

It needs Stable-Baselines3 for `ppo` and `sac`. It can be stopped and started again. With
`--seeds 0` it only prints the tables of what the folder holds. Only `oven` and the Pendulum
systems in `mismatch.DEVELOPMENT` were used for tuning.
"""

import argparse
import os
import warnings
from functools import cache, partial

os.environ.setdefault("OMP_NUM_THREADS", "1")

import mismatch
import numpy as np
import pid
import simulators
from store import Store

import polyspan as ps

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


# For each controller: how to get it, its simulator, the changed system, and the residual bound,
# which is half of the action's range. The PID gains are the best of a grid on the stock plant.
CASES = {
    "ppo": (
        partial(trained_with_baselines, name="ppo"),
        PENDULUM,
        mismatch.PENDULUM["saturation"],
        2,
    ),
    "sac": (
        partial(trained_with_baselines, name="sac"),
        PENDULUM,
        mismatch.PENDULUM["saturation"],
        2,
    ),
    "pid": (
        lambda store: pid.PID(200, 40, 100),
        simulators.UNKNOWN["tank"],
        changed(simulators.tank, 0.01, leak=0.2, lag=0.7),
        50,
    ),
    "oven": (
        lambda store: pid.PID(4, 0.2, 5),
        pid.OVEN,
        changed(pid.oven, 0.5, loss=0.05, lag=0.8),
        50,
    ),
}
TESTED = ("ppo", "sac", "pid")


@cache
def controller_of(store, name):
    return CASES[name][0](store)


def score(controller, system):
    """On starts that imitating and adapting never saw."""
    found = ps.evaluate(controller, system, EPISODES, seed=7)
    return {"return": found.mean, "error": found.standard_error}


def baselines(store, name):
    """The controller's returns, and those of `single` trained on the changed system itself."""
    _, simulator, real, _ = CASES[name]

    def specialist():
        history = {"history": max(sum(fault.lag for fault in real.all_faults), 4)}
        policy = ps.train(real, method="single", network=history, seed=FIRST_SEED, progress=False)
        return score(policy, real)

    def own():
        controller = controller_of(store, name)
        return {"stock": score(controller, stock(simulator)), "changed": score(controller, real)}

    plant = "pendulum" if simulator == PENDULUM else name
    return store.result(f"controller.{name}", own), store.result(f"specialist.{plant}", specialist)


def stock(simulator):
    return ps.task(ps.task(simulator).source)


def copied(store, name, seed):
    def compute():
        simulator = CASES[name][1]
        copy = ps.imitate(controller_of(store, name), simulator, seed=seed, progress=False)
        return {"fidelity": copy.fidelity.to_json(), **score(copy, stock(simulator))}

    return store.result(f"copy.{name}.{seed}", compute)


def adapted(store, name, mode, seed):
    _, simulator, real, bound = CASES[name]

    def compute():
        options = dict(simulator=simulator, seed=seed, progress=False)
        options |= {"residual": bound} if mode == "residual" else {}
        found = ps.adapt(controller_of(store, name), real, TRIALS, **options)
        return {
            **score(found.policy, real),
            "steps": found.simulator_steps,
            "verdict": found.calibration and found.calibration.verdict,
            "trials": [[trial.value, trial.predicted] for trial in found.trials],
        }

    return store.result(f"adapted.{name}.{mode}.{seed}", compute)


def print_tables(store, names):
    def header(*columns):
        print("\n|", " | ".join(columns), "|\n" + "| --- " * len(columns) + "|")

    def mean(results, key):
        return np.mean([each[key] for each in results])

    header("Controller", "Return", "Copy", "Difference by seed", "Action error", "CPU seconds")
    for name in names:
        if found := store.results(f"copy.{name}.*"):
            own = baselines(store, name)[0]["stock"]["return"]
            by_seed = ", ".join(f"{(each['return'] - own) / abs(own):+.1%}" for each in found)
            error = mean([each["fidelity"] for each in found], "action_error")
            print(f"| {name} | {own:.4g} | {mean(found, 'return'):.4g} | {by_seed} | ", end="")
            print(f"{error:.1%} | {mean(found, 'seconds'):.0f} |")
    header(
        "Controller", "Mode", "Return", "Adapted", "Specialist", "Closed", "By seed", "CPU seconds"
    )
    for name in names:
        for mode in ("copy", "residual"):
            if found := store.results(f"adapted.{name}.{mode}.*"):
                own, specialist = baselines(store, name)
                before, best = own["changed"]["return"], specialist["return"]
                closed = [(each["return"] - before) / (best - before) for each in found]
                returns = " | ".join(f"{x:.4g}" for x in (before, mean(found, "return"), best))
                print(f"| {name} | {mode} | {returns} | {np.mean(closed):.0%} | ", end="")
                print(f"{', '.join(f'{x:.0%}' for x in closed)} | {mean(found, 'seconds'):.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("controllers", nargs="*", default=TESTED, help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--only", choices=("imitating", "copy", "residual"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ps.SearchWarning)
    store, names, only = Store(arguments.folder), arguments.controllers, arguments.only
    jobs = [partial(baselines, store, name) for name in names if arguments.seeds]
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        jobs += [
            partial(copied, store, name, seed) for name in names if only in (None, "imitating")
        ]
        for mode in ("copy", "residual"):
            jobs += [partial(adapted, store, n, mode, seed) for n in names if only in (None, mode)]
    store.run(jobs)
    print_tables(store, names)


if __name__ == "__main__":
    main()
