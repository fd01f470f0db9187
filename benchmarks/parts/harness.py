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
from types import SimpleNamespace

from polyspan.cores import usable_cores

BENCHMARKS = Path(__file__).resolve().parents[1]
CORES = usable_cores()
PEERS = (BENCHMARKS.parent / ".peers").resolve()
PPO = {"num_envs": 16, "rollout_steps": 128, "epochs": 4, "minibatches": 4, "widths": [64, 64]}
PPO |= {"features": 4}  # the size of an observation; only CartPole's can be changed
OPTIONS = SimpleNamespace(rounds=3, scale=1.0, baseline=None)  # speed.py's flags set these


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


def scaled(steps):
    return max(round(steps * OPTIONS.scale), 1)


def invocation(script, order):
    """The command that starts a contestant. `began` lets it count its own start-up."""
    python = sys.executable if script.startswith(("ours", "floor")) else peer_python()
    order = order | {"began": time.time(), "device": os.environ["JAX_PLATFORMS"]}
    return python, BENCHMARKS / "contestants" / f"{script}.py", json.dumps(order)


def contestant(script, **work):
    """What the script prints last, as JSON, when it runs with nothing cached."""
    with tempfile.TemporaryDirectory() as empty:  # for a study's workers, which use the cache
        cold = {"JAX_COMPILATION_CACHE_DIR": empty} if script == "ours" else {}
        found = json.loads(output(*invocation(script, work), **cold).splitlines()[-1])
    print(script, work, f"{found!s:.200}", file=sys.stderr)
    return found


def on_every_core(script, **work):
    """The results of one pinned process a core, all at once."""
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(lambda core: contestant(script, **work, core=core), range(CORES)))


def command(cache, *words, checkout=None):
    """The seconds that a whole `polyspan` process takes, with that folder of compiled programs.

    It is the installed polyspan, unless another `checkout` is given.
    """
    process = sys.executable, "-m", "polyspan", *words
    variables = {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    variables |= {"PYTHONPATH": str(checkout / "src")} if checkout else {}
    return timed(output, *process, **variables)[0]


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
    return f"{k(peer)} ({ours / peer:.2f}x)"
