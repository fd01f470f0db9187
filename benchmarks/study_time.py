"""How much of a small study goes to anything but training.

    python benchmarks/study_time.py

It runs on one worker, so that the trainings' times add up to a part of the whole, and then on all
cores. Each figure is the median of three runs.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STUDY = "study CartPole-v1 --methods single span --seeds 2"


def run(cache, *flags):
    """The seconds of the whole command, and those of its trainings."""
    with tempfile.TemporaryDirectory() as out:
        line = [sys.executable, "-m", "polyspan", *STUDY.split(), "--out", out, *flags]
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        start = time.perf_counter()
        subprocess.run(line, env=variables, check=True, capture_output=True)
        whole = time.perf_counter() - start
        results = [json.loads(path.read_bytes())["result"] for path in Path(out).glob("results/*")]
    return whole, sum(result.get("seconds", 0) for result in results)


print("| Workers | Compile cache | Whole command, s | Its trainings, s | Ratio |")
print("| --- | --- | ---: | ---: | ---: |")
for workers, flags in (("1", ["--workers", "1"]), ("one a core", [])):
    times = {"empty": [], "full": []}
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            for runs in times.values():
                runs.append(run(cache, *flags))
    for state, runs in times.items():
        whole, trainings = map(statistics.median, zip(*runs, strict=True))
        print(f"| {workers} | {state} | {whole:.1f} | {trainings:.1f} | {whole / trainings:.2f} |")
