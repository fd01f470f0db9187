"""The textbook REINFORCE recipe, as a command and in plain PyTorch."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from parts.harness import command, contestant, head, peer_python, row, timed


def race():
    peer_python()  # installing must not be timed
    with tempfile.TemporaryDirectory() as folder:
        seconds, ours = [], []
        for index, seed in enumerate([0, *range(5)]):  # the first run fills the cache
            words = "train", "CartPole-v1", "--preset", "textbook", "--seed", seed
            seconds.append(command(folder, *words, "--out", f"{folder}/{index}"))
            episodes = np.loadtxt(f"{folder}/{index}/episodes.csv", delimiter=",", skiprows=1)
            ours.append(episodes[:, 1])
    peer_seconds, first = timed(contestant, "textbook_torch", seed=0)
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # the other seeds are not timed
        theirs = [first, *pool.map(lambda n: contestant("textbook_torch", seed=n), range(1, 5))]

    head("Textbook recipe", "Seed 0, whole process", "Its steps", "Last 100 episodes, seeds 0 to 4")
    row("PyTorch", f"{peer_seconds:.1f} s", f"{sum(first):,}", learned(theirs))
    for label, each in zip(("nothing cached", "cached"), seconds, strict=False):
        took = f"{each:.1f} s ({peer_seconds / each:.0f}x)"
        row(f"polyspan, {label}", took, f"{ours[0].sum():,.0f}", learned(ours[1:]))


def learned(runs):
    last = [np.mean(returns[-100:]) for returns in runs]
    return f"{np.mean(last):.0f} ({', '.join(f'{each:.0f}' for each in last)})"
