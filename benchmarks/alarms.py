"""The monitor's false alarms on systems that do not change, and its delay on those that do.

    python benchmarks/alarms.py STUDY

STUDY is the folder of `polyspan study benchmarks/results.toml`, whose `span` policies are used.
"""

import sys

import numpy as np
from store import study_policies

import polyspan as ps

CHANGES = {
    "CartPole-v1": ("force-x0.1", "pole-length-x2"),
    "Acrobot-v1": ("link-mass-x1.5", "link-length-x1.5", "inertia-x1.5"),
    "Pendulum-v1": ("mass-x1.5", "length-x1.5"),
}
UNCHANGED, SERVICE = 10_000, 1000  # episodes: for each policy, for each monitor
ROUNDS, BEFORE, AFTER = 10, 50, 100  # for each policy and change


def returns(policy, task, episodes, seed):
    return ps.evaluate(policy, task, episodes, seed=seed, num_envs=2000).returns


def alarms(policy, values):
    monitor = ps.Monitor(policy)
    for value in values.tolist():
        monitor.tell(value)
    return monitor.alarms


def delays(policy, before, after):
    """The episodes from the change to the next alarm, in each round."""
    for old, new in zip(before.reshape(-1, BEFORE), after.reshape(-1, AFTER), strict=False):
        since = [at - BEFORE for at in alarms(policy, np.append(old, new)) if at > BEFORE]
        yield min(since, default=np.inf)


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    print(*(f"| {' | '.join(map(str, line))} |" for line in lines), "", sep="\n")


def shown(delay):
    return f"{delay:.0f}" if delay <= AFTER else f"over {AFTER}"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    unchanged, changed = [], []
    for name, variants in CHANGES.items():
        trained = [*study_policies(sys.argv[1], name, "span", by="seed").values()]
        stock = [returns(policy, name, UNCHANGED, seed) for seed, policy in enumerate(trained)]
        false = sum(
            len(alarms(policy, service))
            for policy, values in zip(trained, stock, strict=True)
            for service in values.reshape(-1, SERVICE)
        )
        spread = " / ".join(f"{x:.0f}" for x in np.percentile(stock, [0, 50, 100]))
        unchanged.append([name, spread, f"{np.size(stock):,}", false])
        for variant in variants:
            task = ps.task(name, variant=variant)
            after = [
                returns(policy, task, ROUNDS * AFTER, len(trained) + seed)
                for seed, policy in enumerate(trained)
            ]
            waits = np.concatenate(
                [[*delays(*case)] for case in zip(trained, stock, after, strict=True)]
            )
            means = f"{np.mean(stock):.0f} → {np.mean(after):.0f}"
            noticed = f"{np.isfinite(waits).sum()} of {len(waits)}"
            typical, slow = np.quantile(waits, [0.5, 0.9], method="inverted_cdf")
            changed.append([f"{name}, {variant}", means, noticed, shown(typical), shown(slow)])
    table(["Task", "Worst / median / best return", "Episodes", "False alarms"], unchanged)
    table(
        ["Change", "Mean return", f"Noticed within {AFTER}", "Median delay", "90th percentile"],
        changed,
    )
