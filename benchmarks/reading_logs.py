"""How long a CSV log at 1 kHz takes to read and resample, beside `numpy.loadtxt` on the same file.

Run: python benchmarks/reading_logs.py [MINUTES ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import polyspan as ps
from polyspan.recordings.reading import read_logs

SPACES = ps.Space.box([-9] * 5, 9), ps.Space.box([-9] * 2, 9)
HEADER = "time,obs_0,obs_1,obs_2,obs_3,obs_4,action_0,action_1"


def cpu_seconds(function, *arguments, **options):
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


if __name__ == "__main__":
    print("minutes      MB  polyspan (s)  loadtxt (s)")
    for minutes in map(float, sys.argv[1:] or [6, 60]):
        rows = int(minutes * 60_000)
        table = np.c_[np.arange(rows) / 1000, np.random.default_rng(0).normal(size=(rows, 7))]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "log.csv"
            np.savetxt(path, table, fmt="%.7g", delimiter=",", header=HEADER)
            ours = cpu_seconds(read_logs, path, *SPACES, dt=0.02)
            numpy = cpu_seconds(np.loadtxt, path, delimiter=",")
            print(f"{minutes:7g} {path.stat().st_size / 1e6:7.0f} {ours:13.2f} {numpy:12.2f}")
