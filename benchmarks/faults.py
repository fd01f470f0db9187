"""The rate of stepping a task in NumPy with faults or ranges, as a share of the plain task's.

python benchmarks/faults.py [TASK ...]
"""

import sys
import time
from statistics import median

import numpy as np

import polyspan as ps

NUM_ENVS, STEPS, REPEATS = 16, 400, 5
CHANGES = {
    "noise": {"faults": [ps.NoisySensors(0.01)]},
    "delay": {"faults": [ps.DelayedActuators(2)]},
    "gain": {"faults": [ps.WeakActuators(0.8)]},
    "noise and delay": {"faults": [ps.NoisySensors(0.01), ps.DelayedActuators(2)]},
    "range of delay": {"faults": [ps.DelayedActuators(ps.Range(0, 3))]},
    "range of gravity": {"gravity": ps.Range(0.5, 2)},
}


def cpu_seconds(task: ps.Task) -> float:
    with task.open(NUM_ENVS, randomise=True) as envs:
        envs.reset(np.arange(NUM_ENVS), range(NUM_ENVS))
        actions, active = np.zeros((envs.action_space.width, NUM_ENVS)), np.ones(NUM_ENVS, bool)
        start = time.process_time()
        for _ in range(STEPS):
            step = envs.step(actions, active)
            if (ended := np.flatnonzero(step.terminated | step.truncated)).size:
                envs.reset(ended)
        return time.process_time() - start


if __name__ == "__main__":
    for name in sys.argv[1:] or ["Pendulum-v1", "HalfCheetah-v5"]:
        for label, changes in CHANGES.items():
            plain, changed = ps.task(name), ps.task(name, **changes)
            share = median(cpu_seconds(plain) / cpu_seconds(changed) for _ in range(REPEATS))
            print(f"{name:<16}{label:<18}{share:.2f}")
