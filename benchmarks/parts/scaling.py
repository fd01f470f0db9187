"""What ten times the work costs in time and in memory."""

import sys

from parts.harness import head, output, row

# The first call compiles. Workers count once they have ended, which they do with their study.
MEASURE = """
import resource, time, polyspan as ps
def variants(n):
    return [ps.task("Pendulum-v1", mass=1 + i / 100) for i in range(n)]
study = dict(methods=["span"], steps=50_000, progress=False)
for n in ({first}, {n}):
    start = time.perf_counter()
    {call}
everyone = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
peaks = (resource.getrusage(who).ru_maxrss for who in everyone)
print(time.perf_counter() - start, max(peaks) // 1024)
"""
WORK = {
    "steps of Pendulum-v1": (100_000, 'ps.train("Pendulum-v1", steps=n, progress=False)'),
    "steps of CartPole-v0": (20_000, 'ps.train("CartPole-v0", steps=n, progress=False)'),
    "steps of HalfCheetah-v5": (20_000, 'ps.train("HalfCheetah-v5", steps=n, progress=False)'),
    "seeds of a study": (2, 'ps.study("Pendulum-v1", seeds=n, variants=variants(2), **study)'),
    "variants of a study": (3, 'ps.study("Pendulum-v1", seeds=2, variants=variants(n), **study)'),
}


def tenfold():
    head("Work", "Seconds", "At ten times", "Peak MB", "At ten times")
    for label, (count, call) in WORK.items():
        scripts = (MEASURE.format(first=count, n=n, call=call) for n in (count, 10 * count))
        (short, small), (long, large) = (output(sys.executable, "-c", x).split() for x in scripts)
        short, long = float(short), float(long)
        row(f"{count:,} {label}", f"{short:.2f}", f"{long:.2f} ({long / short:.1f}x)", small, large)
