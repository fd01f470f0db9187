"""Steps a second of several contestants, in rounds, while the others sleep."""

import atexit
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from statistics import median
from typing import NamedTuple

from parts.harness import OPTIONS, invocation, scaled

SECONDS = 2  # the shortest run that counts, at a scale of 1
TRIAL_SHARE = 0.4  # of that, for the run that tells which of a peer's set-ups is the fastest


class Process:
    """A contestant that answers requests, as `contestants/serving.py` describes."""

    def __init__(self, script, order):
        self.script, pipes = script, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(invocation(script, order), text=True, **pipes)
        atexit.register(self.process.communicate)  # it ends when its input is closed

    def ask(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            sys.exit(f"{self.script} failed on {request}")
        return json.loads(answer)


@cache
def _process(script, order):
    return Process(script, json.loads(order))


class Setup(NamedTuple):
    """One way in which a contestant can do a piece of work."""

    name: str
    process: Process
    work: dict

    def rate(self, seconds):
        rate = self.process.ask("run", self.work, seconds)
        print(f"{self.process.script}, {self.name}, {seconds:g} s: {rate:,.0f}", file=sys.stderr)
        return rate


class Result(NamedTuple):
    rate: float  # the median of the rounds
    setup: str


def setup(script, work, name="", **order):
    """Set-ups with the same script and `order`, such as `core=0`, share one process."""
    work = work | {"steps": scaled(work["steps"])}
    return Setup(name, _process(script, json.dumps(order)), work)


def ours(work):
    return [setup("ours", work)]


def prepare(setups):
    """Compile. Nothing is timed meanwhile, so the processes do it side by side."""

    def prepare_in(process):
        for each in setups:
            if each.process is process:
                process.ask("prepare", each.work)

    processes = {each.process for each in setups}
    with ThreadPoolExecutor(len(processes)) as pool:
        list(pool.map(prepare_in, processes))
    return processes


def race(*contestants):
    """A `Result` for each contestant, which is a list of its set-ups. The fastest of them runs."""
    processes = prepare([each for setups in contestants for each in setups])
    seconds = SECONDS * OPTIONS.scale
    chosen = [
        max(setups, key=lambda each: each.rate(TRIAL_SHARE * seconds)) if setups[1:] else setups[0]
        for setups in contestants
    ]
    rounds = [[each.rate(seconds) for each in chosen] for _ in range(OPTIONS.rounds)]
    for process in processes:
        process.ask("close")
    medians = map(median, zip(*rounds, strict=True))
    return [Result(rate, each.name) for rate, each in zip(medians, chosen, strict=True)]
