"""Tune on two environments, then train the winner and the defaults on seeds that `tune` never saw.

    python benchmarks/tuning.py FOLDER [--steps N] [--seeds N]

It prints a Markdown table, and goes on from what FOLDER holds. It needs the extra `mujoco`, and
Box2D. The search runs on one worker, so that it is the same on any number of cores.
"""

import argparse
from functools import partial

import numpy as np
from parts.harness import head, row
from store import Store

import polyspan as ps
from polyspan.cli.words import nested
from polyspan.training.config import setting_key

ENVS = ("Reacher-v5", "LunarLander-v3")
TRIALS, EPISODES = 20, 20


def scored(env, seed, settings):
    policy = ps.train(env, **settings, seed=seed, workers=0, progress=False)
    return {"return": ps.evaluate(policy, env, EPISODES, seed=seed).mean}


def returns(store, env, name, settings, seeds):
    runs = {f"{env}-{name}-{seed}": partial(scored, env, seed, settings) for seed in range(seeds)}
    return np.array([store.result(*each)["return"] for each in runs.items()])


def with_error(values):
    return f"{np.mean(values):.4g} ± {np.std(values, ddof=1) / len(values) ** 0.5:.2g}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    store, rows = Store(f"{options.folder}/{options.steps}"), []
    for env in ENVS:
        found = ps.tune(env, steps=options.steps, trials=TRIALS, out=store.folder / env, workers=1)
        print(found, flush=True)
        budget = {"steps": options.steps}
        best = budget | nested(found.winner.values, setting_key)
        defaults = returns(store, env, "defaults", budget, options.seeds)
        winner = returns(store, env, "winner", best, options.seeds)
        pruned = sum(trial.state == "pruned" for trial in found.trials)
        chosen = "the winner" if found.confirmed else "the defaults"
        figures = map(with_error, (defaults, winner, winner - defaults))
        rows.append((env, pruned, f"{found.winner.score:.4g}", chosen, *figures))
    head("Environment", "Pruned", "Winner's trial", "Chosen", "Defaults", "Winner", "Difference")
    for cells in rows:
        row(*map(str, cells))
