"""Seconds from starting Python, with nothing cached, until a task is solved."""

import math
import statistics
import tempfile

from parts.harness import command, contestant, head, row

PATIENCE = 2.5  # a peer that runs on the host is stopped at this many times our seconds
RACES = {
    "Pendulum-v1": (-200, 3, ("rejax ppo", "rejax sac", "sb3 ppo", "sbx sac")),
    "HalfCheetah-v5": (5000, 1, ("sb3 ppo", "sbx sac")),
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
            # The first seed picks the set-up: JAX can be faster on one core.
            cores = (None,) if library == "sb3" else (None, 0)
            firsts = {core: contestant(script, **work, core=core, seed=0) for core in cores}
            core = min(firsts, key=lambda core: rank(firsts[core], goal))
            runs = [contestant(script, **work, core=core, seed=n) for n in range(1, seeds)]
            show(peer, [firsts[core], *runs], goal, ours)


def rank(run, goal):
    """A run that never got there comes last, and the nearest of those first."""
    return max(goal - run["return"], 0), run["seconds"], run["return"]


def show(name, runs, goal=-math.inf, ours=None):
    """Print the median run, and return its seconds."""
    shortfall, seconds, reached = statistics.median_high(rank(run, goal) for run in runs)
    over = "over " if shortfall else ""
    row(
        name,
        f"{over}{seconds:.1f}",
        f"{reached:,.0f}",
        f"{over}{seconds / ours:.1f}x" if ours else "",
    )
    return seconds
