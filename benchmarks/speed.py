"""Time polyspan beside its peers, one contestant at a time, and print Markdown tables.

The peers are installed into .peers/ on first use, and RLtools needs g++. Each is tried in several
set-ups, and its fastest counts. Every single timing goes to standard error. Leave the machine idle
meanwhile.
"""

import argparse
import compileall
import sys
import time
from pathlib import Path

from parts import (
    commands,
    compiled,
    harness,
    host,
    networks,
    sac,
    scaling,
    solving,
    starting,
    textbook,
)

MAIN = {
    "rejax": compiled.beside_rejax,
    "rltools": compiled.beside_rltools,
    "sizes": compiled.sizes,
    "faults": compiled.faults,
    "factory": host.beside_rltools,
    "host": host.beside_baselines,
    "networks": networks.rates,
    "sac": sac.rates,
    "study": commands.study,
    "starting": starting.times,
    "seeds": compiled.seeds,
}
FURTHER = {
    "more-sizes": compiled.more_sizes,
    "methods": compiled.methods,
    "network-returns": networks.returns,
    "sac-pendulum": sac.pendulum_returns,
    "sac-cheetah": sac.cheetah_returns,
    "solving": solving.race,
    "textbook": textbook.race,
    "commands": commands.times,
    "scaling": scaling.tenfold,
}
PARTS = MAIN | FURTHER

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "parts", nargs="*", help=f"by default {', '.join(MAIN)}; there are also {', '.join(FURTHER)}"
)
parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where all train")
parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of so many")
parser.add_argument("--scale", type=float, default=1, help="a factor on the steps of every run")
parser.add_argument("--baseline", type=Path, help="another checkout, for the part `starting`")
options = parser.parse_args(namespace=harness.OPTIONS)
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"there is no part {min(unknown)}")
if options.rounds < 1 or not options.scale > 0:
    parser.error("--rounds and --scale must be positive")
if options.baseline and not (options.baseline / "src" / "polyspan").is_dir():
    parser.error(f"{options.baseline} is not a checkout of polyspan")

harness.use(options.device)
harness.peer_python()  # installing must not be timed
for checkout in filter(None, (harness.BENCHMARKS.parent, options.baseline)):
    compileall.compile_dir(checkout / "src", quiet=1)  # as pip does when it installs a package
for name in options.parts or MAIN:
    began = time.perf_counter()
    PARTS[name]()
    print(f"The part {name} took {time.perf_counter() - began:.0f} s.", file=sys.stderr)
