"""Time polyspan beside its peers, one contestant at a time, and print Markdown tables.

The peers are installed into .peers/ on first use. Each is tried in several set-ups, and its fastest
counts. Leave the machine idle meanwhile.
"""

import argparse

from parts import commands, compiled, harness, host, scaling, solving, textbook

PARTS = {
    "compiled": compiled.headline,
    "sizes": compiled.sizes,
    "methods": compiled.methods,
    "seeds": compiled.seeds,
    "host": host.rates,
    "solving": solving.race,
    "textbook": textbook.race,
    "commands": commands.times,
    "scaling": scaling.tenfold,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where all train")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"there is no part {min(unknown)}")
harness.use(arguments.device)
for name in arguments.parts or PARTS:
    PARTS[name]()
