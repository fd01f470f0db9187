"""How often a search picks a worse member when every trial has a start of its own.

    python benchmarks/noisy_search.py STUDY_FOLDER

It searches with each `span` policy of the study on each variant of the classic tasks.
"""

import csv
import sys
import warnings
from pathlib import Path

import numpy as np

import polyspan as ps

TASKS = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1")
TRIALS, SCORE_EPISODES = 10, 200


def gain(policy, variant, strategy, seed):
    search = ps.Search(policy, TRIALS, strategy=strategy)
    while not search.done:
        trial = search.ask()
        start = 1 + seed * TRIALS + trial.number
        search.tell(trial, ps.evaluate(trial.policy, variant, 1, seed=start).mean)
    if np.array_equal(search.best.point, policy.point):
        return 0.0
    after, before = (ps.evaluate(p, variant, SCORE_EPISODES).mean for p in (search.best, policy))
    return after - before


def main(folder):
    warnings.simplefilter("ignore", ps.SearchWarning)
    with (folder / "results.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["method"] == "span"]
    print("| Task | Strategy | Searches | Worse than unadapted | Mean gain |")
    print("| --- | --- | ---: | ---: | ---: |")
    for task in TASKS:
        paths = dict.fromkeys(row["policy"] for row in rows if row["task"] == task)
        cases = [
            (ps.load(folder / path), ps.task(task, variant=variant))
            for path in paths
            for variant in ps.task(task).family.variants
        ]
        for strategy in ("bayes", "cautious", "grid"):
            gains = np.array([gain(*case, strategy, seed) for seed, case in enumerate(cases)])
            cells = task, f"`{strategy}`", len(gains), (gains < 0).sum(), f"{gains.mean():.1f}"
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
