"""Running a contestant in a process of its own, and printing rows."""

import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from polyspan.cores import usable_cores

BENCHMARKS = Path(__file__).resolve().parents[1]
CORES = usable_cores()
PEERS = BENCHMARKS.parent / ".peers"
PPO = {"lanes": 16, "rollout": 128, "epochs": 4, "minibatches": 4, "widths": [64, 64]}
PPO |= {"features": 4}  # which changes CartPole alone


def use(device):
    os.environ["JAX_PLATFORMS"] = device
    probe = "import jax; print('JAX', jax.__version__, 'on', jax.devices()[0].device_kind)"
    print(output(sys.executable, "-c", probe), end="")


@cache
def peer_python():
    python, marker = PEERS / "bin" / "python", PEERS / "installed.txt"
    wanted = (BENCHMARKS / "peers.txt").read_text()
    if os.environ.get("JAX_PLATFORMS") == "cuda":
        wanted += "jax[cuda13]\n"
    if not marker.exists() or marker.read_text() != wanted:
        venv.create(PEERS, symlinks=True, with_pip=True)
        (draft := PEERS / "wanted.txt").write_text(wanted)
        subprocess.run([python, "-m", "pip", "install", "-qr", draft], check=True)
        draft.replace(marker)
    return python


def output(*command, **variables):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | variables
    )
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def contestant(script, **work):
    """What the script prints last, as JSON. `began` lets it count its own start-up."""
    python = sys.executable if script.startswith(("ours", "floor")) else peer_python()
    path = BENCHMARKS / "contestants" / f"{script}.py"
    order = work | {"began": time.time(), "device": os.environ["JAX_PLATFORMS"]}
    with tempfile.TemporaryDirectory() as empty:  # for the study workers, which use the cache
        cold = {"JAX_COMPILATION_CACHE_DIR": empty} if work.get("study") else {}
        found = json.loads(output(python, path, json.dumps(order), **cold).splitlines()[-1])
    print(script, work, f"{found!s:.200}", file=sys.stderr)
    return found


def on_every_core(script, **work):
    """The results of one pinned process a core, all at once."""
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(lambda core: contestant(script, **work, core=core), range(CORES)))


def command(cache, *words):
    """The seconds that a whole `polyspan` process takes, with that folder of compiled programs."""
    process = sys.executable, "-m", "polyspan", *words
    return timed(output, *process, JAX_COMPILATION_CACHE_DIR=cache)[0]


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
    return f"{rate / 1000:,.{0 if rate >= 1e5 else 1}f}k"


def against(ours, peer):
    return f"{k(peer)} ({ours / peer:.1f}x)"
