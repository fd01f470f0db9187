"""Time polyspan beside its peers, one contestant at a time, and print Markdown tables.

    python benchmarks/speed.py [compiled] [host] [textbook] [commands] [memory]

The peers are installed into .peers/ on first use. Each is tried in several set-ups, and its fastest
counts. Leave the machine idle meanwhile.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
PEERS = HERE.parent / ".peers"
PEER_PYTHON = PEERS / "bin" / "python"
ROUNDS = 3  # of the compiled rows, whose timings vary most


def install_peers():
    wanted, marker = (HERE / "peers.txt").read_text(), PEERS / "installed.txt"
    if not marker.exists() or marker.read_text() != wanted:
        venv.create(PEERS, symlinks=True, with_pip=True)
        subprocess.run([PEER_PYTHON, "-m", "pip", "install", "-qr", HERE / "peers.txt"], check=True)
        marker.write_text(wanted)


def output(*command, **variables):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | variables
    )
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def contestant(script, *arguments):
    python = sys.executable if script in ("ours", "bare_mujoco") else PEER_PYTHON
    found = json.loads(
        output(python, HERE / "contestants" / f"{script}.py", *arguments).splitlines()[-1]
    )
    if isinstance(found, dict):
        print(script, *arguments, {k: round(v) for k, v in found.items()}, file=sys.stderr)
    return found


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def head(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def k(rate):
    return f"{rate / 1000:.3g}k"


def compiled():
    head("CartPole rollout", "`single`", "rejax", "rejax on one core", "SB3", "`lop`", "`span`")
    for size in ((16, 128), (256, 32)):
        rounds = [
            contestant("ours", "CartPole-v1", *size, 2**20, "single", "lop", "span")
            | contestant("with_rejax", "CartPole-v1", *size, 2**19)
            | contestant("with_rejax", "CartPole-v1", *size, 2**19, "pinned")
            for _ in range(ROUNDS)
        ]
        rates = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
        sb3, ours = (
            max(contestant("with_baselines", "CartPole-v1", *size, 2**15, "sb3").values()),
            rates["single"],
        )
        peers = (
            f"{k(rate)} ({ours / rate:.1f}x)"
            for rate in (rates["all cores"], rates["one core"], sb3)
        )
        own = (f"{k(rates[name])} ({rates[name] / ours:.2f})" for name in ("lop", "span"))
        row("{}×{}".format(*size), k(ours), *peers, *own)


def host():
    head("Environment", "polyspan", "SB3", "SBX", "Against the faster", "Bare `mujoco.batch`")
    for name, steps in (
        ("make:CartPole-v1", 2**15),
        ("LunarLander-v3", 2**14),
        ("HalfCheetah-v5", 2**14),
        ("Ant-v5", 2**13),
    ):
        # More steps, since our start-up is timed and the peers' is not.
        ours = contestant("ours", name, 16, 128, 8 * steps, "single")["single"]
        peers = [
            max(contestant("with_baselines", name, 16, 128, steps, peer).values())
            for peer in ("sb3", "sbx")
        ]
        limit = ""
        if name.endswith("-v5"):
            bare = contestant("bare_mujoco", name, 16, 4 * steps)["all cores"]
            limit = f"{k(bare)} (we reach {ours / bare:.0%})"
        label = name.replace("make:", "A factory of ")
        row(label, k(ours), *map(k, peers), f"{ours / max(peers):.1f}x", limit)


def polyspan(cache, *words):
    return timed(output, sys.executable, "-m", "polyspan", *words, JAX_COMPILATION_CACHE_DIR=cache)[
        0
    ]


def textbook():
    with tempfile.TemporaryDirectory() as folder:
        seconds, ours = [], []
        for index, seed in enumerate([0, *range(5)]):  # the first run fills the cache
            words = "train", "CartPole-v1", "--preset", "textbook", "--seed", seed
            seconds.append(polyspan(folder, *words, "--out", f"{folder}/{index}"))
            ours.append(
                np.loadtxt(f"{folder}/{index}/episodes.csv", delimiter=",", skiprows=1)[:, 1]
            )
    peer_seconds, first = timed(contestant, "textbook_torch", 0)
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # the other seeds are not timed
        theirs = [first, *pool.map(lambda seed: contestant("textbook_torch", seed), range(1, 5))]

    def learned(runs):
        last = [np.mean(returns[-100:]) for returns in runs]
        return f"{np.mean(last):.0f} ({', '.join(f'{each:.0f}' for each in last)})"

    head("Textbook recipe", "Seed 0, whole process", "Its steps", "Last 100 episodes, seeds 0 to 4")
    row("PyTorch", f"{peer_seconds:.1f} s", f"{sum(first):,}", learned(theirs))
    for label, each in zip(("nothing cached", "cached"), seconds, strict=False):
        took = f"{each:.1f} s ({peer_seconds / each:.0f}x)"
        row(f"polyspan, {label}", took, f"{ours[0].sum():,.0f}", learned(ours[1:]))


def commands():
    head("Whole process, seconds", "Nothing cached", "Cached")
    with tempfile.TemporaryDirectory() as folder:
        for task in ("CartPole-v1", "Acrobot-v1", "Pendulum-v1"):
            for method in ("single", "span"):
                cache, words = f"{folder}/{task}-{method}", ("train", task, "--method", method)
                seconds = [polyspan(cache, *words, "--out", f"{cache}-{run}") for run in (0, 1)]
                row(f"`{' '.join(words)}`", *(f"{each:.1f}" for each in seconds))
        for words in (("adapt", f"{cache}-0"), ("evaluate", f"{cache}-0"), ("--help",)):
            row(f"`{words[0]}`", f"{polyspan(cache, *words):.1f}", "compiles nothing")


def memory():
    script = (
        "import resource, sys, polyspan as ps;"
        "ps.train(sys.argv[1], steps=int(sys.argv[2]), progress=False);"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    head("Peak memory with defaults", "Steps", "MB", "MB at ten times the steps")
    for name, steps in (
        ("Pendulum-v1", 200_000),
        ("CartPole-v0", 50_000),
        ("HalfCheetah-v5", 50_000),
    ):
        peaks = [
            int(output(sys.executable, "-c", script, name, n)) // 1024 for n in (steps, 10 * steps)
        ]
        row(name, f"{steps:,}", *peaks)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (compiled, host, textbook, commands, memory)}
    chosen = sys.argv[1:] or list(parts)
    if set(chosen) - set(parts):
        sys.exit(__doc__)
    if set(chosen) & {"compiled", "host", "textbook"}:
        install_peers()
    for name in chosen:
        parts[name]()
