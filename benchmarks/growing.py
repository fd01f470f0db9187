"""`grow` on HalfCheetah's variants, one at a time and in sequence, beside their specialists.

    python benchmarks/growing.py STUDY FOLDER

STUDY is the folder of `polyspan study benchmarks/results.toml`, whose policies are used. It prints
a Markdown table, and goes on from what FOLDER holds.
"""

import sys
from functools import partial

import numpy as np
from parts.harness import head, row
from store import Store, study_policies

import polyspan as ps

ENV, SEED, EPISODES = "HalfCheetah-v5", 2000, 8
# With the first policy's 2,000,000, the sequence takes under a third of eight specialists' steps.
SEQUENCE_STEPS = 400_000


def score(policy, task):
    return ps.evaluate(policy, task, EPISODES, seed=7).mean


def grown(policy, task):
    return ps.grow(policy, task, seed=SEED, workers=0, progress=False)


def grown_alone(policy, task):
    return {"return": score(grown(policy, task), task)}


def grown_on_the_stock_task(policy, tasks):
    """The control: as many steps, with no sight of the variants."""
    control = grown(policy, ENV)
    return {"returns": [score(control, task) for task in tasks]}


def grown_in_sequence(policy, tasks):
    found = ps.grow(policy, tasks, steps=SEQUENCE_STEPS, seed=SEED, workers=0, progress=False)
    members = [found.at(each["point"]) for each in found.origin["tasks"]]
    return {"anchors": found.domain.anchors, "returns": list(map(score, members, tasks))}


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    study, store = sys.argv[1], Store(sys.argv[2])
    policy = study_policies(study, ENV, "single", by="seed")[str(SEED)]
    specialists = study_policies(study, ENV, "specialist", by="variant")
    tasks = {name: ps.task(ENV, variant=name) for name in specialists}
    alone = [store.result(name, partial(grown_alone, policy, task)) for name, task in tasks.items()]
    sequence = store.result("sequence", partial(grown_in_sequence, policy, [*tasks.values()]))
    control = store.result("control", partial(grown_on_the_stock_task, policy, tasks.values()))
    returns = {
        "Before": [score(policy, task) for task in tasks.values()],
        "An anchor for the stock task": control["returns"],
        "An anchor for each variant": [each["return"] for each in alone],
        f"In sequence, {sequence['anchors']} anchors": sequence["returns"],
        "Specialists": list(map(score, specialists.values(), tasks.values())),
    }
    head("", "Share of the specialists' mean return", *tasks)
    for label, values in returns.items():
        share = np.mean(values) / np.mean(returns["Specialists"])
        row(label, f"{share:.0%}", *(f"{value:,.0f}" for value in values))
