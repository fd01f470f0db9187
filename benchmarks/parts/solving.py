"""Seconds from starting Python, with nothing cached, until a task is solved."""

import math
import statistics
import tempfile

from parts.harness import command, contestant, head, row

PATIENCE = 4  # a peer that runs on the host is stopped at this many times our seconds
RACES = {
    "Pendulum-v1": (-200, 3, ("rejax ppo", "rejax sac", "rejax td3", "sb3 ppo", "sbx sac")),
    "HalfCheetah-v5": (5000, 1, ("sb3 ppo", "sbx ppo", "sbx sac")),
}


def race():
    for env, (goal, seeds, peers) in RACES.items():
        head(f"{env} to {goal:,}", "Seconds", "Return", "Against ours")
        work = {"env": env, "goal": goal}
        ours = show("polyspan", [contestant("ours_solving", **work, seed=n) for n in range(seeds)])
        with tempfile.TemporaryDirectory() as folder:
            whole = command(folder, "train", env, "--out", f"{folder}/run")
        row("`polyspan train`, to the end of its budget", f"{whole:.1f}", "", "")
        for peer in peers:
            library, algo = peer.split()
            script = "solving_rejax" if library == "rejax" else "solving_baselines"
            work |= {"library": library, "algo": algo, "cap": PATIENCE * ours}
            runs = [contestant(script, **work, seed=0)]
            if runs[0]["return"] >= goal or library == "rejax":  # the others ran out of time
                runs += [contestant(script, **work, seed=n) for n in range(1, seeds)]
            show(peer, runs, goal, ours)


def show(name, runs, goal=-math.inf, ours=None):
    """Print the median run. One that never got there counts as the slowest."""
    ranked = [(run["return"] < goal, run["seconds"], run["return"]) for run in runs]
    missed, seconds, reached = statistics.median_high(ranked)
    over = "over " * missed
    row(
        name,
        f"{over}{seconds:.1f}",
        f"{reached:,.0f}",
        f"{over}{seconds / ours:.1f}x" if ours else "",
    )
    return seconds
