"""What the default settings learn on the stock tasks, as a Markdown table.

    python benchmarks/learning.py [PART OF A ROW'S NAME ...]

Each run is appended to results/learning.csv, and is not repeated. Delete that file to start afresh.
"""

import csv
import statistics
import sys
from concurrent.futures import as_completed
from pathlib import Path

import loky

from polyspan.studies.worker import ENVIRONMENT, settle

RESULTS = Path(__file__).parent / "results" / "learning.csv"
CLASSIC = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1")
# name: id, constructor arguments, algorithm, method, seeds, episodes scored
ROWS = {
    "Ant-v5": ("Ant-v5", {}, "ppo", "single", 3, 20),
    **{
        name: (name, {}, "ppo", "single", 5, 20)
        for name in ("Walker2d-v5", "Hopper-v5", "HalfCheetah-v5")
    },
    "LunarLander-v3, discrete": ("LunarLander-v3", {}, "ppo", "span", 3, 50),
    "Maze-v0": ("Maze-v0", {}, "ppo", "single", 5, 100),
    **{
        f"{name}, {method}": (name, {}, "ppo", method, 10, 100)
        for name in CLASSIC
        for method in ("single", "span")
    },
}


def run(row, seed):
    import polyspan as ps

    name, kwargs, algo, method, _, episodes = row
    task = ps.task(name, kwargs=kwargs)
    policy = ps.train(task, algo=algo, method=method, seed=seed, progress=False)
    sample = bool(task.family and task.family.sampled)
    return policy.history.steps, ps.evaluate(policy, task, episodes, seed=seed, sample=sample).mean


def stored():
    with RESULTS.open("a+", newline="") as file:
        file.seek(0)
        return {
            (name, int(seed)): (int(steps), float(mean))
            for name, seed, steps, mean in csv.reader(file)
        }


if __name__ == "__main__":
    wanted = [name for name in ROWS if any(part in name for part in sys.argv[1:] or [""])]
    missing = [
        (name, seed)
        for name in wanted
        for seed in range(ROWS[name][4])
        if (name, seed) not in stored()
    ]
    with loky.ProcessPoolExecutor(initializer=settle, env=ENVIRONMENT) as pool:
        jobs = {pool.submit(run, ROWS[name], seed): (name, seed) for name, seed in missing}
        for job in as_completed(jobs):
            with RESULTS.open("a", newline="") as file:
                csv.writer(file, lineterminator="\n").writerow([*jobs[job], *job.result()])

    print(
        "| Task | Method | Steps | Seeds × episodes | Mean | Worst seed | Best seed |\n"
        + "| --- " * 7
        + "|"
    )
    for name in wanted:
        *_, method, seeds, episodes = ROWS[name]
        steps, means = zip(*(stored()[name, seed] for seed in range(seeds)), strict=True)
        figures = " | ".join(
            f"{f(means):,.{2 if 'Maze' in name else 0}f}" for f in (statistics.mean, min, max)
        )
        label, budget = name.removesuffix(f", {method}"), round(max(steps), -5)
        print(f"| {label} | `{method}` | {budget:,} | {seeds} × {episodes} | {figures} |")
