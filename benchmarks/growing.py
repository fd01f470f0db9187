"""`span` and `grow` against `single`, domain randomisation and specialists, at equal steps.

    python benchmarks/growing.py FOLDER [ROW ...] [--seeds N]

Share the folder with adapting.py, whose policies and specialists it uses again. It can be stopped
and started again, and several processes may share the folder. The results end in its growing.jsonl.
"""

import argparse
import json
import warnings
from dataclasses import replace
from functools import partial

import adapting
import numpy as np
from adapting import CLASSIC, FIRST_SEED, score, unadapted
from store import Store

import polyspan as ps

CHEETAH, HOPPER, PENDULUM = "HalfCheetah-v5", "Hopper-v5", "Pendulum-v1"
PARTS = dict.fromkeys(("foot", "shin", "thigh", "torso"), (0.75, 1.25))
COVERING = {
    PENDULUM: dict(mass=(0.67, 1.5), length=(0.5, 1.5)),
    CHEETAH: dict(gravity=(0.5, 1.5), friction=(0.5, 1.5), **PARTS),
}
WIDE = dict.fromkeys(("gravity", "friction", "torso"), (0.5, 2))
SEQUENCE = (
    *("foot-x1.25", "shin-x0.75", "thigh-x1.25", "torso-x0.75"),
    *("gravity-x0.75", "gravity-x1.25", "friction-x0.5", "friction-x1.5"),
)
# With the first policy's 2,000,000, the sequence takes under a third of eight specialists' steps.
SEQUENCE_STEPS = 400_000


def named_variants(env):
    return [ps.task(env, variant=name) for name in ps.task(env).family.variants]


def searched(policy, systems, seed):
    """The return on each system after the benchmark's K trials."""
    returns = []
    for system in systems:
        found = policy
        if policy.domain.anchors > 1:
            found = ps.adapt(policy, system, system.family.trials, seed=seed).policy
        returns.append(score(found, system)["return"])
    return {"returns": returns}


def compare(store, row, env, systems, policies, seed):
    """Each of the `policies` is a function that gives one."""
    for label, make in policies.items():
        name = f"growing.{row}.{env}.{label}.{seed}"
        store.result(name, lambda make=make: searched(make(), systems, seed))


def trained(store, name, task, method, seed):
    train = partial(ps.train, task, method=method, seed=seed, progress=False)
    return partial(store.policy, f"{name}.{seed}", train)


def one_environment(store, env, seed):
    """The ablations of `span` are parts of the same subspace, so they need no training."""

    def span(keep=None):
        policy = unadapted(store, env, seed)
        return policy if keep is None else part_of(policy, np.array(keep, float).T)

    policies = {
        "single": trained(store, f"{env}.single", env, "single", seed),
        "span": span,
        "span unadapted": partial(span, [[0.5, 0.5, 0]]),
        "span with only the velocity anchors": partial(span, [[1, 0, 0], [0, 1, 0]]),
        "span with only the grown anchor": partial(span, [[0.5, 0.5, 0], [0, 0, 1]]),
    }
    compare(store, "one", env, named_variants(env), policies, seed)


def part_of(policy, points):
    """The subspace that the members at `points` span, standing at the unadapted member."""
    point = np.linalg.lstsq(points, policy.point, rcond=None)[0].round(9)
    actor, domain = policy.members(points), ps.Simplex(points.shape[1])
    return replace(policy, actor=actor, domain=domain, point=point)


def with_ranges(row, ranges, store, env, seed):
    task = ps.task(env, **ranges.get(env, ranges))
    span = trained(store, f"{env}.{row}.span", task, "span", seed)
    policies = {
        "span": span,
        "span unadapted": lambda: part_of(span(), span().point[:, None]),
        "single": trained(store, f"{env}.single", env, "single", seed),
        "randomised": trained(store, f"{env}.{row}.single", task, "single", seed),
    }
    systems = named_variants(env) if row == "covering" else task.drawn(12, seed=77).systems
    compare(store, row, env, systems, policies, seed)


def grown(store, env, seed, sequence=False):
    policy = trained(store, f"{env}.single", env, "single", seed)()
    tasks = [ps.task(env, variant=name) for name in SEQUENCE]

    def each_alone(task):
        found = ps.grow(policy, task, seed=seed, progress=False)
        return {"before": score(policy, task)["return"], "returns": [score(found, task)["return"]]}

    def in_sequence():
        found = ps.grow(policy, tasks, steps=SEQUENCE_STEPS, seed=seed, progress=False)
        members = [found.at(each["point"]) for each in found.origin["tasks"]]
        returns = [
            score(member, task)["return"] for member, task in zip(members, tasks, strict=True)
        ]
        return {"anchors": found.domain.anchors, "returns": returns}

    if sequence:
        store.result(f"growing.sequence.{env}.grow.{seed}", in_sequence)
        return
    store.result(f"growing.grow.{env}.on the stock task.{seed}", partial(each_alone, ps.task(env)))
    for name, task in zip(SEQUENCE, tasks, strict=True):
        store.result(f"growing.grow.{env}.on a variant.{seed}-{name}", partial(each_alone, task))


ROWS = {
    "one-classic": [(one_environment, env) for env in CLASSIC],
    "covering-pendulum": [(partial(with_ranges, "covering", COVERING), PENDULUM)],
    "one-halfcheetah": [(one_environment, CHEETAH)],
    "covering-halfcheetah": [(partial(with_ranges, "covering", COVERING), CHEETAH)],
    "wide-halfcheetah": [(partial(with_ranges, "wide", WIDE), CHEETAH)],
    "wide-hopper": [(partial(with_ranges, "wide", WIDE), HOPPER)],
    "grow": [(grown, CHEETAH)],
    "sequence": [(partial(grown, sequence=True), CHEETAH)],
}


def print_table(store):
    print("| Row | Task | Policy | Runs | Mean return | Each run |\n" + "| --- " * 6 + "|")
    names = (path.name.rsplit(".", 2)[0] for path in sorted(store.folder.glob("growing.*.json")))
    for name in dict.fromkeys(name.partition(".1")[0] for name in names):
        means = [np.mean(each["returns"]) for each in store.results(f"{name}.*")]
        each = ", ".join(f"{mean:.4g}" for mean in means)
        cells = *name.split(".")[1:], str(len(means)), f"{np.mean(means):.4g}", each
        print("|", " | ".join(cells), "|")
    best = adapting.specialists(store)
    print("\nSpecialists of the sequence:", np.mean([best[CHEETAH, v]["return"] for v in SEQUENCE]))


def write_results(store):
    with (store.folder / "growing.jsonl").open("w") as file:
        for path in sorted(store.folder.glob("growing.*.json")):
            print(json.dumps({"name": path.stem} | json.loads(path.read_text())), file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ps.SearchWarning)
    store, first = Store(arguments.folder), arguments.first_seed
    store.run(
        [
            partial(job, store, env, seed)
            for seed in range(first, first + arguments.seeds)
            for row in arguments.rows
            for job, env in ROWS[row]
        ]
    )
    write_results(store)
    print_table(store)


if __name__ == "__main__":
    main()
