"""The limit for a MuJoCo task, with random actions and no learner: ENV LANES STEPS."""

import json
import sys
import time

import gymnasium
import numpy as np
from mujoco.batch import Batch

name, lanes, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
env = gymnasium.make(name).unwrapped
batch = Batch(env.model, lanes)
controls = batch.bind("ctrl")
actions = np.random.default_rng(0).normal(0, 0.6, (steps // lanes, *controls.shape)).clip(-1, 1)

start = time.perf_counter()
for index, action in enumerate(actions):
    if index % 100 == 0:
        batch.reset()
    controls[:] = action
    batch.step(nstep=env.frame_skip)
print(json.dumps({"all cores": len(actions) * lanes / (time.perf_counter() - start)}))
