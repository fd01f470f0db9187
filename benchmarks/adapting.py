"""Adapting with a simulator: the share of the distance to a specialist that five trials recover.

    python benchmarks/adapting.py FOLDER [ROW ...] [--seeds N]

It can be stopped and started again, and one process for each core may share the folder. With
`--seeds 0` it only prints the table of what the folder holds.
"""

import argparse
import csv
import os
import warnings
from functools import partial
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import mismatch
import numpy as np
from store import Store

import polyspan as ps

TRIALS, FIRST_SEED = 5, 1000  # nothing was tuned on these seeds
CLEAR = 0.05  # a distance counts if it is this share of the unadapted return, and two errors
BLACK_BOX_STEPS = 300_000
CLASSIC = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1")
ANT = ("gravity-x1.5", "dead-sensors-20", "friction-x0.5", "dead-sensors-35", "gravity-x0.5")


class Scrambled(ps.Fault):
    """Makes a simulator hopelessly wrong: its sensors are scrambled."""

    def sense(self, observations, noise):
        return np.roll(observations, 1, axis=0)


def variants(env, names=None):
    names = names or ps.task(env).family.variants
    return [(env, name, env, ps.task(env, variant=name)) for name in names]


def black_boxes():
    import simulators

    def real(make, **kwargs):
        faults = [ps.DelayedActuators(2), ps.NoisySensors(0.01)]
        return ps.task(make, kwargs=kwargs, faults=faults)

    changed = {
        "reacher": real(simulators.reacher, armature=1.6, gear=0.75),
        "tank": real(simulators.tank, leak=0.2, lag=0.7),
        "motor": real(simulators.motor, resistance=1.8, inductance=0.6),
    }
    return [(name, "changed", simulators.UNKNOWN[name], task) for name, task in changed.items()]


def mismatched(env):
    return [(env, name, env, task) for name, task in mismatch.SYSTEMS[env].items()]


def hopeless():
    wrong = ps.task("Pendulum-v1", faults=[Scrambled()])
    return [(env, f"{name}-hopeless", wrong, real) for env, name, _, real in variants(CLASSIC[2])]


# Each row is a list of cases: the task's name, the system's name, the simulator, the real system.
ROWS = {
    "classic": lambda: [case for env in CLASSIC for case in variants(env)],
    "halfcheetah": partial(variants, "HalfCheetah-v5"),
    "mismatch-pendulum": partial(mismatched, "Pendulum-v1"),
    "mismatch-halfcheetah": partial(mismatched, "HalfCheetah-v5"),
    "mismatch-hopper": partial(mismatched, "Hopper-v5"),
    "black-box": black_boxes,
    "hopeless": hopeless,
    "ant": partial(variants, "Ant-v5", ANT),
}
WIDE = {  # for domain randomisation, beside noise and a delay
    "HalfCheetah-v5": dict(gravity=(0.6, 1.5), friction=(0.6, 1.5), torso=(0.7, 1.6)),
    "Hopper-v5": dict(gravity=(0.7, 1.4), friction=(0.6, 1.5), torso=(0.7, 1.6)),
    "Pendulum-v1": dict(gravity=(0.7, 1.5), mass=(0.7, 1.5), length=(0.7, 1.4)),
}


def stock(env):
    if "-v" in env:  # a built-in task
        return env, {}
    import simulators

    return getattr(simulators, env), {"steps": BLACK_BOX_STEPS}


def score(policy, system):
    episodes = 8 if policy.observation_space.width > 10 and system.family else 200
    found = ps.evaluate(policy, system, episodes, seed=7)
    return {"return": found.mean, "error": found.standard_error}


def unadapted(store, env, seed):
    source, budget = stock(env)
    return store.policy(
        f"{env}.span.{seed}", partial(ps.train, source, seed=seed, progress=False, **budget)
    )


def adapted(store, row, case, seed):
    env, name, simulator, real = case
    policy = unadapted(store, env, seed)

    def compute():
        found = ps.adapt(policy, real, TRIALS, simulator=simulator, seed=seed, progress=False)
        return {
            "env": env,
            "system": name,
            "seed": seed,
            "before": score(policy, real),
            "after": score(found.policy, real),
            "steps": found.simulator_steps,
            "verdict": found.calibration and found.calibration.verdict,
            "trials": [[trial.value, trial.predicted] for trial in found.trials],
        }

    return store.result(f"adapted.{row}.{env}.{name}.{seed}", compute)


def specialist(store, case):
    """`single` on the real system itself, with a history as long as its delay."""
    env, name, _, real = case
    options = stock(env)[1] | {"network": {"history": sum(f.lag for f in real.all_faults)}}

    def compute():
        policy = ps.train(real, method="single", seed=FIRST_SEED, progress=False, **options)
        return {"env": env, "system": name, **score(policy, real)}

    return store.result(f"specialist.{env}.{name}", compute)


def controls(store, row, cases, seed):
    """Both get as many simulator steps as training and then adapting took on average."""
    env, policy = cases[0][0], unadapted(store, cases[0][0], seed)
    extra = int(np.mean([adapted(store, row, case, seed)["steps"] for case in cases]))
    total, quiet = policy.origin["settings"]["steps"] + extra, {"seed": seed, "progress": False}
    delay = max(fault.lag for case in cases for fault in case[3].faults)
    faults = [ps.NoisySensors(cases[0][3].faults[1].std), ps.DelayedActuators(ps.Range(0, delay))]
    wide = ps.task(env, faults=faults, **WIDE[env])
    trainings = {
        "more-steps": partial(ps.train, env, start=policy, steps=max(extra, 1), **quiet),
        "randomised": partial(
            ps.train, wide, method="single", steps=total, network={"history": delay}, **quiet
        ),
    }
    for label, train in trainings.items():

        def compute(train=train):
            trained = train()
            return {"returns": [score(trained, case[3])["return"] for case in cases]}

        store.result(f"{label}.{row}.{seed}", compute)


def specialists(store):
    found = {(each["env"], each["system"]): each for each in store.results("specialist.*")}
    with (Path(__file__).parent / "results" / "halfcheetah.csv").open() as file:
        for each in csv.DictReader(file):  # those of `benchmark.toml`, to save 16 trainings
            if each["method"] == "specialist":
                found[each["task"], each["variant"]] = {
                    "return": float(each["return"]),
                    "error": 0,
                }
    return found


def print_table(store, rows):
    columns = "Row", "Cases", "Unadapted", "Adapted", "Specialist", "Clear cases", "Recovered"
    columns += "Over 5% worse", "More steps", "Randomised", "Simulator steps", "CPU seconds"
    print("|", " | ".join(columns), "|\n" + "| --- " * len(columns) + "|")
    for row in rows:
        results = store.results(f"adapted.{row}.*")
        for env in dict.fromkeys(each["env"] for each in results):
            found = [each for each in results if each["env"] == env]
            print("|", " | ".join(cells(store, row, env, found)), "|")


def cells(store, row, env, found):
    def column(key, part="return"):
        return np.array([each[key][part] for each in found])

    before, after = column("before"), column("after")
    known = [specialists(store).get((env, each["system"]), {}) for each in found]
    best, errors = (np.array([each.get(k, np.nan) for each in known]) for k in ("return", "error"))
    luck = 2 * np.hypot(column("before", "error"), errors)
    clear = best - before > np.maximum(CLEAR * np.abs(before), luck)
    recovered = (
        (after - before)[clear].sum() / (best - before)[clear].sum() if clear.any() else None
    )
    others = [store.results(f"{label}.{row}.*") for label in ("more-steps", "randomised")]
    return [
        f"{row}: {env}",
        str(len(found)),
        *(f"{x.mean():.4g}" for x in (before, after, best)),
        str(clear.sum()),
        "–" if recovered is None else f"{recovered:.0%}",
        str((after < before - 0.05 * np.abs(before)).sum()),
        *(f"{np.mean([x['returns'] for x in each]):.4g}" if each else "–" for each in others),
        f"{np.mean([each['steps'] for each in found]):,.0f}",
        f"{np.mean([each['seconds'] for each in found]):.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--only", choices=("specialists", "adapting"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ps.SearchWarning)
    store, jobs = Store(arguments.folder), []
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for row in arguments.rows if arguments.seeds else ():
        cases = ROWS[row]()
        jobs += [partial(unadapted, store, case[0], seed) for seed in seeds for case in cases]
        if arguments.only != "adapting" and row not in ("hopeless", "ant", "halfcheetah"):
            jobs += [partial(specialist, store, case) for case in cases]
        if arguments.only != "specialists":
            jobs += [partial(adapted, store, row, case, seed) for seed in seeds for case in cases]
            if row.startswith("mismatch"):
                jobs += [partial(controls, store, row, cases, seed) for seed in seeds]
    store.run(jobs)
    print_table(store, arguments.rows)


if __name__ == "__main__":
    main()
