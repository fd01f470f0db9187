"""Results in a folder, so that a long benchmark can be stopped and go on.

Several processes may share the folder. Each takes the jobs that no other is working on.
"""

import csv
import json
import sys
import time
from pathlib import Path

import filelock

import polyspan as ps


def study_policies(study, task, method, by):
    """A method's policies in the folder of results.toml's study, `by` "seed" or by "variant"."""
    with (Path(__file__).parent / "results" / "results.csv").open(newline="") as file:
        lines = [x for x in csv.DictReader(file) if (x["task"], x["method"]) == (task, method)]
    files = {line[by]: line["policy"] for line in lines}
    return {key: ps.load(Path(study, file)) for key, file in files.items()}


class Busy(Exception):
    """Another process is working on something that this job needs."""


class Store:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)

    def result(self, name, compute):
        """What `compute` returns, as JSON, with the CPU `seconds` that it took."""
        path = self.folder / f"{name}.json"

        def write():
            began = time.process_time()
            found = compute()
            path.write_text(json.dumps(found | {"seconds": time.process_time() - began}))
            print(name, path.read_text(), file=sys.stderr)

        self._once(path, write)
        return json.loads(path.read_text())

    def results(self, pattern):
        return [
            json.loads(path.read_text()) for path in sorted(self.folder.glob(f"{pattern}.json"))
        ]

    def run(self, jobs):
        """Run each function, and come back to those that had to wait."""
        while jobs:
            waiting = []
            for job in jobs:
                try:
                    job()
                except Busy:
                    waiting.append(job)
            jobs = waiting
            time.sleep(2 * bool(jobs))

    def _once(self, path, write):
        try:
            with filelock.FileLock(f"{path}.lock", timeout=0):
                if not path.exists():
                    write()
        except filelock.Timeout:
            raise Busy from None
