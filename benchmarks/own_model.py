"""Training on a copy of Hopper's model beside the built-in task: python benchmarks/own_model.py"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import polyspan as ps

STEPS, REPEATS = 200_000, 3

with tempfile.TemporaryDirectory() as folder:
    stock = ps.task("Hopper-v5")
    copy = shutil.copy(stock.family.model, Path(folder, "my_hopper.xml"))
    tasks = {"built in": stock, "own model": ps.task("Hopper-v5", model=copy)}
    rates = {name: [] for name in tasks}
    for repeat in range(REPEATS + 1):
        for name, task in tasks.items():
            start = time.perf_counter()
            ps.train(task, steps=STEPS, method="single")
            if repeat:  # the first round compiles
                rates[name].append(STEPS / (time.perf_counter() - start))

built_in, own = map(statistics.median, rates.values())
print(f"built in {built_in:,.0f} steps/s, own model {own:,.0f} steps/s: {own / built_in:.2f}x")
