"""A contestant that stays alive, so that it starts and compiles once for all its rounds.

It reads one JSON request a line and answers each. Between requests it sleeps.
"""

import json
import os
import sys
import time
from contextlib import ExitStack


def serve(prepared):
    """`prepared(work)` is a context manager that compiles, and gives a function `run`.

    `run(seconds)` works for at least about that long, and returns its steps a second.
    """
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not pass for an answer
    runs = {}
    with ExitStack() as closing:
        for line in sys.stdin:
            answer = None
            match json.loads(line):
                case ["prepare", work]:
                    runs[str(work)] = closing.enter_context(prepared(work))
                case ["run", work, seconds]:
                    answer = runs[str(work)](seconds)
                case ["close"]:
                    runs.clear()
                    closing.close()
            print(json.dumps(answer), file=answers, flush=True)


def repeating(advance):
    """The `run` that calls `advance` again and again. That returns how many steps it took."""
    advance()  # compiles

    def run(seconds):
        steps, start = 0, time.perf_counter()
        while True:
            steps += advance()
            if (elapsed := time.perf_counter() - start) >= seconds:
                return steps / elapsed

    return run
